"""The pool, and the volumes in it. A volume is one XFS image file, cloned from a blank template."""

import fcntl
import os
import shutil
import threading
from contextlib import suppress
from pathlib import Path

from appliance import paths
from appliance.config import GIB, HostConfig
from appliance.errors import Unavailable
from appliance.files import sync_directory
from appliance.names import checked_id
from daemons.hostd import disks, kernel

VOLUMES = paths.POOL / "volumes"
SNAPSHOTS = paths.POOL / "snapshots"
TEMPLATES = paths.POOL / "templates"
_OWN_POOL = paths.STATE / "pool.own"
"""Marks that the operator gave the pool, so that a blank one is never made while theirs is not mounted."""
_FICLONE = 0x40049409


def volume_path(workspace_id: str) -> Path:
    return VOLUMES / f"{checked_id(workspace_id)}.img"


def snapshots_folder(workspace_id: str) -> Path:
    return SNAPSHOTS / checked_id(workspace_id)


def clone(source: Path, target: Path) -> None:
    """The two share all their blocks. After a crash the target is what it was, or the whole clone."""
    draft = target.with_suffix(".new")
    with kernel.opened(source) as original, kernel.opened(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC) as copy:
        try:
            fcntl.ioctl(copy, _FICLONE, original)
        except OSError as error:
            draft.unlink()
            raise Unavailable(f"cannot clone in {paths.POOL} ({error.strerror}); it needs XFS with reflink") from error
        os.fsync(copy)
    draft.replace(target)
    sync_directory(target.parent)


class Pool:
    def __init__(self, config: HostConfig) -> None:
        self._pool_bytes = config.pool_bytes
        self._volume_bytes = config.limits.disk_bytes
        self._template = TEMPLATES / f"{self._volume_bytes}.img"
        self._lock = threading.Lock()
        self.ready = False

    def prepare(self) -> None:
        """Mount the pool, making it first if there is none. An operator's own filesystem is used as it is."""
        with self._lock:
            if self.ready:
                return
            if paths.POOL.is_mount() and not paths.POOL_FILE.exists():
                _OWN_POOL.touch()
            elif _OWN_POOL.exists():
                raise Unavailable(f"mount your filesystem at {paths.POOL} again, or remove {_OWN_POOL} to give it up")
            elif not paths.POOL.is_mount():
                if not paths.POOL_FILE.exists():
                    _make_image(paths.POOL_FILE, self._pool_bytes, preallocate=True)
                # No `discard`: it would punch the preallocated space out of the file.
                disks.mount(paths.POOL_FILE, paths.POOL, "nouuid")
            paths.POOL.chmod(0o700)
            for folder in (VOLUMES, SNAPSHOTS, TEMPLATES):
                folder.mkdir(exist_ok=True)
            if not self._template.exists():
                _make_image(self._template, self._volume_bytes, preallocate=False)
            self.ready = True

    def prepare_and_grow(self) -> None:
        self.prepare()
        if paths.POOL_FILE.exists():
            if paths.POOL_FILE.stat().st_size < self._pool_bytes:
                with kernel.opened(paths.POOL_FILE, os.O_RDWR) as pool_file:
                    os.posix_fallocate(pool_file, 0, self._pool_bytes)
            disks.grow(paths.POOL_FILE, paths.POOL)

    def space(self) -> tuple[int, int]:
        """Its size, and how much of that is free."""
        usage = shutil.disk_usage(paths.POOL)
        return usage.total, usage.free

    def reserve(self) -> int:
        """Writers are paused when less than this is free, and creates are refused at twice this."""
        return max(GIB, self.space()[0] // 20)

    def volumes(self) -> list[str]:
        return [path.stem for path in VOLUMES.glob("*.img")]

    def require_free(self, needed: int, action: str) -> None:
        free = self.space()[1]
        if free < needed:
            raise Unavailable(
                f"the storage pool has only {free / GIB:.1f} GB free, too little to {action}; "
                "free some with `appliance ws purge`, or raise storage.pool_size and run `appliance install`"
            )

    def create_volume(self, workspace_id: str, size: int) -> None:
        path = volume_path(workspace_id)
        if path.exists():
            return
        self.require_free(2 * self.reserve(), "create a workspace")
        if size == self._volume_bytes:
            clone(self._template, path)
        else:
            _make_image(path, size, preallocate=False)

    def mount_volume(self, workspace_id: str, target: Path) -> None:
        path = volume_path(workspace_id)
        if not path.exists():
            raise Unavailable(f"its volume {path} is missing; restore that file, or remove the workspace")
        self.require_free(self.reserve() // 4, "start a workspace")
        try:
            disks.mount(path, target, "nouuid,discard")
        except OSError as error:
            raise Unavailable(f"its volume does not mount ({error.strerror}); try `xfs_repair {path}`") from error

    def grow_volume(self, workspace_id: str, target: Path, size: int) -> None:
        path = volume_path(workspace_id)
        if path.stat().st_size < size:
            # The length must be on disk before the filesystem inside counts on it.
            with kernel.opened(path, os.O_RDWR) as file:
                os.ftruncate(file, size)
                os.fsync(file)
        disks.grow(path, target)

    def weigh(self, workspace_ids: list[str]) -> dict[str, int]:
        present = {*workspace_ids} & {*self.volumes()}
        return {workspace_id: volume_path(workspace_id).stat().st_blocks * 512 for workspace_id in present}

    def remove_volume(self, workspace_id: str) -> None:
        path = volume_path(workspace_id)
        with suppress(FileNotFoundError):
            shutil.rmtree(snapshots_folder(workspace_id))
            sync_directory(SNAPSHOTS)
        path.with_suffix(".new").unlink(missing_ok=True)
        path.unlink(missing_ok=True)
        sync_directory(VOLUMES)


def _make_image(path: Path, size: int, preallocate: bool) -> None:
    draft = path.with_suffix(".new")
    try:
        with kernel.opened(draft, os.O_RDWR | os.O_CREAT | os.O_TRUNC) as descriptor:
            if preallocate:
                os.posix_fallocate(descriptor, 0, size)
            os.ftruncate(descriptor, size)
            disks.make_filesystem(draft)
            os.fsync(descriptor)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync_directory(path.parent)
