"""Appending to one chain."""

import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from appliance.audit.checkpoints import TreeHead
from appliance.audit.events import FORMAT_VERSION, Event
from appliance.audit.events.record import TornLineSetAside
from appliance.audit.merkle import Frontier, leaf_hash
from appliance.audit.segments import read_link, segment_path, segments, whole_lines
from appliance.files import sync_directory, write_atomically

SEGMENT_BYTES = 16 << 20

as_stored = msgspec.json.Encoder().encode


class Damaged(Exception):
    """The chain on disk cannot be extended truthfully."""


class ChainWriter:
    def __init__(self, folder: Path, signed: TreeHead | None, segment_bytes: int = SEGMENT_BYTES) -> None:
        """Open the chain, checking its newest segment against itself and against the last checkpoint."""
        self._folder = folder
        self._segment_bytes = segment_bytes
        self.descriptor = -1
        self.tree = Frontier()
        existing = segments(folder)
        torn = self._replay(existing[-1], signed) if existing else b""
        if signed and self.tree.size < signed.size:
            raise Damaged(f"it ends at line {self.tree.size}, but {signed.size} lines were signed")
        if not existing:
            folder.mkdir(mode=0o700, exist_ok=True)
            sync_directory(folder.parent)
            self._start_segment()
            return
        if torn:
            write_atomically(folder / f"{self.tree.size + 1:015}.torn", torn)
        self._path = existing[-1]
        self.descriptor = os.open(existing[-1], os.O_WRONLY | os.O_APPEND)
        os.ftruncate(self.descriptor, self._length)
        if torn:
            reason = "a write that was cut short is set aside"
            self.append([TornLineSetAside(chain=folder.name, reason=reason, bytes=len(torn))], "audit")

    def _replay(self, segment: Path, signed: TreeHead | None) -> bytes:
        """Rebuild the tree, and return what follows the last whole line."""
        try:
            self.tree = msgspec.json.decode(segment.with_suffix(".frontier").read_bytes(), type=Frontier)
        except (FileNotFoundError, msgspec.DecodeError) as error:
            raise Damaged(f"the frontier of {segment.name} is unreadable: {error}") from error
        if len(self.tree.hashes) != self.tree.size.bit_count():
            raise Damaged(f"the frontier of {segment.name} does not fit its size")
        signed_size = signed.size if signed else 0
        self._length = 0
        for line in whole_lines(segment):
            # A power cut leaves zeros where unsynced lines were to go. No line that we write holds one.
            if b"\0" in line and self.tree.size >= signed_size:
                break
            try:
                link = read_link(line)
            except ValueError:
                link = None
            if not link or link.seq != self.tree.size + 1 or link.prev != self.tree.last_leaf.hex():
                raise Damaged(f"line {self.tree.size + 1} does not follow from the line before it")
            if link.v > FORMAT_VERSION:
                raise Damaged(f"line {link.seq} was written by a newer release")
            self.tree.append(leaf_hash(line))
            self._length += len(line) + 1
            if signed and self.tree.size == signed.size and self.tree.root() != signed.root:
                raise Damaged(f"its first {signed.size} lines are not those that were signed")
        with segment.open("rb") as file:
            file.seek(self._length)
            return file.read()

    def _start_segment(self) -> None:
        path = segment_path(self._folder, self.tree.size + 1)
        if self.descriptor >= 0:
            os.fdatasync(self.descriptor)
        write_atomically(path.with_suffix(".frontier"), as_stored(self.tree))
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        self.close()
        self.descriptor, self._path, self._length = descriptor, path, 0
        sync_directory(self._folder)

    def in_place(self) -> bool:
        """False once someone has replaced, moved or resized the segment, as any editor does."""
        try:
            named = self._path.stat()
        except OSError:
            return False
        return named.st_size == self._length and os.path.samestat(named, os.fstat(self.descriptor))

    def append(self, events: Sequence[Event], source: str) -> None:
        """Write all of the events or, raising OSError, none."""
        if self._length >= self._segment_bytes:
            self._start_segment()
        tree = self.tree.copy()
        lines = []
        for event in events:
            event.v, event.seq, event.prev, event.source = (FORMAT_VERSION, tree.size + 1, tree.last_leaf.hex(), source)
            line = as_stored(event)
            tree.append(leaf_hash(line))
            lines.append(line)
        data = b"\n".join(lines) + b"\n"
        try:
            written = os.write(self.descriptor, data)
            while written < len(data):
                written += os.write(self.descriptor, data[written:])
        except OSError:
            os.ftruncate(self.descriptor, self._length)
            raise
        self.tree = tree
        self._length += len(data)

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1
