"""Keeps a copy of the workspace elsewhere in step. What comes back is untrusted, and passes the guard."""

import os
import stat
import tarfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from appliance.agent.sandbox.files import Files, Folder
from appliance.agent.sandbox.places import Places
from appliance.agent.sandbox.warden.guard import Guard
from appliance.errors import ApplianceError, Invalid

LARGEST_COPY = 2 << 30
_Version = tuple[int, ...]
_OUT_OF_STEP: _Version = (-1,)


def _version(status: os.stat_result) -> _Version:
    if stat.S_ISDIR(status.st_mode):
        return (stat.S_IFDIR,)
    return status.st_mode, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


class Mirror:
    def __init__(self, places: Places) -> None:
        self._places, self._files = places, Files(places)
        self._sent: dict[str, _Version] = {}

    def _walk(self, folder: Folder, base: str) -> Iterator[tuple[Folder, str, str, os.stat_result]]:
        for entry in folder.entries():
            path = base + entry.name
            if not self._places.hides(f"{self._places.root}/{path}"):
                with suppress(FileNotFoundError, PermissionError):
                    yield folder, entry.name, path, folder.stat(entry.name)
                    if entry.is_dir(follow_symlinks=False):
                        with folder.enter(entry.name) as inner:
                            yield from self._walk(inner, f"{path}/")

    def pack(self, into: IO[bytes]) -> list[str] | None:
        """Archives what the copy lacks. Returns what it must first remove, or None if it is in step."""
        now: dict[str, _Version] = {}
        packed: set[str] = set()
        with tarfile.open(fileobj=into, mode="w") as archive, self._files.parent(".") as (root, _):
            for folder, name, path, status in self._walk(root, ""):
                now[path] = _version(status)
                if self._sent.get(path) == now[path] and path.rpartition("/")[0] not in packed:
                    continue
                packed.add(path)
                if into.tell() + status.st_size > LARGEST_COPY:
                    raise Invalid("the workspace is over 2 GB, too much to copy; name folders in sandbox_hidden")
                with suppress(FileNotFoundError, PermissionError):
                    _add(archive, folder, name, path, status)
        stale = [path for path, version in self._sent.items() if now.get(path) != version]
        in_step, self._sent = now == self._sent, now
        return None if in_step else stale

    def unpack(self, source: IO[bytes], removed: list[str], guard: Guard | None) -> list[str]:
        """Returns the paths that were not taken back: all of them, if there is no guard."""
        refused: list[str] = []
        with tarfile.open(fileobj=source, mode="r:") as archive:
            changes = [*((path, None) for path in sorted(removed, reverse=True)), *((m.name, m) for m in archive)]
            if sum(member.size for _, member in changes if member) > LARGEST_COPY:
                raise Invalid("the command changed over 2 GB, too much to copy back")
            for path, member in changes:
                try:
                    taken = guard and self._allows(guard, path, member) and self._take(path, member, archive)
                except (OSError, ValueError, ApplianceError):
                    taken = False
                if not taken:
                    refused.append(path)
                    self._sent[path] = _OUT_OF_STEP
        return refused

    def _allows(self, guard: Guard, path: str, member: tarfile.TarInfo | None) -> bool:
        absolute = f"{self._places.root}/{path}"
        if {"", ".", ".."} & set(path.split("/")) or (os.sep != "/" and (os.sep in path or ":" in path)):
            return False
        return not (guard.protects(absolute) or (member and member.issym() and guard.forbids_link(absolute)))

    def _take(self, path: str, member: tarfile.TarInfo | None, archive: tarfile.TarFile) -> bool:
        with self._files.parent(path) as (folder, name):
            at, full, here = folder.descriptor, folder.prefix + name, None
            with suppress(FileNotFoundError):
                here = folder.stat(name)
            if (here and _version(here)) != self._sent.get(path):  # Changed here too, and this side wins.
                return False
            if here and not (member and member.isreg() and stat.S_ISREG(here.st_mode)):
                (os.rmdir if stat.S_ISDIR(here.st_mode) else os.unlink)(full, dir_fd=at)
            if member is None:
                self._sent.pop(path, None)
                return True
            if member.isdir():
                os.mkdir(full, dir_fd=at)
            elif member.issym():
                os.symlink(member.linkname, full, dir_fd=at)
            elif member.isreg() and (content := archive.extractfile(member)):
                folder.replace(name, content, None, member.mode & 0o777)
            else:
                return False
            self._sent[path] = _version(folder.stat(name))
        return True


def _add(archive: tarfile.TarFile, folder: Folder, name: str, path: str, status: os.stat_result) -> None:
    member = tarfile.TarInfo(path)
    member.mode, member.mtime = status.st_mode & 0o777, status.st_mtime
    if stat.S_ISREG(status.st_mode):
        with open(folder.open(name, os.O_RDONLY), "rb") as file:  # noqa: PTH123
            member.size = os.fstat(file.fileno()).st_size
            archive.addfile(member, file)
    elif stat.S_ISLNK(status.st_mode):
        member.type, member.linkname = tarfile.SYMTYPE, os.readlink(folder.prefix + name, dir_fd=folder.descriptor)
        archive.addfile(member)
    elif stat.S_ISDIR(status.st_mode):
        member.type = tarfile.DIRTYPE
        archive.addfile(member)
