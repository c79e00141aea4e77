"""Snapshots, rollbacks and moves to another image. Each is stored first, so a crash is mended by the next round."""

import re
import time
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from appliance.audit.events import AnyEvent
from appliance.audit.events.volumes import ImageChanged, RolledBack, SnapshotRemoved, SnapshotTaken
from appliance.errors import ApplianceError, Conflict, NotFound
from appliance.names import SYSTEM, new_id, parse_label
from appliance.policy.settings import NO_LIMIT, nearest
from appliance.wire import hostd
from daemons.control.context import Context
from daemons.control.directory import PRESENT, Actor, Workspace
from daemons.control.workspaces import Workspaces

MOST_SNAPSHOTS = 100
AUTOMATIC_KEPT = 5


class Snapshot(NamedTuple):
    id: str
    workspace_id: str
    label: str
    image: str
    created: float
    automatic: int
    whole: int


class _Switch(NamedTuple):
    workspace_id: str
    keep_as: str
    label: str
    source: str | None
    image: str


class Snapshots:
    def __init__(self, context: Context, workspaces: Workspaces) -> None:
        self._context = context
        self._store = context.store
        self._directory = context.directory
        self._workspaces = workspaces
        workspaces.before_converging.append(self._finish_switch)

    def of(self, workspace: Workspace) -> list[Snapshot]:
        """Oldest first."""
        statement = "SELECT * FROM snapshots WHERE workspace_id = ? AND whole ORDER BY rowid"
        return self._store.rows(Snapshot, statement, workspace.id)

    def _find(self, workspace: Workspace, label: str) -> Snapshot:
        label, found = parse_label(label).lower(), {each.label.lower(): each for each in self.of(workspace)}
        if label not in found:
            mend = nearest(label, list(found)) if found else f"`appliance ws snapshot {workspace.name} LABEL` takes one"
            raise NotFound(f"{workspace.name} has no snapshot {label}: {mend}")
        return found[label]

    def take(self, actor: Actor, workspace: Workspace, label: str) -> Snapshot:
        label = parse_label(label)
        with self._workspaces.held(workspace) as workspace:
            workspace = self._settled(workspace)
            self._require_room(workspace, label)
            snapshot = Snapshot(new_id("snap"), workspace.id, label, workspace.image, time.time(), False, False)
            self._store.put("snapshots", snapshot)
            self._context.tell_hostd(hostd.TakeSnapshot(workspace.id, snapshot.id))
            event = SnapshotTaken(**self._directory.about(workspace, actor.name), label=label, image=workspace.image)
            with self._context.journal.change([event], waits=False):
                self._store.execute("UPDATE snapshots SET whole = true WHERE id = ?", snapshot.id)
        self._context.journal.settle()
        return snapshot

    def _require_room(self, workspace: Workspace, label: str) -> None:
        present, mend = self.of(workspace), f"`appliance ws snapshot {workspace.name} LABEL --rm` removes one"
        if label.lower() in (each.label.lower() for each in present):
            raise Conflict(f"{workspace.name} already has a snapshot {label}; choose another label, or {mend}")
        layers = self._context.policies.layers(self._directory.org_of(workspace.org_id), workspace.owner_id)
        quota = layers.effective("quota.snapshots").value
        most = MOST_SNAPSHOTS if quota == NO_LIMIT else min(int(float(quota)), MOST_SNAPSHOTS)
        if sum(not each.automatic for each in present) >= most:
            raise Conflict(f"{workspace.name} may have {most} snapshots (quota.snapshots); {mend}")

    def remove(self, actor: Actor, workspace: Workspace, label: str) -> None:
        with self._workspaces.held(workspace) as workspace:
            self._finish_switch(workspace)
            self._discard(actor.name, workspace, [self._find(workspace, label)], "")

    def _discard(self, actor: str, workspace: Workspace, snapshots: list[Snapshot], reason: str) -> None:
        about = self._directory.about(workspace, actor)
        for snapshot in snapshots:
            # As with a volume, only a recorded delete removes one.
            with self._context.journal.change([SnapshotRemoved(**about, label=snapshot.label, reason=reason)], True):
                self._store.execute("UPDATE snapshots SET whole = false WHERE id = ?", snapshot.id)
        self._clear_parts(workspace)

    def roll_back(self, actor: Actor, workspace: Workspace, label: str) -> str | None:
        """Return the label of the snapshot that holds what it was before."""
        with self._workspaces.held(workspace) as workspace:
            workspace = self._settled(workspace)
            source = self._find(workspace, label)
            switch = self._plan(workspace, "before-rollback", source.id, source.image)
            about = self._directory.about(workspace, actor.name)
            return self._switch(workspace, switch, RolledBack(**about, label=source.label, kept_as=switch.label))

    def move(self, actor: Actor, workspace: Workspace, image: str) -> str | None:
        """To the image with that digest. Return as a rollback does, or None if it was on that image already."""
        with self._workspaces.held(workspace) as workspace:
            workspace = self._settled(workspace)
            if image == workspace.image:
                return None
            switch = self._plan(workspace, "before-update", None, image)
            about = self._directory.about(workspace, actor.name)
            event = ImageChanged(**about, before=workspace.image, after=image, kept_as=switch.label)
            return self._switch(workspace, switch, event)

    def _plan(self, workspace: Workspace, stem: str, source: str | None, image: str) -> _Switch:
        taken = {each.label.lower() for each in self.of(workspace)}
        # Past the highest, so that a label that was seen once never comes to mean something else.
        highest = max(
            (int(found[1]) for each in taken if (found := re.fullmatch(rf"{stem}-(\d{{1,9}})", each))), default=0
        )
        label = next(label for number in count(highest + 1) if (label := f"{stem}-{number}") not in taken)
        return _Switch(workspace.id, new_id("snap"), label, source, image)

    def _switch(self, workspace: Workspace, switch: _Switch, event: AnyEvent) -> str | None:
        with self._context.journal.change([event], waits=True):
            self._store.put("switches", switch)
        self._workspaces.converge(workspace.id)
        automatic = [each for each in self.of(workspace) if each.automatic and each.id != switch.source]
        with suppress(ApplianceError):
            self._discard(SYSTEM, workspace, automatic[:-AUTOMATIC_KEPT], "newer automatic snapshots replace it")
        return next((each.label for each in automatic if each.id == switch.keep_as), None)

    def _finish_switch(self, workspace: Workspace) -> None:
        about = self._directory.about(workspace, SYSTEM)
        forget = "DELETE FROM switches WHERE workspace_id = ?"
        for switch in self._store.rows(_Switch, "SELECT * FROM switches WHERE workspace_id = ?", workspace.id):
            taken = SnapshotTaken(**about, label=switch.label, image=workspace.image)
            try:
                kept = self._context.tell_hostd(hostd.SwitchVolume(workspace.id, switch.keep_as, switch.source))
            except Conflict as error:
                taken.outcome, taken.reason = "error", f"the workspace was left as it was: {error}"
                with self._context.journal.change([taken], waits=False):
                    self._store.execute(forget, workspace.id)
                raise Conflict(f"{workspace.name} is left as it was, because {error}") from error
            with self._context.journal.change([taken] if kept else [], waits=False):
                if kept:
                    snapshot = Snapshot(switch.keep_as, workspace.id, switch.label, workspace.image, time.time(), 1, 1)
                    self._store.put("snapshots", snapshot)
                self._store.execute("UPDATE workspaces SET image = ? WHERE id = ?", switch.image, workspace.id)
                self._store.execute(forget, workspace.id)

    def _clear_parts(self, workspace: Workspace) -> None:
        statement = "SELECT id FROM snapshots WHERE workspace_id = ? AND NOT whole"
        for (snapshot_id,) in self._store.execute(statement, workspace.id):
            self._context.tell_hostd(hostd.RemoveSnapshot(workspace.id, snapshot_id))
            self._store.execute("DELETE FROM snapshots WHERE id = ?", snapshot_id)

    def _settled(self, workspace: Workspace) -> Workspace:
        if workspace.state == "creating":
            raise Conflict(f"{workspace.name} is still being created")
        self._clear_parts(workspace)
        self._finish_switch(workspace)
        return self._directory.workspace_of(workspace.id) or workspace

    def finish_interrupted(self) -> None:
        unfinished = "SELECT workspace_id FROM switches UNION SELECT workspace_id FROM snapshots WHERE NOT whole"
        for each in self._store.rows(Workspace, f"SELECT * FROM workspaces WHERE id IN ({unfinished}) AND {PRESENT}"):
            with suppress(ApplianceError), self._workspaces.held(each) as workspace:
                self._settled(workspace)
