"""The newest lines of several chains, and those that follow."""

import heapq
from collections import deque
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import compress, islice
from pathlib import Path

from appliance.audit.segments import (
    Position,
    last_written,
    lines_backwards,
    read_after,
    segment_numbers,
    segment_path,
    segments,
)
from appliance.audit.selection import EPOCH, Selection, facts_of

POLL_SECONDS = 0.2


class Tail:
    def __init__(self, chains: Callable[[], list[Path]], selection: Selection) -> None:
        self._chains = chains
        self._selection = selection
        self._read_to = {chain: _end_of(chain) for chain in chains()}

    def newest(self, count: int) -> list[bytes]:
        chains = [self._backwards(chain, end) for chain, end in self._read_to.items()]
        merged = heapq.merge(*chains, key=lambda found: found[0], reverse=True)
        return [line for _, line in islice(merged, count)][::-1]

    def _backwards(self, chain: Path, end: Position) -> Iterator[tuple[datetime, bytes]]:
        since = (self._selection.since or EPOCH).timestamp()
        for segment in reversed(segments(chain)):
            if int(segment.stem) <= end.segment and last_written(segment) >= since:
                for line in lines_backwards(segment, end.offset if int(segment.stem) == end.segment else None):
                    if self._selection.matches(facts := facts_of(line)):
                        # A line that cannot be read must not hide those before it.
                        yield datetime.now(UTC) if facts.time == EPOCH else facts.time, line

    def fresh(self) -> Iterator[bytes]:
        """What has been written since the last call."""
        for chain in self._chains():
            for stretch in read_after(chain, self._read_to.get(chain, Position())):
                self._read_to[chain] = stretch.end
                yield from compress(stretch.lines, self._selection.marks(stretch.lines))


def _end_of(chain: Path) -> Position:
    """Its `seq` is not counted."""
    for number in segment_numbers(chain)[-1:]:
        near = Position(number, max(0, segment_path(chain, number).stat().st_size - (1 << 20)))
        return next((stretch.end for stretch in deque(read_after(chain, near), 1)), near)
    return Position()
