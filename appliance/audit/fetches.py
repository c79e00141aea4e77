"""Who fetched which package, kept in the index so that the question never reads a year of events."""

import json
import sqlite3
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import chain as joined
from itertools import islice

import msgspec

from appliance.audit.segments import Position, read_after
from appliance.audit.selection import Facts, facts_of
from appliance.audit.shelf import Shelf
from appliance.packages.names import Release, Selector, folded

TYPE = "package.fetch"
MOST_ROWS = 10_000
MOST_UNINDEXED_LINES = 50_000
_KEY = "chain, folded, registry, package, version, workspace_id, workspace, actor"
SCHEMA = f"CREATE TABLE fetches ({_KEY}, segment, first, last, times, PRIMARY KEY ({_KEY}, segment)) WITHOUT ROWID;"
_ADD = """
INSERT INTO fetches VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET first = min(first, excluded.first), last = max(last, excluded.last), times = times + 1
"""
_NAMED = "SELECT * FROM fetches WHERE chain IN (SELECT value FROM json_each(?)) AND folded BETWEEN ? AND ?"

Row = tuple[str, str, str, str, str, str, str, str, int, float, float, int]


class Fetches(msgspec.Struct):
    """One workspace's, of one version."""

    chain: str
    registry: str
    package: str
    version: str
    workspace_id: str
    workspace: str
    member: str
    first: float
    last: float
    times: int


class Found(msgspec.Struct):
    rows: list[Fetches]
    """The latest first."""
    more: bool
    indexing: bool
    horizon: datetime | None
    """Retention has dropped what came before this."""


def row_of(chain: str, segment: int, facts: Facts) -> Row:
    name, time = str(facts.package), facts.time.timestamp()
    what = (folded(name), str(facts.registry), name, str(facts.version))
    return (chain, *what, str(facts.workspace_id), facts.workspace or "", facts.actor, segment, time, time, 1)


def store(database: sqlite3.Connection, rows: Iterable[Row]) -> None:
    database.executemany(_ADD, rows)


def forget(database: sqlite3.Connection, chain: str, first_segment: int) -> None:
    database.execute("DELETE FROM fetches WHERE chain = ? AND segment < ?", (chain, first_segment))


def report(shelf: Shelf, database: sqlite3.Connection, positions: dict[str, Position], wanted: Selector) -> Found:
    """`positions` says how far the index has come in each chain that is asked about."""
    start = folded(wanted.name.removesuffix("*"))
    stored = database.execute(_NAMED, (json.dumps(list(positions)), start, start + "\x7f" * wanted.name.endswith("*")))
    unindexed = list(islice(_after(shelf, positions), MOST_UNINDEXED_LINES + 1))
    found: dict[tuple[str, ...], Fetches] = {}
    for row in joined(stored, filter(None, unindexed)):
        chain, _, registry, package, version, workspace_id, workspace, actor, _, first, last, times = row
        if wanted.covers(Release(registry, package, version)):
            key = (chain, registry, package, version, workspace_id, workspace, actor)
            each = found.setdefault(key, Fetches(*key, first, last, 0))
            each.first, each.last, each.times = min(each.first, first), max(each.last, last), each.times + times
    rows = sorted(found.values(), key=lambda each: -each.last)
    horizon = max(filter(None, map(shelf.horizon, positions)), default=None)
    return Found(rows[:MOST_ROWS], len(rows) > MOST_ROWS, len(unindexed) > MOST_UNINDEXED_LINES, horizon)


def _after(shelf: Shelf, positions: dict[str, Position]) -> Iterator[Row | None]:
    for chain, position in positions.items():
        for _, lines, end in read_after(shelf.folder(chain), position):
            for facts in map(facts_of, lines):
                yield row_of(chain, end.segment, facts) if facts.type == TYPE else None
