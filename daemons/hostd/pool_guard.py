"""Pausing the heaviest writers before the pool runs out, since a full pool would damage every volume in it."""

import shutil
import time
from collections import Counter
from contextlib import suppress

from appliance.audit.events import WorkspacePaused, WorkspaceResumed
from appliance.config import GIB
from daemons.common.notes import Notes
from daemons.hostd import cgroups, runc
from daemons.hostd.bundle import Bundle
from daemons.hostd.pool import Pool, volume_path
from daemons.hostd.workspaces import Workspace, Workspaces

CHECK_SECONDS = 0.1
_AMPLE = 16 * GIB


def to_pause(growth: dict[str, int], spent: dict[str, int], headroom: int, reserve: int) -> list[str]:
    """Of those that are writing, the ones that have used much of the reserve; all, once little of it is left."""
    tolerated = reserve // 8 if headroom > reserve // 2 else reserve // 64 if headroom > reserve // 4 else 0
    return [workspace_id for workspace_id, grown in growth.items() if grown and spent[workspace_id] > tolerated]


class PoolGuard:
    def __init__(self, pool: Pool, workspaces: Workspaces, notes: Notes) -> None:
        self._pool = pool
        self._workspaces = workspaces
        self._notes = notes
        self._sizes: dict[str, tuple[int, int]] = {}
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
        """A volume's own count shows new files at once; its file's shows writes into space set aside earlier."""
        before, self._sizes = self._sizes, {}
        for workspace_id in workspace_ids:
            with suppress(OSError):
                used = shutil.disk_usage(Bundle(workspace_id).volume).used
                self._sizes[workspace_id] = (used, volume_path(workspace_id).stat().st_blocks * 512)
        return {
            workspace_id: max(0, used - before[workspace_id][0], allocated - before[workspace_id][1])
            for workspace_id, (used, allocated) in self._sizes.items()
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
