"""Appending to one chain."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from appliance.audit.checkpoints import TreeHead
from appliance.audit.events import FORMAT_VERSION, Event, OrgRemoved, of_types
from appliance.audit.events.record import TornLineSetAside
from appliance.audit.merkle import Frontier, leaf_hash
from appliance.audit.room import Full, Room, allocate
from appliance.audit.segments import frontier_before, read_link, segment_path, segments, whole_lines
from appliance.config import Record
from appliance.files import sync_directory, write_atomically
from appliance.names import OPERATOR
from appliance.text import inert_json

SEGMENT_BYTES = 16 << 20

_DAY = 86400
_DELETE = 0x7F
_NEED_NO_RESERVE = of_types("audit.", "identity.audit.", "identity.org.remove")
"""These are all that a removed organisation's chain still gets."""
_REMOVED = "removed"
"""An empty file that marks such a chain."""

_encode = msgspec.json.Encoder().encode


def as_stored(event: Event) -> bytes:
    line = _encode(event)
    return line if line.isascii() and _DELETE not in line else inert_json(line)


class Damaged(Exception):
    """The chain on disk cannot be extended truthfully."""


class ChainWriter:
    def __init__(
        self, folder: Path, signed: TreeHead | None, settings: Record, segment_bytes: int = SEGMENT_BYTES
    ) -> None:
        """Open the chain, checking its newest segment against itself and against the last checkpoint."""
        self._folder = folder
        self._segment_bytes = segment_bytes
        self._daily = settings.retention_days is not None
        self._room = Room(folder, settings.reserve_bytes)
        self.shortage: str | None = None
        """Why the chain is drawing on its reserve."""
        self._removed = (folder / _REMOVED).exists()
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
        # It is named for the line that notes it, so one that is there already was never noted.
        aside = folder / f"{self.tree.size + 1:015}.torn"
        unnoted = aside.read_bytes() if aside.exists() else b""
        if not unnoted.endswith(torn):
            write_atomically(aside, unnoted := unnoted + torn)
        self._path = existing[-1]
        self.descriptor = os.open(existing[-1], os.O_WRONLY | os.O_APPEND)
        if torn:
            os.ftruncate(self.descriptor, self._length)
        found = os.fstat(self.descriptor)
        self._allocated, self._day = max(found.st_blocks * 512, self._length), found.st_mtime // _DAY
        if unnoted:
            reason = "a write that was cut short is set aside"
            try:
                self.append([TornLineSetAside(chain=folder.name, reason=reason, bytes=len(unnoted))], "audit")
            except (OSError, Full):
                self.close()
                raise

    def _replay(self, segment: Path, signed: TreeHead | None) -> bytes:
        """Rebuild the tree, and return what follows the last whole line."""
        try:
            self.tree = frontier_before(segment)
        except (FileNotFoundError, ValueError) as error:
            raise Damaged(f"the frontier of {segment.name} is unreadable: {error}") from error
        signed_size = signed.size if signed else 0
        self._length = 0
        leaves, last = list[bytes](), self.tree.last_leaf
        for seq, line in enumerate(whole_lines(segment), self.tree.size + 1):
            # A power cut leaves zeros where unsynced lines were to go. No line that we write holds one.
            if b"\0" in line and seq > signed_size:
                break
            try:
                link = read_link(line)
            except ValueError:
                link = None
            if not link or link.seq != seq or link.prev != last.hex():
                raise Damaged(f"line {seq} does not follow from the line before it")
            if link.v > FORMAT_VERSION:
                raise Damaged(f"line {link.seq} was written by a newer release")
            leaves.append(last := leaf_hash(line))
            self._length += len(line) + 1
        covered = max(0, signed_size - self.tree.size)
        self.tree.extend(leaves[:covered])
        if signed and self.tree.size == signed.size and self.tree.root() != signed.root:
            raise Damaged(f"its first {signed.size} lines are not those that were signed")
        self.tree.extend(leaves[covered:])
        with segment.open("rb") as file:
            file.seek(self._length)
            return file.read()

    def _start_segment(self) -> None:
        path = segment_path(self._folder, self.tree.size + 1)
        if self.descriptor >= 0:
            os.fdatasync(self.descriptor)
        write_atomically(path.with_suffix(".frontier"), _encode(self.tree))
        descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o600)
        held = self._release() if self.descriptor >= 0 else 0
        self.close()
        self.descriptor, self._path, self._length, self._day = descriptor, path, 0, time.time() // _DAY
        self._allocated = held if held and allocate(descriptor, 0, held) else 0
        sync_directory(self._folder)

    def _release(self) -> int:
        """Give the reserve back, and say how much it was. Retention goes by the time of the last write."""
        held, written = self._allocated - self._length, os.fstat(self.descriptor).st_mtime_ns
        os.ftruncate(self.descriptor, self._length)
        os.utime(self.descriptor, ns=(written, written))
        self._allocated = self._length
        return held

    def replenish(self, size: int = 0, reserving: bool = True) -> None:
        """Keep the whole reserve ahead of a write of that size."""
        wanted, self.shortage = self._length + size + self._room.reserve * reserving, None
        if self._allocated < wanted:
            more = wanted + self._room.step * reserving - self._allocated
            self.shortage = self._room.objection(more)
            if not self.shortage and not allocate(self.descriptor, self._allocated, more):
                self.shortage = "the record's disk is full"
            self._allocated += 0 if self.shortage else more

    def _make_room(self, events: Sequence[Event], source: str, size: int) -> None:
        # With a retention, a quiet chain must not keep its oldest lines for as long as it takes to fill a segment.
        stale = self._daily and self._length and self._day != time.time() // _DAY
        if (stale or self._length >= self._segment_bytes) and not self._room.objection(0):
            self._start_segment()
        self.replenish(size, not (self._removed and all(type(event) in _NEED_NO_RESERVE for event in events)))
        if self.shortage:
            by_operator = source in ("control", "hostd") and all(event.actor == OPERATOR for event in events)
            left = self._allocated - self._length - size
            if by_operator or source == "audit":
                if left < 0 and not allocate(self.descriptor, self._length, size):
                    raise Full(self.shortage)
                self._allocated -= min(left, 0)
            elif left < self._room.for_the_operator:
                raise Full(self.shortage)

    def in_place(self) -> bool:
        """False once someone has replaced, moved or resized the segment, as any editor does."""
        try:
            named = self._path.stat()
        except OSError:
            return False
        return named.st_size == self._length and os.path.samestat(named, os.fstat(self.descriptor))

    def append(self, events: Sequence[Event], source: str) -> None:
        """Write all of the events or, raising OSError or Full, none."""
        lines, leaves, leaf = [], [], self.tree.last_leaf
        for seq, event in enumerate(events, self.tree.size + 1):
            event.v, event.seq, event.prev, event.source = FORMAT_VERSION, seq, leaf.hex(), source
            lines.append(line := as_stored(event))
            leaves.append(leaf := leaf_hash(line))
        data = b"\n".join([*lines, b""])
        self._make_room(events, source, len(data))
        try:
            written = os.write(self.descriptor, data)
            while written < len(data):
                written += os.write(self.descriptor, data[written:])
        except OSError:
            self._release()
            raise
        self.tree.extend(leaves)
        self._length += len(data)
        if source == "control" and any(type(each) is OrgRemoved and each.org_id == each.chain for each in events):
            self._release()
            self._removed = True
            # The events are written, and must not be refused for this.
            with suppress(OSError):
                (self._folder / _REMOVED).touch(0o600)

    def close(self) -> None:
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1
