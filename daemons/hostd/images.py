"""Images on the host. One that was imported or built is its builder's volume, sealed: root never unpacks it."""

from contextlib import suppress
from pathlib import Path, PurePosixPath

import msgspec

from appliance import paths
from appliance.config import Image
from appliance.errors import Conflict, Invalid, Unavailable
from appliance.files import sync_directory, write_atomically
from appliance.images.description import MOUNT_POINTS, ROOT_IN_HOME, check_image
from daemons.common.threads import KeyedLocks
from daemons.hostd import disks, kernel
from daemons.hostd.pool import clone

SEALED = paths.POOL / "images"
MOUNTED = paths.RUN / "images"

_locks = KeyedLocks()


def _checked(digest: str) -> str:
    if not (digest.isascii() and digest.isalnum()):
        raise Invalid(f"{digest!r} is not an image digest")
    return digest


def _sealed(digest: str, suffix: str) -> Path:
    return SEALED / f"{_checked(digest)}.{suffix}"


def read_image(digest: str) -> Image:
    for path in (paths.IMAGES / _checked(digest) / "image.json", _sealed(digest, "json")):
        with suppress(FileNotFoundError):
            return msgspec.json.decode(path.read_bytes(), type=Image)
    raise Unavailable(f"its image {digest} is missing from {paths.IMAGES} and {SEALED}; restore it")


def root_of(digest: str, image: Image) -> Path:
    """A sealed image is mounted when it is first needed, and stays so."""
    if not image.first_uid:
        return paths.IMAGES / _checked(digest) / "rootfs"
    target = MOUNTED / _checked(digest)
    with _locks.hold(digest):
        if not target.is_mount():
            MOUNTED.mkdir(0o700, exist_ok=True)
            target.mkdir(exist_ok=True)
            try:
                disks.mount(_sealed(digest, "img"), target, "ro,nouuid")
            except OSError as error:
                raise Unavailable(f"its image {_sealed(digest, 'img')} does not mount ({error.strerror})") from error
    return target / "home" / ROOT_IN_HOME


def seal(volume: Path, digest: str, image: Image) -> int:
    """Make an image of a stopped builder's volume. Return the space that it takes."""
    check_image(image)
    SEALED.mkdir(exist_ok=True)
    path = _sealed(digest, "img")
    with _locks.hold(digest):
        if path.exists():
            raise Conflict(f"there is an image {digest} already")
        try:
            with kernel.opened(volume) as source:
                disks.claim(source, volume)
                clone(volume, path)
            _check_layout(root_of(digest, image), image)
            # Written last: until then it is no image.
            write_atomically(_sealed(digest, "json"), msgspec.json.encode(image))
        except BaseException:
            remove(digest)
            raise
        return path.stat().st_blocks * 512


def _check_layout(root: Path, image: Image) -> None:
    """The host reads these paths or mounts on them, so no link may lead elsewhere. They can no longer change."""
    for point in (image.home, *MOUNT_POINTS):
        for step in reversed([PurePosixPath(point), *PurePosixPath(point).parents]):
            path = root / step.relative_to("/")
            if path.is_symlink() or not (path.is_dir() or (path.is_file() and step.parent.name == "etc")):
                raise Invalid(f"{step} is missing from the image, or is a link")


def _unmount(target: Path) -> None:
    kernel.unmount(target, kernel.MNT_DETACH)
    with suppress(FileNotFoundError):
        target.rmdir()


def unmount_all() -> None:
    for target in MOUNTED.glob("*"):
        _unmount(target)


def remove(digest: str) -> None:
    with _locks.hold(digest):
        _sealed(digest, "json").unlink(missing_ok=True)
        _unmount(MOUNTED / digest)
        for suffix in ("new", "img"):
            _sealed(digest, suffix).unlink(missing_ok=True)
        if SEALED.exists():
            sync_directory(SEALED)
