"""Snapshots of volumes. Each is a clone of the volume's file, and takes space only as the two come to differ."""

import os
from pathlib import Path

from appliance.errors import Conflict, Unavailable
from appliance.files import sync_directory
from appliance.names import checked_id
from appliance.wire import hostd as wire
from daemons.hostd import disks
from daemons.hostd.bundle import Bundle
from daemons.hostd.pool import Pool, clone, snapshots_folder, volume_path
from daemons.hostd.workspaces import BRIEF_GRACE_SECONDS, Workspaces


def _path(workspace_id: str, snapshot_id: str) -> Path:
    return snapshots_folder(workspace_id) / f"{checked_id(snapshot_id)}.img"


class Snapshots:
    def __init__(self, pool: Pool, workspaces: Workspaces) -> None:
        self._pool = pool
        self._workspaces = workspaces

    def perform(self, verb: wire.SnapshotVerb) -> wire.Done:
        self._pool.prepare()
        with self._workspaces.locks.hold(checked_id(verb.workspace_id)):
            match verb:
                case wire.TakeSnapshot(workspace_id, snapshot_id):
                    self._pool.require_free(self._pool.reserve(), "take a snapshot")
                    _take(workspace_id, _path(workspace_id, snapshot_id))
                case wire.RemoveSnapshot(workspace_id, snapshot_id):
                    _remove(_path(workspace_id, snapshot_id))
                case wire.SwitchVolume():
                    return wire.Done(self._switch(verb))
        return wire.Done()

    def _switch(self, verb: wire.SwitchVolume) -> bool:
        workspace_id = verb.workspace_id
        kept = _path(workspace_id, verb.keep_as)
        source = _path(workspace_id, verb.source) if verb.source else None
        if kept.exists() and Bundle(workspace_id).folder.exists():
            return True  # A late repeat: it has been started since, which comes only after the switch.
        if not kept.exists():
            self._require_possible(source or volume_path(workspace_id))
        if source:
            self._roll_back(workspace_id, kept, source)
        elif not kept.exists():
            self._workspaces.stop(workspace_id, BRIEF_GRACE_SECONDS)
            _take(workspace_id, kept)
        return kept.exists()

    def _roll_back(self, workspace_id: str, kept: Path, source: Path) -> None:
        """The volume's own file becomes the snapshot."""
        volume = volume_path(workspace_id)
        with disks.released_later(Bundle(workspace_id).volume):
            self._workspaces.stop(workspace_id, BRIEF_GRACE_SECONDS)
            # A volume that has gone missing is one that a rollback can mend.
            if volume.exists() and not kept.exists():
                os.link(volume, kept)
                sync_directory(kept.parent)
            with disks.unmounted(source):
                clone(source, volume)

    def _require_possible(self, needed: Path) -> None:
        """A Conflict tells control that nothing has changed, and that asking again is no use."""
        if not needed.exists():
            raise Conflict(f"{needed} is missing")
        try:
            self._pool.require_free(self._pool.reserve() // 4, "take the snapshot that comes first")
        except Unavailable as error:
            raise Conflict(str(error)) from error


def _take(workspace_id: str, target: Path) -> None:
    volume, mounted = volume_path(workspace_id), Bundle(workspace_id).volume
    if not volume.exists():
        raise Conflict(f"its volume {volume} is missing")
    target.parent.mkdir(exist_ok=True)
    sync_directory(target.parent.parent)
    with disks.frozen(mounted) if mounted.is_mount() else disks.unmounted(volume):
        clone(volume, target)


def _remove(path: Path) -> None:
    for each in (path.with_suffix(".new"), path):
        each.unlink(missing_ok=True)
    if path.parent.exists():
        sync_directory(path.parent)
        if not any(path.parent.iterdir()):
            path.parent.rmdir()
