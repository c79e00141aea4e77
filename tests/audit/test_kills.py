"""The real daemon, killed again and again under load, with a folder and a network namespace of its own."""

import json
import random
import subprocess
import sys
import threading
import time
from contextlib import suppress
from itertools import count

import pytest

from appliance.audit.checkpoints import Keyring
from appliance.audit.events import CredentialSet, WorkspacePaused
from appliance.audit.segments import segments, whole_lines
from appliance.audit.shelf import Shelf
from appliance.audit.verify import verify_chain
from appliance.wire.audit import REPLIES, Append, Checkpoint
from appliance.wire.calls import Done
from appliance.wire.codec import Channel, decoder_for
from appliance.wire.hostd import SignCheckpoint
from daemons.common.process import listen
from daemons.common.threads import serve
from daemons.hostd.signing import Notary
from tests.audit.keeping import ACME, GLOBEX

DAEMON = """
import pathlib, runpy, sys
from appliance import paths
here = paths.CHAINS = paths.CHECKPOINTS = pathlib.Path(sys.argv[1])
paths.CONFIG, paths.AUDIT_SOCKET, paths.HOSTD_SOCKET = here / "config", here / "audit.sock", here / "hostd.sock"
runpy.run_module("daemons.audit", run_name="__main__")
"""


class Load:
    def __init__(self, folder):
        self.folder, self.acknowledged, self.refusals, self.numbers = folder, set(), [], count()

    def send(self, kind, flowing, **fields):
        with suppress(OSError), Channel.connect(self.folder / "audit.sock", REPLIES, 60) as channel:
            for turn in count(1):
                events = [kind(chain=chain, reason=str(next(self.numbers)), **fields) for chain in [ACME, GLOBEX] * 20]
                channel.send(Append(events))
                self.refusals += channel.receive().refused.values()
                self.acknowledged.update(event.reason for event in events)
                flowing.set()
                if turn % 10 == 0:
                    channel.send(Checkpoint())
                    self.refusals += channel.receive().refused.values()

    def run_and_kill(self, seconds):
        (self.folder / "audit.sock").unlink(missing_ok=True)
        with subprocess.Popen(["unshare", "--net", sys.executable, "-c", DAEMON, self.folder]) as daemon:
            try:
                while not self.is_listening():
                    assert daemon.poll() is None
                    time.sleep(0.01)
                flowing = threading.Event()
                senders = [
                    threading.Thread(target=self.send, args=(WorkspacePaused, flowing)),
                    threading.Thread(target=self.send, args=(CredentialSet, flowing), kwargs={"name": "key"}),
                ]
                for sender in senders:
                    sender.start()
                assert flowing.wait(60)
                time.sleep(seconds)
            finally:
                daemon.kill()
        for sender in senders:
            sender.join()

    def is_listening(self):
        with suppress(OSError), Channel.connect(self.folder / "audit.sock", REPLIES, 60):
            return True


@pytest.mark.parametrize("kills", [3, pytest.param(200, marks=[pytest.mark.long, pytest.mark.timeout(1800)])])
def test_no_acknowledged_event_is_lost_to_a_kill(tmp_path_factory, kills):
    folder, chance = tmp_path_factory.mktemp("kills"), random.Random(kills)
    (folder / "config").write_text("{}")
    notary, load, shelf = Notary(folder, folder), Load(folder), Shelf(folder, folder)

    def sign(connection):
        with suppress(OSError), Channel(connection, decoder_for(SignCheckpoint)) as channel:
            notary.sign(channel.receive())
            channel.send(Done())

    notary.signer()
    serve(listen(folder / "hostd.sock", 0o600), sign)
    for number in range(kills):
        load.run_and_kill(chance.uniform(0, 0.15))
        if number == 0:
            # A kill all but never lands inside a write.
            with segments(folder / ACME)[-1].open("ab") as segment:
                segment.write(b'{"type":"workspace.pa')

    events = [
        json.loads(line) for chain in (ACME, GLOBEX) for each in segments(folder / chain) for line in whole_lines(each)
    ]
    assert load.refusals == []
    assert len(load.acknowledged) >= 40 * kills
    assert load.acknowledged - {event["reason"] for event in events} == set()
    assert sum(event["type"] == "audit.recover" for event in events) == len(list(folder.glob("*/*.torn"))) >= 1
    assert [verify_chain(shelf, chain, Keyring.parse(shelf.keys())).problem for chain in (ACME, GLOBEX)] == [None, None]
