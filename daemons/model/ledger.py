"""What has been spent, kept so that no crash forgets a call or counts one twice.

A call is in a journal from before its request leaves: first as the closing event that it would have if the proxy died,
and then as the real one. Once the record has that event, the call moves into the daily totals.
"""

import errno
import logging
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import partial
from itertools import chain
from operator import sub
from pathlib import Path
from typing import TypeVar

import msgspec
from twisted.internet.defer import DeferredLock

from appliance.audit.events.model import ModelClosed
from appliance.files import sync_directory
from appliance.policy.spend import Heading, Question, Row, Totals, row_of
from daemons.common.links import Reactor
from daemons.common.offloading import in_thread
from daemons.common.recorder import Recorder
from daemons.model.usage_store import Sums, UsageStore

log = logging.getLogger(__name__)

INTERRUPTED = "the model proxy stopped while the call was under way"
CHECKPOINT_SECONDS = 2
BATCH_SECONDS = 0.02

T = TypeVar("T")

_encode = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(ModelClosed | str).decode
"""A call's id on its own says that the record has its closing event."""


def _add(sums: Sums, heading: Heading, totals: Totals, ended: float) -> None:
    if earlier := sums.get(heading):
        totals, ended = totals.plus(earlier[0]), max(ended, earlier[1])
    sums[heading] = totals, ended


def _sum_up(sums: Sums, calls: Iterable[ModelClosed]) -> Sums:
    for call in calls:
        if call.billed:
            _add(sums, *row_of(call), call.time.timestamp())
    return sums


