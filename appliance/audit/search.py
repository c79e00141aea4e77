"""Finding events, newest first, from the index and from the few lines that it has not reached yet."""

import json
import re
import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from appliance.audit import index
from appliance.audit.index import micros
from appliance.audit.segments import Position, open_segment, read_after, segment_path
from appliance.audit.selection import Selection, facts_of
from appliance.audit.shelf import Shelf
from appliance.errors import Invalid, Unavailable

MOST_UNINDEXED_LINES = 4000
_FOREVER = 1 << 62
_EVENTS = """
SELECT time, ?, segment, offset FROM events WHERE facet = ? AND time >= ? AND (time, segment, offset) < (?, ?, ?)
ORDER BY time DESC, segment DESC, offset DESC LIMIT ?
"""


class Place(NamedTuple):
    """Where an event lies. Results are in this order, backwards."""

    time: int
    chain: str
    segment: int
    offset: int

    def __str__(self) -> str:
        return ".".join(map(str, self))


def parse_cursor(text: str) -> Place:
    match = re.fullmatch(r"(-?[0-9]{1,18})\.(\w{1,40})\.([0-9]{1,15})\.([0-9]{1,15})", text, re.ASCII)
    if not match:
        raise Invalid("that is not a cursor: pass on the `next` of the page before")
    return Place(int(match[1]), match[2], int(match[3]), int(match[4]))


class Page(msgspec.Struct):
    lines: list[bytes]
    next: str | None
    indexing: bool
    """The index is behind, so some events may be missing."""


@contextmanager
def reading(folder: Path) -> Iterator[sqlite3.Connection]:
    try:
        with closing(
            sqlite3.connect(f"file:{folder / index.FILE}?mode=ro", uri=True, isolation_level=None)
        ) as database:
            database.executescript("PRAGMA mmap_size = 2147418112; BEGIN")
            yield database
    except sqlite3.Error as error:
        raise Unavailable(
            f"the record's index cannot be read ({error}); if that lasts, run `appliance audit reindex` on the host"
        ) from None


def search(
    shelf: Shelf, database: sqlite3.Connection, chains: list[str], selection: Selection, limit: int, after: Place | None
) -> Page:
    until = Place(micros(selection.until) if selection.until else _FOREVER, "", 0, 0)
    before = min(after or until, until)
    unindexed, behind = _unindexed(shelf, index.positions(database), chains, selection)
    found = sorted((place for place in unindexed if place < before), reverse=True)[: limit + 1]
    since = micros(selection.since) if selection.since else -_FOREVER
    for facet, chain, last in _facets(database, chains, selection, since, before.time):
        floor = found[-1].time if len(found) > limit else since
        if last < floor:
            break
        bound = before[2:] if chain == before.chain else (_FOREVER if chain < before.chain else 0, 0)
        if rows := database.execute(_EVENTS, (chain, facet, floor, before.time, *bound, limit + 1)).fetchall():
            found = sorted([*found, *map(Place._make, rows)], reverse=True)[: limit + 1]
    lines = _fetch(shelf, found[:limit], selection)
    return Page(lines, str(found[limit - 1]) if len(found) > limit else None, behind or len(lines) < len(found[:limit]))


def _facets(
    database: sqlite3.Connection, chains: list[str], selection: Selection, since: int, until: int
) -> Iterator[tuple[int, str, int]]:
    """Those with the newest events first."""
    conditions: dict[str, list[object]] = {"last >= ? AND first <= ?": [since, until]}
    if selection.workspace:
        conditions["workspace = ?"] = [selection.workspace]
    if selection.member:
        conditions["? IN (actor, member)"] = [selection.member]
    if selection.outcome:
        conditions["outcome = ?"] = [selection.outcome]
    if selection.types:
        conditions[" OR ".join(["type GLOB ?"] * len(selection.types))] = [f"{each}*" for each in selection.types]
    conditions["chain IN (SELECT value FROM json_each(?))"] = [json.dumps(chains)]
    return database.execute(
        f"SELECT id, chain, last FROM facets INDEXED BY facets_by_last WHERE ({') AND ('.join(conditions)}) "
        "ORDER BY last DESC",
        [value for values in conditions.values() for value in values],
    )


def _unindexed(
    shelf: Shelf, positions: dict[str, Position], chains: list[str], selection: Selection
) -> tuple[list[Place], bool]:
    places, read = list[Place](), 0
    for chain in chains:
        for offset, lines, end in read_after(shelf.folder(chain), positions.get(chain, Position())):
            if (read := read + len(lines)) > MOST_UNINDEXED_LINES:
                return places, True
            for line in lines:
                if selection.matches(facts := facts_of(line)):
                    places.append(Place(micros(facts.time), chain, end.segment, offset))
                offset += len(line) + 1
    return places, False


def _fetch(shelf: Shelf, places: list[Place], selection: Selection) -> list[bytes]:
    """A line that is no longer what the index says is left out."""
    lines = []
    with ExitStack() as files:

        @cache
        def opened(chain: str, segment: int) -> BinaryIO:
            return files.enter_context(open_segment(segment_path(shelf.folder(chain), segment)))

        for place in places:
            with suppress(FileNotFoundError):
                file = opened(place.chain, place.segment)
                file.seek(place.offset)
                facts = facts_of(line := file.readline().removesuffix(b"\n"))
                if micros(facts.time) == place.time and selection.matches(facts):
                    lines.append(line)
    return lines
