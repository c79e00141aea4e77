"""The audit daemon's open chains, on a clock of our own."""

import os

from twisted.internet.defer import execute
from twisted.internet.task import Clock

from appliance.audit.events import CredentialSet
from daemons.audit.chains import REOPEN_SECONDS, SYNC_SECONDS, Chains
from tests.audit.keeping import CHAIN, Record


def test_events_are_synced_soon_after_a_damaged_chain_is_restored(tmp_path, monkeypatch):
    record, clock, synced = Record(tmp_path).add(2), Clock(), []
    chains = Chains(clock, record.shelf, record.settings, record.notary.sign, execute)
    whole = record.file.read_bytes()
    record.edit(lambda lines: lines.pop(0))
    assert CHAIN in chains.append([CredentialSet(chain=CHAIN, name="key")], "hostd")
    record.file.write_bytes(whole)
    clock.advance(REOPEN_SECONDS)
    assert chains.problems() == {}
    monkeypatch.setattr(os, "fdatasync", synced.append)
    assert chains.append([CredentialSet(chain=CHAIN, name="key")], "hostd") == {}
    clock.advance(SYNC_SECONDS)
    assert len(synced) == 1