class Ledger:
    def __init__(self, reactor: Reactor, folder: Path, recorder: Recorder) -> None:
        self._reactor = reactor
        self._folder = folder
        self._recorder = recorder
        self._store = UsageStore(folder / "usage.db")
        self._storing = DeferredLock()
        self._under_way: dict[str, Callable[[], ModelClosed]] = {}
        self._unrecorded: dict[str, ModelClosed] = {}
        self._unstored: Sums = {}
        self._to_record: list[ModelClosed] = []
        self._to_mark: list[str] = []
        self._batch_due = self._changed = False
        self._number, self._journal = self._store.first_needed_journal(), -1
        self._recover()
        self._start_journal()

    def _journals(self) -> list[Path]:
        return sorted(self._folder.glob("[0-9]*.journal"))

    def _recover(self) -> None:
        calls: dict[str, ModelClosed] = {}
        recorded: set[str] = set()
        for journal in [each for each in self._journals() if int(each.stem) >= self._number]:
            self._number = int(journal.stem)
            died = min(time.time(), journal.stat().st_mtime + CHECKPOINT_SECONDS)
            for line in journal.read_bytes().splitlines():
                with suppress(ValueError):  # What a crash cut short.
                    if isinstance(entry := _decode(line), str):
                        recorded.add(entry)
                    elif entry.reason == INTERRUPTED:
                        calls[entry.call] = msgspec.structs.replace(entry, time=datetime.fromtimestamp(died, UTC))
                    else:
                        calls[entry.call] = entry
        _sum_up(self._unstored, (call for call in calls.values() if call.call in recorded))
        for call in (call for call in calls.values() if call.call not in recorded):
            self._unrecorded[call.call] = call
            self._queue(self._to_record, call)
        self._changed = bool(calls)

    def _start_journal(self) -> None:
        path = self._folder / f"{self._number + 1:015}.journal"
        journal = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
        try:
            _append(journal, [*self._unrecorded.values(), *(so_far() for so_far in self._under_way.values())])
        except OSError:
            os.close(journal)
            path.unlink()
            raise
        if self._journal >= 0:
            os.close(self._journal)
        self._number, self._journal = self._number + 1, journal

    def spent(self) -> Counter[tuple[str, str]]:
        """By month and scope. It blocks, and is for the start."""
        rows = self._store.spent_since((datetime.now(UTC) - timedelta(62)).strftime("%Y-%m-01"))
        for heading, (totals, _) in self._recent().items():
            rows.append((heading.day[:7], heading.org_id, heading.member_id, heading.workspace_id, totals.nanos))
        spent: Counter[tuple[str, str]] = Counter()
        for month, *scopes, nanos in rows:
            spent.update({(month, str(scope)): nanos for scope in scopes if scope})
        return spent

    def open(self, call: str, so_far: Callable[[], ModelClosed]) -> None:
        _append(self._journal, [so_far()])
        self._under_way[call] = so_far

    def close(self, event: ModelClosed) -> None:
        self._under_way.pop(event.call, None)
        self._unrecorded[event.call], self._changed = event, True
        # It stays in memory, for the next journal.
        with suppress(OSError):
            _append(self._journal, [event])
        self._queue(self._to_record, event)

    def _queue(self, queue: list[T], item: T) -> None:
        queue.append(item)
        if not self._batch_due:
            self._batch_due = True
            self._reactor.callLater(BATCH_SECONDS, self._send_batch)

    def _send_batch(self) -> None:
        events, marks = self._to_record, self._to_mark
        self._to_record, self._to_mark, self._batch_due = [], [], False
        with suppress(OSError):
            _append(self._journal, marks)
        for event in events:
            self._recorder.record(event, partial(self._recorded, event))

    def _recorded(self, event: ModelClosed, problem: str | None) -> None:
        if problem:
            self._reactor.callLater(CHECKPOINT_SECONDS, lambda: self._queue(self._to_record, event))
        else:
            _sum_up(self._unstored, [self._unrecorded.pop(event.call)])
            self._changed = True
            self._queue(self._to_mark, event.call)

    async def checkpoint(self) -> None:
        if self._storing.locked or not (self._changed or self._under_way):
            return
        async with self._storing:
            sums = self._unstored
            try:
                self._start_journal()
                self._unstored, self._changed = {}, False
                await in_thread(self._reactor, self._store_durably, sums, self._number, self._journal)
            except Exception as error:
                log.error("spend cannot be stored yet: %s", error)
                if sums is not self._unstored:
                    for heading, figures in sums.items():
                        _add(self._unstored, heading, *figures)
                self._changed = True

    def _store_durably(self, sums: Sums, number: int, journal: int) -> None:
        os.fdatasync(journal)
        sync_directory(self._folder)
        self._store.add(sums, number)
        with suppress(OSError):
            for path in [each for each in self._journals() if int(each.stem) < number]:
                path.unlink()

    def _recent(self) -> Sums:
        return _sum_up(dict(self._unstored), self._unrecorded.values())

    async def report(self, org_id: str, question: Question) -> list[dict[str, str | int | float]]:
        async with self._storing:
            recent = [(heading, totals) for heading, (totals, _) in self._recent().items() if heading.org_id == org_id]
            return await in_thread(self._reactor, question.answer, chain(recent, self._store.rows(org_id, question)))

    async def restore(self, recorded: list[Row]) -> list[Row]:
        """Return what was missing."""
        async with self._storing:
            stored = await in_thread(self._reactor, self._store.totals, [heading for heading, _ in recorded])
            recent, missing = self._recent(), []
            for (heading, totals), known in zip(recorded, stored, strict=True):
                known = known.plus(recent[heading][0]) if heading in recent else known
                if totals.calls > known.calls:
                    missing.append((heading, Totals._make(max(0, each) for each in map(sub, totals, known))))
                    day_ends = datetime.fromisoformat(heading.day).replace(tzinfo=UTC) + timedelta(1)
                    _add(self._unstored, *missing[-1], min(time.time(), day_ends.timestamp()))
            self._changed = True
        await self.checkpoint()
        return missing

    async def models_used(self, org_id: str, workspace_id: str, since: float) -> set[str]:
        async with self._storing:
            recent = _sum_up(self._recent(), (so_far() for so_far in self._under_way.values()))
            return await in_thread(self._reactor, self._store.models_used, org_id, workspace_id, since) | {
                heading.model
                for heading, (_, ended) in recent.items()
                if (heading.org_id, heading.workspace_id) == (org_id, workspace_id) and ended >= since
            }


def _append(journal: int, entries: list[ModelClosed] | list[str]) -> None:
    """It starts a new line, in case a full disk cut the last one short."""
    data = b"\n" + _encode(entries)
    if os.write(journal, data) < len(data):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
