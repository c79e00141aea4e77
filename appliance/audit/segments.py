"""Reading chains from disk.

A chain is a folder. `NNN.jsonl` holds its lines from `seq` NNN on, and `NNN.frontier` the tree before them.
"""

import os
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import msgspec

from appliance.audit.checkpoints import StoredCheckpoint, checkpoint_file

_BLOCK = 1 << 16


class Link(msgspec.Struct, gc=False):
    """The fields that tie a line into its chain."""

    v: int
    chain: str
    seq: int
    prev: str


read_link = msgspec.json.Decoder(Link).decode


def segment_path(folder: Path, first_seq: int) -> Path:
    return folder / f"{first_seq:015}.jsonl"


def segments(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]" * 15 + ".jsonl"))


def whole_lines(path: Path) -> Iterator[bytes]:
    """Lines without their newline. A last line that has none is still being written, and is left out."""
    with path.open("rb") as file:
        for line in file:
            if line.endswith(b"\n"):
                yield line[:-1]


def lines_backwards(path: Path, size: int | None = None) -> Iterator[bytes]:
    """The whole lines within the first `size` bytes, newest first."""
    with path.open("rb") as file:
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
        if segment.stat().st_mtime >= since.timestamp():
            yield from whole_lines(segment)


def last_checkpoint(directory: Path, chain: str) -> StoredCheckpoint | None:
    path = checkpoint_file(directory, chain)
    line = next(lines_backwards(path), None) if path.exists() else None
    return None if line is None else msgspec.json.decode(line, type=StoredCheckpoint)
