"""Pausing the heaviest writers before the pool runs out, since a full pool would damage every volume in it."""

import shutil
import time
from collections import Counter
from contextlib import suppress

from appliance.audit.events import WorkspacePaused, WorkspaceResumed
from appliance.config import GIB
from daemons.common.notes import Notes
from daemons.hostd import cgroups, disks, runc
from daemons.hostd.bundle import Bundle
from daemons.hostd.pool import Pool, snapshots_folder, volume_path
from daemons.hostd.running import Workspace
from daemons.hostd.workspaces import Workspaces

CHECK_SECONDS = 0.1
_AMPLE = 16 * GIB


def to_pause(growth: dict[str, int], spent: dict[str, int], headroom: int, reserve: int) -> list[str]:
    """Of those that are writing, the ones that have used much of the reserve; all, once little of it is left."""
    tolerated = reserve // 8 if headroom > reserve // 2 else reserve // 64 if headroom > reserve // 4 else 0
    return [workspace_id for workspace_id, grown in growth.items() if grown and spent[workspace_id] > tolerated]


def _measures(workspace_id: str) -> tuple[int, ...]:
    """A volume's own count shows new files at once; its file's shows writes into space set aside earlier."""
    volume = Bundle(workspace_id).volume
    sizes = shutil.disk_usage(volume).used, volume_path(workspace_id).stat().st_blocks * 512
    if not snapshots_folder(workspace_id).exists():
        return sizes
    # Neither shows a block that is written over, which takes new space while a snapshot holds the old one.
    return *sizes, disks.written_bytes(volume) + cgroups.unwritten_bytes(workspace_id)


class PoolGuard:
    def __init__(self, pool: Pool, workspaces: Workspaces, notes: Notes) -> None:
        self._pool = pool
        self._workspaces = workspaces
        self._notes = notes
        self._sizes: dict[str, tuple[int, ...]] = {}
        self._spent: Counter[str] = Counter()
        """What each has written since the pool fell below its reserve."""

    def check(self) -> None:
        running = {workspace.spec.id: workspace for workspace in self._workspaces.running()}
        if not (self._pool.ready and running):
            return
        headroom, reserve = self._pool.space()[1] - cgroups.unwritten_bytes(), self._pool.reserve()
        if headroom > reserve * 3 // 2:
            for workspace in running.values():
                self._set_paused(workspace, False)
        if headroom > reserve + _AMPLE:
            self._sizes = {}
            time.sleep(1)
            return
        growth = self._growth(list(running))
        if headroom >= reserve:
            self._spent.clear()
            return
        self._spent.update(growth)
        for workspace_id in to_pause(growth, self._spent, headroom, reserve):
            self._set_paused(running[workspace_id], True)
            # Enough, after a stop and a start, to log in and delete files.
            self._spent[workspace_id] = min(self._spent[workspace_id], reserve // 8 - reserve // 64)

    def _growth(self, workspace_ids: list[str]) -> dict[str, int]:
        before, self._sizes = self._sizes, {}
        for workspace_id in workspace_ids:
            with suppress(OSError):
                self._sizes[workspace_id] = _measures(workspace_id)
        return {
            workspace_id: max(0, *(now - then for now, then in zip(sizes, before[workspace_id], strict=False)))
            for workspace_id, sizes in self._sizes.items()
            if workspace_id in before
        }

    def _set_paused(self, workspace: Workspace, paused: bool) -> None:
        if workspace.paused == paused:
            return
        with self._workspaces.locks.hold(workspace.spec.id, wait=False) as held:
            if not held or not workspace.init.alive():
                return
            (runc.pause if paused else runc.resume)(workspace.spec.id)
            workspace.paused = paused
        if paused:
            self._notes.add(WorkspacePaused(**workspace.identity, reason="the storage pool is nearly full"))
        else:
            self._notes.add(WorkspaceResumed(**workspace.identity, reason="the storage pool has room again"))
