"""The index that searches use. It holds nothing that cannot be read from the chains again.

Events that agree in all but time share a facet, and each facet lists its events by time. A search picks its facets,
so no mix of filters has to pass over events that do not match.
"""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from pathlib import Path

from appliance.audit import fetches, traffic
from appliance.audit.segments import Position, Stretch, read_after, segment_numbers
from appliance.audit.selection import EPOCH, facts_of
from appliance.audit.shelf import Shelf

FILE = "index.db"
FORMAT = 2
_STRETCHES_AT_ONCE = 64
_MICROSECOND = timedelta(microseconds=1)
_SCHEMA = f"""
BEGIN;
CREATE TABLE chains (chain TEXT PRIMARY KEY, first_segment, segment, offset, seq, leaf);
CREATE TABLE facets (
    id INTEGER PRIMARY KEY, chain, type, actor, member, workspace, outcome, first, last,
    UNIQUE (chain, type, actor, member, workspace, outcome)
);
CREATE INDEX facets_by_last ON facets (last, first, chain, type, actor, member, workspace, outcome);
CREATE TABLE events (facet, time, segment, offset, PRIMARY KEY (facet, time, segment, offset)) WITHOUT ROWID;
{traffic.SCHEMA}
{fetches.SCHEMA}
PRAGMA user_version = {FORMAT};
COMMIT;
"""
_NOTE_FACET = """
INSERT INTO facets VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET first = min(first, excluded.first), last = max(last, excluded.last) RETURNING id
"""


def micros(moment: datetime) -> int:
    return (moment - EPOCH) // _MICROSECOND


def positions(database: sqlite3.Connection) -> dict[str, Position]:
    return {row[0]: Position(*row[2:]) for row in database.execute("SELECT * FROM chains")}


def discard(folder: Path) -> None:
    for path in sorted(folder.glob(f"{FILE}*"), reverse=True):
        path.unlink(missing_ok=True)


class Indexer:
    def __init__(self, shelf: Shelf, folder: Path, alive: Callable[[], None]) -> None:
        """`alive` is called often during long work."""
        self._shelf = shelf
        self._alive = alive
        self.database = sqlite3.connect(folder / FILE, isolation_level=None)
        self.database.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;"
            "PRAGMA cache_size = -32768; PRAGMA journal_size_limit = 33554432"
        )
        self.database.set_progress_handler(alive, 200_000)
        version = self.database.execute("PRAGMA user_version").fetchone()[0]
        if version == 0:
            self.database.executescript(_SCHEMA)
        elif version != FORMAT:
            raise sqlite3.DatabaseError(f"it has format {version}")

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        self.database.execute("BEGIN")
        with self.database:
            yield

    def forget_all_but(self, chains: list[str]) -> None:
        for chain in positions(self.database).keys() - set(chains):
            with self._transaction():
                self._forget(chain, 1 << 62, "9")

    def advance(self, chain: str) -> bool:
        """Take in some of what the chain has gained. Returns whether there is more."""
        folder = self._shelf.folder(chain)
        row = self.database.execute("SELECT * FROM chains WHERE chain = ?", (chain,)).fetchone()
        first, position = next(iter(segment_numbers(folder)), 0), Position(*row[2:]) if row else Position()
        with self._transaction():
            if row and (first < row[1] or not position.holds(folder)):
                self._forget(chain, 1 << 62, "9")
                row, position = None, Position()
            elif row and first > row[1]:
                self._forget(chain, first, f"{self._shelf.horizon(chain) or EPOCH:%Y-%m-%d}")
            stretches = list(zip(range(_STRETCHES_AT_ONCE), read_after(folder, position), strict=False))
            if stretches:
                self._add(chain, [stretch for _, stretch in stretches])
                position = stretches[-1][1].end
            if row != (chain, first, *position):
                self.database.execute("REPLACE INTO chains VALUES (?, ?, ?, ?, ?, ?)", (chain, first, *position))
        return len(stretches) == _STRETCHES_AT_ONCE

    def _add(self, chain: str, stretches: list[Stretch]) -> None:
        facets: dict[tuple[str, str, str, str, str], list[tuple[int, int, int]]] = {}
        totals, fetched = traffic.Totals(), []
        for offset, lines, end in stretches:
            self._alive()
            for line in lines:
                facts = facts_of(line)
                key = (facts.type, facts.actor, str(facts.member or ""), facts.workspace or "", facts.outcome)
                facets.setdefault(key, []).append((micros(facts.time), end.segment, offset))
                offset += len(line) + 1
                if facts.type in traffic.TYPES:
                    totals.add(facts)
                elif facts.type == fetches.TYPE:
                    fetched.append(fetches.row_of(chain, end.segment, facts))
        for key, events in facets.items():
            (facet,) = self.database.execute(_NOTE_FACET, (chain, *key, min(events)[0], max(events)[0])).fetchone()
            self.database.executemany(f"INSERT OR IGNORE INTO events VALUES ({facet}, ?, ?, ?)", events)
        totals.store(self.database, chain)
        fetches.store(self.database, fetched)

    def _forget(self, chain: str, first_segment: int, last_day: str) -> None:
        """The events before that segment, and the totals up to that day."""
        ours = "SELECT id FROM facets WHERE chain = ?"
        self.database.execute(f"DELETE FROM events WHERE facet IN ({ours}) AND segment < ?", (chain, first_segment))
        unused = "NOT EXISTS (SELECT 1 FROM events WHERE facet = id)"
        self.database.execute(f"DELETE FROM facets WHERE chain = ? AND {unused}", (chain,))
        self.database.execute("DELETE FROM chains WHERE chain = ?", (chain,))
        traffic.forget(self.database, chain, last_day)
        fetches.forget(self.database, chain, first_segment)
