"""Each organisation's copies of package files. One is stored only if it matches the registry's hash."""

import hashlib
import os
import shutil
import time
from collections import OrderedDict
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from secrets import token_hex
from typing import IO

import msgspec

from appliance.names import checked_id
from daemons.common.links import Reactor
from daemons.common.offloading import in_thread
from daemons.common.streams import BUFFERED_BYTES
from daemons.packages.spools import has_room

_DRAFT = "draft-"
_LENGTH_BYTES = 4
_BLOCK_BYTES = 4096


class Label(msgspec.Struct):
    """It follows the content in the file, and its own length follows it."""

    size: int
    digest: str
    headers: dict[str, str]


@dataclass
class Entry:
    disk_bytes: int
    confirmed: float
    """When the registry last vouched for it."""
    verified: tuple[int, int] | None = None
    """The file's length and time when it was last known to match its hash. Nothing is synced, so a restart forgets."""


def _stamp(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


def _read_label(file: IO[bytes]) -> Label:
    file.seek(-_LENGTH_BYTES, os.SEEK_END)
    length = int.from_bytes(file.read())
    file.seek(-_LENGTH_BYTES - length, os.SEEK_END)
    return msgspec.msgpack.decode(file.read(min(length, 1 << 16)), type=Label)


def _matches(file: IO[bytes], label: Label) -> bool:
    algorithm, _, expected = label.digest.partition(":")
    hashed = hashlib.new(algorithm)
    for start in range(0, label.size, BUFFERED_BYTES):
        hashed.update(os.pread(file.fileno(), min(BUFFERED_BYTES, label.size - start), start))
    return hashed.hexdigest() == expected


def _on_disk(size: int) -> int:
    return size + -size % _BLOCK_BYTES


class Shelf:
    """One organisation's. What was used longest ago goes first, and downloads under way count against the limit."""

    def __init__(self, reactor: Reactor, folder: Path, limit: int) -> None:
        self.folder = folder
        self.entries: OrderedDict[str, Entry] = OrderedDict()
        self._reactor = reactor
        self._limit = limit
        self._drafted = 0
        found = {path: path.stat() for path in folder.glob("*")}
        for path, status in sorted(found.items(), key=lambda each: each[1].st_atime):
            if path.name.startswith(_DRAFT):
                path.unlink()
            else:
                self.entries[path.name] = Entry(_on_disk(status.st_size), status.st_mtime)
        self._stored = sum(entry.disk_bytes for entry in self.entries.values())
        self.reserve(0)

    async def open(self, name: str) -> tuple[IO[bytes], Label, Entry] | None:
        if not (entry := self.entries.get(name)):
            return None
        self.entries.move_to_end(name)
        with suppress(OSError, ValueError):
            file = (self.folder / name).open("rb")
            try:
                label, stamp = _read_label(file), _stamp(file)
                if entry.verified == stamp or await in_thread(self._reactor, _matches, file, label):
                    entry.verified = stamp
                    os.utime(file.fileno(), ns=(time.time_ns(), stamp[1]))
                    return file, label, entry
            except BaseException:
                file.close()
                raise
            file.close()
        self.drop(name)
        return None

    def drop(self, name: str) -> None:
        if entry := self.entries.pop(name, None):
            self._stored -= entry.disk_bytes
            (self.folder / name).unlink(missing_ok=True)

    def could_hold(self, size: int) -> bool:
        """One huge file must not push out everything else."""
        return size <= self._limit // 2

    def reserve(self, size: int) -> bool:
        if self._drafted + size > self._limit:
            return False
        self._drafted += size
        while self._stored + self._drafted > self._limit:
            self.drop(next(iter(self.entries)))
        return True

    def release(self, size: int) -> None:
        self._drafted -= size

    def add(self, name: str, draft: Path, stamp: tuple[int, int]) -> None:
        self.drop(name)
        draft.rename(self.folder / name)
        self.entries[name] = Entry(_on_disk(stamp[0]), time.time(), stamp)
        self._stored += _on_disk(stamp[0])
        self.reserve(0)


class Draft:
    """A download on its way to a shelf. If there is no room it is given up, and the download goes on."""

    def __init__(self, shelf: Shelf, announced: int) -> None:
        self._shelf = shelf
        self._path = shelf.folder / f"{_DRAFT}{token_hex(8)}"
        self._file: IO[bytes] | None = None
        self._size = 0
        with suppress(OSError):
            if shelf.could_hold(announced):
                shelf.folder.mkdir(exist_ok=True)
                self._file = self._path.open("xb")

    def write(self, piece: bytes) -> None:
        shelf = self._shelf
        if self._file:
            with suppress(OSError):
                if shelf.could_hold(self._size + len(piece)) and has_room(shelf.folder) and shelf.reserve(len(piece)):
                    self._size += len(piece)
                    self._file.write(piece)
                    return
            self.close()

    def keep(self, name: str, digest: str, headers: dict[str, str]) -> None:
        if self._file:
            with suppress(OSError):
                label = msgspec.msgpack.encode(Label(self._size, digest, headers))
                self._file.write(label + len(label).to_bytes(_LENGTH_BYTES))
                self._file.flush()
                self._shelf.release(self._size)
                self._size = 0
                self._shelf.add(name, self._path, _stamp(self._file))

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            self._shelf.release(self._size)
            with suppress(OSError), file:
                self._path.unlink(missing_ok=True)


class Cache:
    def __init__(self, reactor: Reactor, folder: Path, limit: int) -> None:
        self._reactor = reactor
        self._folder = folder
        self._limit = limit
        self._shelves = {path.name: Shelf(reactor, path, limit) for path in folder.glob("org_*")}

    def shelf(self, org_id: str) -> Shelf:
        if org_id not in self._shelves:
            self._shelves[org_id] = Shelf(self._reactor, self._folder / checked_id(org_id), self._limit)
        return self._shelves[org_id]

    def keep_only(self, org_ids: Collection[str]) -> None:
        for org_id in [each for each in self._shelves if each not in org_ids]:
            in_thread(self._reactor, shutil.rmtree, self._shelves.pop(org_id).folder, True)
