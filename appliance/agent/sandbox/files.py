"""The workspace's files on this computer. A path is walked one folder at a time, and no link is followed on the way."""

import errno
import os
import stat
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from io import BytesIO
from pathlib import Path
from shutil import copyfileobj
from typing import IO, NamedTuple

from appliance.agent.sandbox.places import Places, real
from appliance.agent.sandbox.warden.guard import PROTECTED, within
from appliance.errors import Forbidden, Invalid, Unavailable

if sys.platform == "win32":
    _PLAIN = os.O_BINARY
else:
    _PLAIN = os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY


class Folder(NamedTuple):
    """An open folder. Windows has no such thing, so there it is a path, checked for links just before its use."""

    descriptor: int | None
    prefix: str = ""

    @contextmanager
    def enter(self, name: str, make: bool = False) -> Iterator["Folder"]:
        if make:
            with suppress(FileExistsError):
                os.mkdir(self.prefix + name, dir_fd=self.descriptor)
        if stat.S_ISLNK(self.stat(name).st_mode):
            raise OSError(errno.ELOOP, "a link")
        if sys.platform == "win32":
            yield Folder(None, f"{self._unlinked(name)}/")
        else:
            descriptor = self.open(name, os.O_RDONLY | os.O_DIRECTORY)
            try:
                yield Folder(descriptor)
            finally:
                os.close(descriptor)

    def _unlinked(self, name: str) -> str:
        path = self.prefix + name
        if sys.platform == "win32" and Path(real(path)) != Path(path):
            raise OSError(errno.ELOOP, "a link")
        return path

    def open(self, name: str, flags: int, mode: int = 0o666) -> int:
        return os.open(self._unlinked(name), flags | _PLAIN, mode, dir_fd=self.descriptor)

    def stat(self, name: str) -> os.stat_result:
        return os.stat(self.prefix + name, dir_fd=self.descriptor, follow_symlinks=False)

    def entries(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.prefix if self.descriptor is None else self.descriptor) as found:
            return sorted(found, key=lambda entry: entry.name)

    def read(self, name: str, most: int) -> bytes:
        # Opening a device can act on it, so the kind is checked before as well as after.
        _plain(self.stat(name))
        with open(self.open(name, os.O_RDONLY), "rb") as file:
            size = _plain(os.fstat(file.fileno())).st_size
            if size > most:
                raise OSError(errno.EFBIG, f"it is larger than {most:,} bytes")
            return file.read(size)

    def replace(self, name: str, content: IO[bytes], old: os.stat_result | None, mode: int | None) -> None:
        """By a rename, so that a full disk loses nothing and a hard link leads nowhere."""
        draft = f".appliance-{os.urandom(8).hex()}"
        descriptor = self.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600 if old else 0o666)
        try:
            with open(descriptor, "wb") as file:
                copyfileobj(content, file)
                file.flush()
                _inherit(descriptor, old, mode)
                if old:
                    os.fsync(descriptor)
            at = self.descriptor
            os.replace(self.prefix + draft, self.prefix + name, src_dir_fd=at, dst_dir_fd=at)
        except BaseException:
            self.remove(draft)
            raise

    def remove(self, name: str) -> None:
        os.unlink(self.prefix + name, dir_fd=self.descriptor)


def _plain(status: os.stat_result) -> os.stat_result:
    if stat.S_ISLNK(status.st_mode):
        raise OSError(errno.ELOOP, "a link")
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EISDIR, "it is a folder" if stat.S_ISDIR(status.st_mode) else "it is not a plain file")
    return status


@contextmanager
def _explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno == errno.ELOOP:
            raise Forbidden(f"cannot {verb} {path}: a link is in the way") from None
        kind = Invalid if error.errno in (errno.EISDIR, errno.EFBIG, errno.ENOTDIR, errno.ENAMETOOLONG) else Unavailable
        raise kind(f"cannot {verb} {path}: {error.strerror}") from None


class Files:
    def __init__(self, places: Places) -> None:
        self._places = places

    def resolve(self, path: str) -> str:
        root = self._places.root
        try:
            path.encode()
            found = real(Path(root, os.path.expanduser(path) if path.startswith("~/") else path))
        except (ValueError, OSError, RecursionError):
            raise Invalid(f"{path[:200]!a} is not a path") from None
        if not within(found, root):
            raise Forbidden(f"{path} is outside the workspace, {root}")
        relative = found[len(root) :].lstrip("/") or "."
        self._absolute(relative)
        return relative

    def _absolute(self, path: str) -> str:
        if path.startswith("/") or ".." in path.split("/"):
            raise Forbidden(f"{path} is outside the workspace")
        absolute = Path(self._places.root, path).as_posix()
        if self._places.hides(absolute):
            raise Forbidden(f"{path} is hidden, because it may hold credentials")
        return absolute

    @contextmanager
    def parent(self, path: str, make: bool = False) -> Iterator[tuple[Folder, str]]:
        self._absolute(path)
        *folders, name = path.split("/")
        with ExitStack() as stack:
            folder = stack.enter_context(Folder(None).enter(self._places.root))
            for step in folders:
                folder = stack.enter_context(folder.enter(step, make))
            yield folder, name

    def read(self, path: str, most: int) -> bytes | None:
        with _explained("read", path), suppress(FileNotFoundError, NotADirectoryError), self.parent(path) as (at, name):
            return at.read(name, most)
        return None

    def mode(self, path: str) -> int:
        with _explained("read", path), self.parent(path) as (folder, name):
            return _plain(folder.stat(name)).st_mode & 0o777

    def _check_change(self, path: str) -> None:
        if self._places.guard().protects(self._absolute(path)):
            raise Forbidden(f"{path} {PROTECTED}")

    def remove(self, path: str) -> None:
        self._check_change(path)
        with _explained("remove", path), self.parent(path) as (folder, name):
            folder.remove(name)

    def write(self, path: str, content: bytes, mode: int | None) -> None:
        self._check_change(path)
        with _explained("write", path), self.parent(path, make=True) as (folder, name):
            old = None
            with suppress(FileNotFoundError):
                old = _plain(folder.stat(name))
            if old and not old.st_mode & 0o222:
                raise OSError(errno.EACCES, "it is read-only")
            folder.replace(name, BytesIO(content), old, mode)


def _inherit(descriptor: int, old: os.stat_result | None, mode: int | None) -> None:
    if sys.platform != "win32":
        if old:
            with suppress(OSError):  # Only root may give a file away.
                os.fchown(descriptor, old.st_uid if os.geteuid() == 0 else -1, old.st_gid)
            mode = stat.S_IMODE(old.st_mode) if mode is None else mode
        if mode is not None:
            os.fchmod(descriptor, mode)
