"""Reading chains from disk.

A chain is a folder. `NNN.jsonl` holds its lines from `seq` NNN on, and `NNN.frontier` the tree before them. A segment
keeps that path as its name here after it has become `NNN.jsonl.zst`.
"""

import io
import os
import re
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

import msgspec

from appliance.audit.checkpoints import StoredCheckpoint, checkpoint_file
from appliance.audit.merkle import Frontier, leaf_hash

_BLOCK = 1 << 16
BLOCK_BYTES = 1 << 19
_NAME = re.compile(r"([0-9]{15})\.(jsonl|jsonl\.zst|frontier)")


class Link(msgspec.Struct, gc=False):
    """The fields that tie a line into its chain."""

    v: int
    chain: str
    seq: int
    prev: str


read_link = msgspec.json.Decoder(Link).decode


def segment_path(folder: Path, first_seq: int) -> Path:
    return folder / f"{first_seq:015}.jsonl"


def compressed_path(segment: Path) -> Path:
    return segment.with_suffix(".jsonl.zst")


def segment_numbers(folder: Path) -> list[int]:
    try:
        names = [match for name in os.listdir(folder) if (match := _NAME.fullmatch(name))]  # noqa: PTH208
    except FileNotFoundError:
        return []
    listed = {int(match[1]) for match in names if match[2] != "frontier"}
    # A listing can miss both names of a segment that is being compressed.
    for number in {int(match[1]) for match in names} - listed:
        if (path := segment_path(folder, number)).exists() or compressed_path(path).exists():
            listed.add(number)
    return sorted(listed)


def segments(folder: Path) -> list[Path]:
    return [segment_path(folder, number) for number in segment_numbers(folder)]


def open_segment(path: Path) -> BinaryIO:
    try:
        return path.open("rb")
    except FileNotFoundError:
        from appliance.audit.compression import Decompressed

        return io.BufferedReader(Decompressed(compressed_path(path)))


def last_written(segment: Path) -> float:
    try:
        return segment.stat().st_mtime
    except FileNotFoundError:
        return compressed_path(segment).stat().st_mtime


def stamp(folder: Path) -> list[tuple[int, int]]:
    """Differs once anything has been written to the chain."""
    try:
        return [(found.st_mtime_ns, found.st_size) for found in map(os.stat, [folder, *folder.glob("*.jsonl")])]
    except FileNotFoundError:
        return []


def frontier_before(segment: Path) -> Frontier:
    """Raises OSError or ValueError."""
    tree = msgspec.json.decode(segment.with_suffix(".frontier").read_bytes(), type=Frontier)
    if tree.size != int(segment.stem) - 1 or list(map(len, tree.hashes)) != [32] * tree.size.bit_count():
        raise ValueError("it does not fit its segment")
    return tree


def blocks(path: Path, start: int = 0, size: int = BLOCK_BYTES) -> Iterator[list[bytes]]:
    """Lines without their newline, many at a time. A last line that has none is being written, and is left out."""
    with open_segment(path) as file:
        file.seek(start)
        while data := file.read(size) + file.readline():
            *lines, unfinished = data.split(b"\n")
            if lines:
                yield lines
            if unfinished:
                return


def whole_lines(path: Path) -> Iterator[bytes]:
    for lines in blocks(path, size=_BLOCK):
        yield from lines


def lines_backwards(path: Path, size: int | None = None) -> Iterator[bytes]:
    """The whole lines within the first `size` bytes, newest first."""
    with open_segment(path) as file:
        position = file.seek(0, os.SEEK_END) if size is None else size
        carried = b""
        past_unfinished = False
        while position:
            start = max(0, position - max(_BLOCK, len(carried)))
            file.seek(start)
            carried, *lines = (file.read(position - start) + carried).split(b"\n")
            position = start
            if lines and not past_unfinished:
                lines.pop()
                past_unfinished = True
            yield from reversed(lines)
        if past_unfinished:
            yield carried


def lines_since(folder: Path, since: datetime) -> Iterator[bytes]:
    """Every line of the segments that were written to since then; the first may start earlier."""
    for segment in segments(folder):
        if last_written(segment) >= since.timestamp():
            yield from whole_lines(segment)


class Position(NamedTuple):
    """How far a chain has been read: the end of the line `seq`, whose hash is `leaf`."""

    segment: int = 0
    offset: int = 0
    seq: int = 0
    leaf: bytes = b""

    def holds(self, folder: Path) -> bool:
        """False if the chain has since been replaced, shortened or edited. A line that retention dropped holds."""
        numbers = segment_numbers(folder)
        if self.segment not in numbers:
            return not self.seq or (bool(numbers) and self.segment < numbers[0])
        with open_segment(path := segment_path(folder, self.segment)) as file:
            file.seek(self.offset - 1)
            return file.read(1) == b"\n" and leaf_hash(next(lines_backwards(path, self.offset))) == self.leaf


class Stretch(NamedTuple):
    offset: int
    """Where the lines start, in the segment that `end` names."""
    lines: list[bytes]
    end: Position


def read_after(folder: Path, position: Position) -> Iterator[Stretch]:
    for number in segment_numbers(folder):
        if number >= position.segment:
            offset, seq = (position.offset, position.seq) if number == position.segment else (0, number - 1)
            for lines in blocks(segment_path(folder, number), offset):
                end = Position(
                    number, offset + sum(map(len, lines), len(lines)), seq + len(lines), leaf_hash(lines[-1])
                )
                yield Stretch(offset, lines, end)
                offset, seq = end.offset, end.seq


def last_checkpoint(directory: Path, chain: str) -> StoredCheckpoint | None:
    path = checkpoint_file(directory, chain)
    line = next(lines_backwards(path), None) if path.exists() else None
    return None if line is None else msgspec.json.decode(line, type=StoredCheckpoint)
