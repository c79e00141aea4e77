"""The one writer of the record."""

import fcntl
import os
import socket
from functools import partial

from twisted.internet.protocol import Factory
from twisted.internet.threads import deferToThread

from appliance import paths
from appliance.audit.events import SYNCED_BEFORE_REPLY, of_types
from appliance.audit.events.record import RecordRead
from appliance.audit.merkle import leaf_hash
from appliance.audit.shelf import Shelf
from appliance.audit.writer import as_stored
from appliance.config import load_config
from appliance.wire import hostd
from appliance.wire.audit import Append, Appended, Checkpoint
from appliance.wire.codec import decoder_for
from daemons.audit.chains import Chains
from daemons.audit.readings import Readings
from daemons.common.links import MessageProtocol, Reactor, every, run
from daemons.common.process import listen, peer_name

CHECKPOINT_SECONDS = 60
TIDY_SECONDS = 5

# By peer: the source that its events are given, and the events that it may write.
SOURCES = {
    "root": (
        "hostd",
        of_types("workspace.", "firewall.", "identity.credential.", "identity.audit.", "audit.lost", "audit.key"),
    ),
    "audit": ("audit", of_types("audit.retention")),
    "control": (
        "control",
        of_types("identity.", "workspace.", "policy.", "approval.", "computer.", "egress.refuse", "agent.history"),
    ),
    "attach": ("attach", of_types("attach.", "audit.lost")),
    "chat": ("chat", of_types("agent.turn", "agent.tool", "agent.approval", "agent.elevation", "audit.lost")),
    "dns": ("dns", of_types("dns.", "audit.lost")),
    "egress": ("egress", of_types("egress.", "approval.announce", "audit.lost")),
    "git": ("git", of_types("git.", "audit.lost")),
    "packages": ("packages", of_types("package.", "audit.lost")),
    "model": ("model", of_types("model.", "audit.lost")),
}


class Sender(MessageProtocol):
    decoder = decoder_for(Append | Checkpoint)

    def __init__(self, chains: Chains, readings: Readings) -> None:
        self._chains = chains
        self._readings = readings

    def connectionMade(self) -> None:
        self._source, self._permitted = SOURCES.get(peer_name(self.transport.getHandle()) or "", ("", frozenset()))
        if not self._source:
            self.transport.abortConnection()

    def receive(self, message: Append | Checkpoint) -> None:
        if self._chains.closed:
            # The sender keeps what it has not seen written, for the next audit daemon.
            self.transport.abortConnection()
            return
        if isinstance(message, Checkpoint):
            self._chains.checkpoint(message.chains).addCallback(self._reply)
            return
        kinds = set(map(type, message.events))
        if not kinds:
            self._reply(self._chains.problems())
        elif not kinds <= self._permitted:
            self._reply({event.chain: f"{self._source} may not write such events" for event in message.events})
        elif kinds == {RecordRead} and self._readings.are_repeats(message.events):
            self._reply({})
        elif kinds.isdisjoint(SYNCED_BEFORE_REPLY):
            self._reply(self._chains.append(message.events, self._source))
        else:
            refused = self._chains.append(message.events, self._source)
            if RecordRead in kinds:
                self._readings.written(message.events, refused)
            chains = {event.chain for event in message.events}
            last = (message.events[-1].seq, leaf_hash(as_stored(message.events[-1])))
            self._chains.sync().addCallback(
                lambda failed: self._reply(refused | {chain: failed[chain] for chain in chains & failed.keys()}, last)
            )

    def _reply(self, refused: dict[str, str], last: tuple[int, bytes] | None = None) -> None:
        self.send(Appended(refused, last))


def assemble(reactor: Reactor) -> None:
    # Held until the process ends: two writers would interleave their lines.
    fcntl.flock(os.open(paths.CHAINS, os.O_RDONLY), fcntl.LOCK_EX)
    sign = partial(hostd.ask, expected=hostd.Done, timeout=5)
    chains = Chains(reactor, Shelf(), load_config().record, sign, deferToThread)
    readings = Readings(reactor, chains)
    with listen(paths.AUDIT_SOCKET, 0o666) as listener:
        listener.setblocking(False)
        reactor.adoptStreamPort(
            listener.fileno(), socket.AF_UNIX, Factory.forProtocol(lambda: Sender(chains, readings))
        )
    reactor.callWhenRunning(readings.tidy)
    every(reactor, TIDY_SECONDS, readings.tidy)
    # Signs what a crash left unsigned, and finds a damaged chain before its next event does.
    reactor.callLater(1, chains.checkpoint)
    every(reactor, CHECKPOINT_SECONDS, chains.checkpoint)
    reactor.addSystemEventTrigger("before", "shutdown", chains.close)


if __name__ == "__main__":
    run("audit", assemble)
