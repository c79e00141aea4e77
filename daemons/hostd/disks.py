"""XFS filesystems in files, mounted through loop devices."""

import errno
import fcntl
import os
import struct
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from appliance.errors import Unavailable
from daemons.common.threads import in_background
from daemons.hostd import kernel
from daemons.hostd.programs import run

RELEASE_SECONDS = 15
_LOOP_SET_CAPACITY, _LOOP_CONFIGURE, _LOOP_CTL_GET_FREE = 0x4C07, 0x4C0A, 0x4C82
_AUTOCLEAR, _DIRECT_IO = 4, 16
_SECTOR = 4096
_XFS_GEOMETRY = 0x80705864
_FREEZE, _THAW = 0xC0045877, 0xC0045878
_LEAST_GROWTH = 32 << 20

_attaching = threading.Lock()


def make_filesystem(path: Path) -> None:
    run("mkfs.xfs", "-q", "-f", "-K", "-s", f"size={_SECTOR}", "-m", "reflink=1", path)


def claim(backing: int, path: Path) -> None:
    """The loop device keeps this lock for as long as it lives. Mounting one file twice would destroy it."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while True:
        try:
            return fcntl.flock(backing, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise Unavailable(f"{path} is still in use by an earlier mount; `losetup -a` shows where") from None
            time.sleep(0.02)


def _attach(backing: int) -> tuple[Path, int]:
    configuration = struct.pack("II52xI240x", backing, _SECTOR, _AUTOCLEAR | _DIRECT_IO)
    with _attaching, kernel.opened(Path("/dev/loop-control"), os.O_RDWR) as control:
        for _ in range(100):
            device = Path(f"/dev/loop{fcntl.ioctl(control, _LOOP_CTL_GET_FREE)}")
            descriptor = os.open(device, os.O_RDWR)
            try:
                fcntl.ioctl(descriptor, _LOOP_CONFIGURE, configuration)
                return device, descriptor
            except OSError as error:
                os.close(descriptor)
                if error.errno != errno.EBUSY:
                    raise
    raise Unavailable("other programs keep taking each free loop device")


def mount(path: Path, target: Path, options: str) -> None:
    """The loop device goes away by itself when the filesystem is unmounted."""
    with kernel.opened(path, os.O_RDWR) as backing:
        claim(backing, path)
        device, descriptor = _attach(backing)
    try:
        kernel.mount(device, target, "xfs", kernel.MS_NODEV | kernel.MS_NOATIME, options)
    finally:
        os.close(descriptor)


def grow(path: Path, target: Path) -> None:
    """Extend a mounted filesystem to the size that its file has, if it falls short of that."""
    with kernel.opened(target) as root:
        block_bytes, blocks = struct.unpack_from("I28xQ", fcntl.ioctl(root, _XFS_GEOMETRY, bytes(112)))
    if path.stat().st_size - block_bytes * blocks < _LEAST_GROWTH:
        return
    with kernel.opened(Path(f"/dev/loop{os.minor(target.stat().st_dev)}")) as device:
        fcntl.ioctl(device, _LOOP_SET_CAPACITY)
    run("xfs_growfs", target)


@contextmanager
def unmounted(path: Path) -> Iterator[None]:
    """Waits until the file's last mount has been written out, and keeps the next one off."""
    with kernel.opened(path) as backing:
        claim(backing, path)
        yield


@contextmanager
def released_later(target: Path) -> Iterator[None]:
    """If it is unmounted meanwhile, nobody waits while the kernel drops gigabytes of its cache."""
    root = os.open(target if target.is_mount() else "/", os.O_PATH)
    try:
        yield
    finally:
        in_background(os.close, root)


@contextmanager
def frozen(target: Path) -> Iterator[None]:
    """Its file is whole and still, and its writers wait. It must be a mount point, or what lies beneath is frozen."""
    # Most of the writing is done first, while nobody has to wait for it.
    kernel.sync_filesystem(target)
    try:
        with kernel.opened(target) as root:
            fcntl.ioctl(root, _FREEZE)
        yield
    finally:
        thaw(target)


def thaw(target: Path) -> None:
    """A freeze outlives the process that asked for it."""
    if target.is_mount():
        with kernel.opened(target) as root:
            try:
                fcntl.ioctl(root, _THAW)
            except OSError as error:
                if error.errno != errno.EINVAL:
                    raise


def written_bytes(target: Path) -> int:
    """Since it was mounted."""
    return 512 * int(Path(f"/sys/block/loop{os.minor(target.stat().st_dev)}/stat").read_text().split()[6])
