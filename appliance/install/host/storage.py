"""Decides the pool's size, and whether the disk can hold it."""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from appliance import paths
from appliance.install.host.layout import DEFAULT_IMAGE
from appliance.install.host.machine import mounts

GIB = 1 << 30
SMALLEST_POOL = 4 * GIB
LARGEST_DEFAULT_POOL = 200 * GIB
# The default image, a release, and what is downloaded to build them.
FIRST_INSTALL = 2 * GIB
_NO_IDMAPPED_MOUNTS = ("overlay", "nfs", "nfs4", "cifs", "9p", "vboxsf")
_REFLINKS = ("xfs", "btrfs")


@dataclass(frozen=True)
class Disk:
    filesystem: str
    free: int
    has_image: bool = False
    pool_file: int = 0
    # The type and size of a filesystem that the operator has mounted as the pool.
    own_pool: tuple[str, int] | None = None


def measure() -> Disk:
    mounted, state = mounts(), paths.STATE.resolve()
    folders: list[Path] = [state, *state.parents]
    pool_file = paths.POOL_FILE.stat().st_size if paths.POOL_FILE.exists() else 0
    own_pool = mounted.get(state / paths.POOL.name) if not pool_file else None
    return Disk(
        filesystem=next((mounted[folder] for folder in folders if folder in mounted), "unknown"),
        free=shutil.disk_usage(next(folder for folder in folders if folder.exists())).free,
        has_image=DEFAULT_IMAGE.exists(),
        pool_file=pool_file,
        own_pool=(own_pool, shutil.disk_usage(paths.POOL).total) if own_pool else None,
    )


def pool_size(disk: Disk, stated: int | None) -> int:
    if disk.own_pool:
        return disk.own_pool[1]
    half_of_free = disk.free // 2 // GIB * GIB
    return stated or disk.pool_file or max(SMALLEST_POOL, min(half_of_free, LARGEST_DEFAULT_POOL))


def problems(disk: Disk, stated: int | None) -> Iterator[str]:
    if disk.filesystem in _NO_IDMAPPED_MOUNTS:
        yield f"{paths.STATE} is on {disk.filesystem}, which cannot hold images: mount ext4 or XFS there."
    if disk.own_pool and disk.own_pool[0] not in _REFLINKS:
        yield f"{paths.POOL} is {disk.own_pool[0]}, which cannot clone files: mount XFS there, or nothing."
    growth = 0 if disk.own_pool else pool_size(disk, stated) - disk.pool_file
    if growth < 0:
        yield f"The pool is {_shown(disk.pool_file)} and cannot shrink: raise storage.pool_size, or omit it."
    needed = max(growth, 0) + (0 if disk.has_image else FIRST_INSTALL)
    if needed > disk.free:
        yield (
            f"{paths.STATE} needs {_shown(needed)} and has {_shown(disk.free)} free: make room, mount a "
            f"larger disk there, or lower storage.pool_size (at least {_shown(SMALLEST_POOL)})."
        )


def _shown(size: int) -> str:
    return f"{size / GIB:.1f}G"
