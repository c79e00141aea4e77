"""Keeps the record's index current, compresses old segments, and applies the retention."""

import logging
import os
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from appliance import paths
from appliance.audit import ageing, index
from appliance.audit.events.record import LinesDropped
from appliance.audit.segments import stamp
from appliance.audit.shelf import Shelf
from appliance.config import Record, load_config
from appliance.errors import ApplianceError, Unavailable
from appliance.files import write_atomically
from appliance.wire import audit
from daemons.common.process import Watchdog, begin

log = logging.getLogger(__name__)

TROUBLES_FILE = "troubles.json"
ROUND_SECONDS = 0.5
COMPRESS_SECONDS = 10
RETENTION_SECONDS = 600
NICENESS = 10
HANG_SECONDS = 120
"""At its priority, one commit can wait long for a busy disk."""


def _record_signed(event: LinesDropped) -> None:
    audit.record(event)
    if problem := audit.ask(audit.Checkpoint([event.chain])).get(event.chain):
        raise Unavailable(problem)


class Upkeep:
    def __init__(self, shelf: Shelf, folder: Path, settings: Record, alive: Callable[[], None]) -> None:
        self._shelf = shelf
        self._folder = folder
        self._settings = settings
        self._alive = alive
        self._indexer: index.Indexer | None = None
        self._indexed: dict[str, object] = {}
        self._due = {"compress": 0.0, "drop": 0.0}
        self._troubles: dict[str, str] = {}
        self._reported: list[str] | None = None

    def round(self) -> bool:
        """Returns whether more is waiting."""
        chains, busy = self._shelf.names(), False
        with self._trying("the record cannot be indexed"):
            busy = self._index(chains)
        if self._is_due("drop", RETENTION_SECONDS):
            for chain in chains:
                with self._trying(f"the retention cannot be applied to {chain}"):
                    ageing.drop_expired(self._shelf, chain, self._settings, time.time(), _record_signed)
        if self._is_due("compress", COMPRESS_SECONDS):
            for chain in chains:
                with self._trying(f"{chain} cannot be compressed"):
                    if ageing.compress_one(self._shelf, chain):
                        self._due["compress"], busy = 0, True
        if (troubles := list(self._troubles.values())) != self._reported:
            with suppress(OSError):
                write_atomically(self._folder / TROUBLES_FILE, msgspec.json.encode(troubles))
                self._reported = troubles
        return busy

    def _is_due(self, work: str, seconds: float) -> bool:
        if due := time.monotonic() >= self._due[work]:
            self._due[work] = time.monotonic() + seconds
        return due

    @contextmanager
    def _trying(self, what: str) -> Iterator[None]:
        self._alive()
        try:
            yield
            self._troubles.pop(what, None)
        except (OSError, ValueError, ApplianceError, sqlite3.OperationalError) as error:
            if what not in self._troubles:
                log.error("%s: %s", what, error)
            self._troubles[what] = f"{what}: {error}"

    def _index(self, chains: list[str]) -> bool:
        if not (self._folder / index.FILE).exists():
            self._start_afresh()
        try:
            if self._indexer is None:
                self._indexer = index.Indexer(self._shelf, self._folder, self._alive)
            self._indexer.forget_all_but(chains)
            return any([self._advance(self._indexer, chain) for chain in chains])  # noqa: C419 - each has its turn
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            log.warning("the index is built again: %s", error)
            self._start_afresh()
            return True

    def _advance(self, indexer: index.Indexer, chain: str) -> bool:
        with self._trying(f"{chain} cannot be indexed"):
            state = stamp(self._shelf.folder(chain))
            if self._indexed.get(chain) != state and indexer.advance(chain):
                return True
            self._indexed[chain] = state
        return False

    def _start_afresh(self) -> None:
        if self._indexer:
            self._indexer.database.close()
        self._indexer, self._indexed = None, {}
        index.discard(self._folder)


def main() -> None:
    begin("upkeep")
    os.nice(NICENESS)
    watchdog = Watchdog(HANG_SECONDS)
    upkeep = Upkeep(Shelf(), paths.INDEX, load_config().record, watchdog.feed)
    log.info("started")
    while True:
        if not upkeep.round():
            time.sleep(ROUND_SECONDS)


if __name__ == "__main__":
    main()
