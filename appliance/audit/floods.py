"""Keeping one workspace's repeats and floods from filling the record, while every occurrence is counted."""

from collections.abc import Callable, Hashable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from appliance.audit.events import Counted, Outcome
from appliance.rates import Allowance

FOLD_SECONDS = 5
BURST_EVENTS = 1000
EVENTS_PER_SECOND = 10


class Folder:
    """One workspace's counted events. The first of a kind is written at once, and its repeats at `flush`.

    Each outcome has its own allowance, so that a flood of allowed lookups cannot hide a refusal.
    """

    def __init__(self, write: Callable[[Any], None], flood: Counted, now: float) -> None:
        self._write = write
        self._flood = flood
        self._allowances = {
            outcome: Allowance(BURST_EVENTS, EVENTS_PER_SECOND, now) for outcome in ("allow", "observe", "deny")
        }
        self._first: dict[Hashable, Counted] = {}
        self._repeats: dict[Hashable, int] = {}
        self._unwritten: dict[Outcome, int] = {}

    def absorbs(self, key: Hashable, outcome: Outcome, now: float) -> bool:
        """Count the occurrence if it needs no event of its own. Otherwise the caller must `write` one."""
        if key in self._repeats:
            self._repeats[key] += 1
            return True
        if self._allowances[outcome].take(now):
            return False
        self._unwritten[outcome] = self._unwritten.get(outcome, 0) + 1
        return True

    def write(self, key: Hashable, event: Counted) -> None:
        self._first[key], self._repeats[key] = event, 0
        self._write(event)

    def flush(self) -> None:
        now = datetime.now(UTC)
        for key, count in self._repeats.items():
            if count:
                self._write(replace(self._first[key], time=now, count=count))
        for outcome, count in self._unwritten.items():
            reason = f"over the limit of {EVENTS_PER_SECOND} different events a second, so only counted"
            self._write(replace(self._flood, time=now, outcome=outcome, reason=reason, count=count))
        self._first, self._repeats, self._unwritten = {}, {}, {}
