"""System calls that Python 3.11 does not offer."""

import ctypes
import errno
import os
import struct
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

CLONE_FS = 0x200
CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000
MS_NOSUID, MS_NODEV, MS_NOATIME, MS_BIND = 2, 4, 1024, 4096
MNT_DETACH = 2
OWN_NETWORK = Path("/proc/thread-self/ns/net")

# These numbers are the same on every architecture.
_OPEN_TREE, _MOVE_MOUNT, _OPENAT2, _MOUNT_SETATTR = 428, 429, 437, 442
_RESOLVE_NO_MAGICLINKS, _RESOLVE_IN_ROOT = 0x02, 0x10
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _AT_EMPTY_PATH = -100, 0x100, 0x1000
_ATTR_READ_ONLY, _ATTR_NOSUID, _ATTR_IDMAP = 1, 2, 0x100000
_OPEN_TREE_CLONE, _MOVE_FROM_EMPTY_PATH, _UMOUNT_NOFOLLOW = 1, 4, 8
_PR_SET_CHILD_SUBREAPER = 36

_libc = ctypes.CDLL(None, use_errno=True)


def _call(what: str, function: str, *arguments: int | bytes | None) -> int:
    result = int(getattr(_libc, function)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments)))
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{what}: {os.strerror(code)}")
    return result


@contextmanager
def opened(path: Path, flags: int = os.O_RDONLY) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def found_below(root: int, path: str) -> Iterator[int]:
    """A handle on a path that is resolved as if `root` were the root. No link leads out of it."""
    how = struct.pack("3Q", os.O_PATH | os.O_CLOEXEC, 0, _RESOLVE_IN_ROOT | _RESOLVE_NO_MAGICLINKS)
    descriptor = _call("finding a path", "syscall", _OPENAT2, root, os.fsencode(path), how, len(how))
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextmanager
def as_file_user(uid: int, gid: int) -> Iterator[None]:
    """For this thread alone, files are checked against these ids, and root's overrides are off."""
    _libc.setfsgid(gid)
    _libc.setfsuid(uid)
    try:
        if _libc.setfsuid(-1) != uid:
            raise PermissionError(errno.EPERM, "cannot take on the workspace's user")
        yield
    finally:
        _libc.setfsuid(0)
        _libc.setfsgid(0)


def mount(source: Path | str, target: Path, kind: str = "", flags: int = 0, options: str = "") -> None:
    _call(f"mounting {target}", "mount", os.fsencode(source), bytes(target), kind.encode(), flags, options.encode())


def unmount(target: Path, flags: int = 0) -> None:
    """Does nothing where nothing is mounted."""
    try:
        _call(f"unmounting {target}", "umount2", bytes(target), flags | _UMOUNT_NOFOLLOW)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOENT):
            raise


def sync_filesystem(path: Path) -> None:
    with opened(path) as descriptor:
        _call(f"syncing {path}", "syncfs", descriptor)


def _set_attributes(what: str, at: int, path: bytes, flags: int, add: int, clear: int, users: int = 0) -> None:
    attributes = struct.pack("4Q", add, clear, 0, users)
    _call(what, "syscall", _MOUNT_SETATTR, at, path, flags, attributes, len(attributes))


def mount_with_shifted_ids(source: Path, target: Path, user_namespace: int) -> None:
    tree = _call(f"opening {source}", "syscall", _OPEN_TREE, _AT_FDCWD, bytes(source), _OPEN_TREE_CLONE | os.O_CLOEXEC)
    try:
        shifted = _ATTR_IDMAP | _ATTR_READ_ONLY
        _set_attributes(f"id-mapping {source}", tree, b"", _AT_EMPTY_PATH, shifted, 0, user_namespace)
        _call(f"mounting {target}", "syscall", _MOVE_MOUNT, tree, b"", _AT_FDCWD, bytes(target), _MOVE_FROM_EMPTY_PATH)
    finally:
        os.close(tree)


def honour_setuid(mount_point: Path, honoured: bool) -> None:
    add, clear = (0, _ATTR_NOSUID) if honoured else (_ATTR_NOSUID, 0)
    _set_attributes(f"changing {mount_point}", _AT_FDCWD, bytes(mount_point), _AT_SYMLINK_NOFOLLOW, add, clear)


def within_mounts(namespace: Path, work: Callable[[], None]) -> None:
    """Run the work in another mount namespace, on a thread that ends with it."""

    def entered() -> None:
        with opened(namespace) as descriptor:
            _call("unshare", "unshare", CLONE_FS)
            _call(f"entering {namespace}", "setns", descriptor, CLONE_NEWNS)
        work()

    with ThreadPoolExecutor(1) as thread:
        thread.submit(entered).result()


@contextmanager
def within_network(namespace: int | None) -> Iterator[None]:
    """Move this thread, and what it opens or starts, into a network namespace: a new one if none is given."""
    with opened(OWN_NETWORK) as home:
        if namespace is None:
            _call("making a network namespace", "unshare", CLONE_NEWNET)
        else:
            _call("entering a network namespace", "setns", namespace, CLONE_NEWNET)
        try:
            yield
        finally:
            if _libc.setns(home, CLONE_NEWNET):
                os.abort()


def adopt_orphans() -> None:
    """Detached commands become our children, so that we learn how they end."""
    _call("prctl", "prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
