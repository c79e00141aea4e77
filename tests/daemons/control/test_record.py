"""What one reader of the record can cost everyone else."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from appliance.errors import Throttled, Unavailable
from daemons.control import record as module
from daemons.control.record import MOST_AT_ONCE, Record

ANN, BOB = (SimpleNamespace(name=name, member_id=name, operator=False) for name in ("ann", "bob"))
ACME, GLOBEX = {"org_a": "acme"}, {"org_b": "globex"}


class Journal:
    def __init__(self, full):
        self.full, self.held = full, []

    def record(self, events):
        if self.full:
            raise Unavailable("refused, because it cannot be recorded: the disk is full")

    @contextmanager
    def change(self, events, waits):
        yield
        self.held += events


def test_only_so_many_readings_are_held_for_a_chain_that_cannot_be_written(monkeypatch):
    monkeypatch.setattr(module, "MOST_HELD", 3)
    monkeypatch.setattr(module, "FOLD_SECONDS", 1e12)
    record = Record(SimpleNamespace(journal=(journal := Journal(full=True))))
    for kind in "aaaabbc":
        record.note_reading(ANN, ACME, "search", type=kind)
    assert [event.filter for event in journal.held] == ["type=a", "type=b", "type=c"]
    with pytest.raises(Unavailable, match="the disk is full"):
        record.note_export(ANN, ACME, "json")
    record.note_reading(BOB, GLOBEX, "search")
    record.note_export(SimpleNamespace(name="operator", operator=True), ACME, "json")
    assert len(journal.held) == 5
    journal.full = False
    record.note_export(ANN, ACME, "json")
    journal.full = True
    record.note_export(ANN, ACME, "json")
    assert len(journal.held) == 6


def test_one_persons_searches_hold_only_a_few_of_the_shared_threads():
    record, begun, over = (
        Record(SimpleNamespace(journal=Journal(full=False))),
        threading.Semaphore(0),
        threading.Event(),
    )

    def ask(verb, _):
        begun.release()
        assert verb.chains != list(ACME) or over.wait(30)
        return SimpleNamespace(page="a page")

    record.ask = ask
    with ThreadPoolExecutor(MOST_AT_ONCE) as pool:
        slow = [pool.submit(record.search, ANN, ACME, 1, None) for _ in range(MOST_AT_ONCE)]
        try:
            assert all(begun.acquire(timeout=30) for _ in slow)
            with pytest.raises(Throttled):
                record.search(ANN, ACME, 1, None)
            assert record.search(BOB, GLOBEX, 1, None) == "a page"
        finally:
            over.set()
    assert {each.result() for each in slow} == {record.search(ANN, ACME, 1, None)} == {"a page"}
