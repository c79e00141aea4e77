"""What each collector has been given, and what it is to get next."""

import os
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from appliance.audit.checkpoints import StoredCheckpoint, checkpoint_file
from appliance.audit.segments import Position, blocks, read_after, segment_path, stamp
from appliance.audit.shelf import Shelf
from appliance.files import write_atomically
from appliance.names import parse_name

MOST_LINES = 1000
"""A batch takes no further chain once it has this many."""


class Mark(NamedTuple):
    position: Position = Position()
    checkpoint_bytes: int = 0


Cursor = dict[str, Mark]


class Delivery(msgspec.Struct):
    cursor: Cursor = {}
    time: datetime | None = None
    problem: str | None = None

    def seq(self, chain: str) -> int:
        return self.cursor.get(chain, Mark()).position.seq


def _file(shelf: Shelf, collector: str) -> Path:
    return shelf.chains / "forwarded" / f"{parse_name(collector, 'collector')}.json"


def last_delivery(shelf: Shelf, collector: str) -> Delivery:
    """With no readable note of one, everything is sent again."""
    try:
        return msgspec.json.decode(_file(shelf, collector).read_bytes(), type=Delivery)
    except (FileNotFoundError, ValueError):
        return Delivery()


def note_delivery(shelf: Shelf, collector: str, cursor: Cursor | None, problem: str | None) -> None:
    last = last_delivery(shelf, collector)
    delivery = Delivery(last.cursor, last.time, problem) if cursor is None else Delivery(cursor, datetime.now(UTC))
    _file(shelf, collector).parent.mkdir(exist_ok=True)
    write_atomically(_file(shelf, collector), msgspec.json.encode(delivery))


class OnwardReader:
    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._exhausted: dict[str, object] = {}
        self._last_chain = ""

    def read(self, cursor: Cursor) -> tuple[list[bytes], Cursor]:
        """The chains take turns, so that one's flood delays no other. One that cannot be read holds up no other."""
        lines: list[bytes] = []
        cursor, failure = dict(cursor), None
        for chain in sorted(self._shelf.names(), key=lambda chain: chain <= self._last_chain):
            try:
                more, cursor[chain] = self._read_chain(chain, cursor.get(chain, Mark()))
            except (OSError, ValueError) as error:
                failure = OSError(f"the chain {chain} cannot be read: {error}")
                continue
            lines += more
            if len(lines) >= MOST_LINES:
                self._last_chain = chain
                break
        if failure and not lines:
            raise failure
        return lines, cursor

    def _read_chain(self, chain: str, mark: Mark) -> tuple[list[bytes], Mark]:
        folder, signed = self._shelf.folder(chain), checkpoint_file(self._shelf.checkpoints, chain)
        state = (mark, stamp(folder), signed.exists() and signed.stat().st_size)
        if self._exhausted.get(chain) == state:
            return [], mark
        position, read = mark if mark.position.holds(folder) else Mark()
        lines = []
        for stretch in islice(read_after(folder, position), 1):
            lines, position = stretch.lines, stretch.end
            _sync(segment_path(folder, position.segment))
        for line in _checkpoints(signed, read):
            stored = msgspec.json.decode(line, type=StoredCheckpoint)
            if stored.claim.size > position.seq:
                break
            read += len(line) + 1
            lines.append(
                msgspec.json.encode(
                    {"type": "checkpoint", "chain": chain, "size": stored.claim.size, "note": stored.note}
                )
            )
        if not lines:
            self._exhausted[chain] = state
        return lines, Mark(position, read)


def _checkpoints(path: Path, start: int) -> Iterator[bytes]:
    return iter(next(blocks(path, start, 1 << 16), []) if path.exists() else [])


def _sync(segment: Path) -> None:
    """A line that a power cut could still take back must not leave. A compressed segment is on disk already."""
    with suppress(FileNotFoundError), segment.open("rb") as file:
        os.fdatasync(file.fileno())
