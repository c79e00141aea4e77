"""The newest lines of several chains, and those that follow."""

import heapq
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec

from appliance.audit.segments import lines_backwards, segments

POLL_SECONDS = 0.2


class Entry(msgspec.Struct):
    line: bytes
    fields: dict[str, Any]
    time: datetime


def _entry(line: bytes) -> Entry:
    try:
        fields = msgspec.json.decode(line, type=dict[str, Any])
        return Entry(line, fields, datetime.fromisoformat(fields["time"]).astimezone(UTC))
    except (ValueError, KeyError, TypeError):
        fields = {"type": "unreadable", "outcome": "error", "reason": "see `appliance audit verify`"}
        return Entry(line, fields, datetime.now(UTC))


class Tail:
    def __init__(self, chains: Callable[[], list[Path]], wanted: Callable[[dict[str, Any]], bool]) -> None:
        self._chains = chains
        self._wanted = wanted
        self._read_to = {segment: _whole_length(segment) for chain in chains() for segment in segments(chain)[-1:]}

    def newest(self, count: int) -> list[Entry]:
        chains = [self._backwards(segment, length) for segment, length in self._read_to.items()]
        return list(islice(heapq.merge(*chains, key=lambda entry: entry.time, reverse=True), count))[::-1]

    def _backwards(self, last: Path, length: int) -> Iterator[Entry]:
        for segment in reversed([segment for segment in segments(last.parent) if segment <= last]):
            entries = map(_entry, lines_backwards(segment, length if segment == last else None))
            yield from (entry for entry in entries if self._wanted(entry.fields))

    def follow(self) -> Iterator[Entry]:
        current = {segment.parent: (segment, length) for segment, length in self._read_to.items()}
        while True:
            for chain in self._chains():
                last, length = current.get(chain, (chain, 0))
                for segment in (segment for segment in segments(chain) if segment >= last):
                    position = length if segment == last else 0
                    with segment.open("rb") as file:
                        file.seek(position)
                        for line in file:
                            if not line.endswith(b"\n"):
                                break
                            position += len(line)
                            if self._wanted((entry := _entry(line[:-1])).fields):
                                yield entry
                    current[chain] = (segment, position)
            time.sleep(POLL_SECONDS)


def _whole_length(segment: Path) -> int:
    with segment.open("rb") as file:
        start = file.seek(max(0, segment.stat().st_size - (1 << 20)))
        return start + file.read().rfind(b"\n") + 1
