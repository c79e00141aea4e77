"""Removed workspaces whose volumes are kept for a week: bringing one back, and deleting one for good."""

import time
from contextlib import suppress
from typing import NamedTuple

from appliance.audit.events.volumes import WorkspacePurged, WorkspaceRestored
from appliance.errors import ApplianceError, NotFound
from appliance.names import SYSTEM
from daemons.control.context import Context
from daemons.control.directory import Actor, Org, Workspace
from daemons.control.workspaces import Workspaces

_KEPT = "SELECT workspaces.*, removed, expires FROM kept_volumes JOIN workspaces ON id = workspace_id"


class Kept(NamedTuple):
    workspace: Workspace
    removed: float
    expires: float


class KeptVolumes:
    def __init__(self, context: Context, workspaces: Workspaces) -> None:
        self._context = context
        self._store = context.store
        self._workspaces = workspaces

    def _where(self, condition: str, value: object) -> list[Kept]:
        rows = self._store.execute(f"{_KEPT} WHERE {condition} ORDER BY removed DESC", value)
        return [Kept(Workspace(*row[:-2]), *row[-2:]) for row in rows]

    def of(self, org: Org) -> list[Kept]:
        """Newest first."""
        return self._where("org_id = ?", org.id)

    def _let_go(self, workspace: Workspace, state: str) -> None:
        self._store.execute("DELETE FROM kept_volumes WHERE workspace_id = ?", workspace.id)
        self._store.execute(
            "UPDATE workspaces SET state = ?, name = ? WHERE id = ?", state, workspace.name, workspace.id
        )

    def _still(self, workspace: Workspace) -> Workspace:
        for kept in self._where("id = ?", workspace.id):
            return kept.workspace
        raise NotFound(f"the volume of {workspace.name} is no longer kept")

    def restore(self, actor: Actor, workspace: Workspace, name: str) -> Workspace:
        """It comes back stopped."""
        with self._workspaces.locks.hold(workspace.id):
            if self._still(workspace).state == "removing":
                self._workspaces.converge(workspace.id)
            with self._context.granting:
                restored = self._still(workspace)._replace(name=name, state="stopped")
                self._workspaces.admission.require_free_name(restored)
                self._workspaces.sizes.require_quota(restored, self._workspaces.sizes.of(workspace))
                about = self._context.directory.about(restored, actor.name)
                with self._context.journal.change([WorkspaceRestored(**about, removed_as=workspace.name)], waits=True):
                    self._let_go(restored, "stopped")
        return restored

    def purge(self, actor: Actor, workspace: Workspace, reason: str = "") -> None:
        with self._workspaces.locks.hold(workspace.id):
            workspace = self._still(workspace)
            event = WorkspacePurged(**self._context.directory.about(workspace, actor.name), reason=reason)
            with self._context.journal.change([event], waits=True):
                self._let_go(workspace, "removing")
            self._workspaces.converge(workspace.id)

    def expire(self) -> None:
        for kept in self._where("expires < ?", time.time()):
            with suppress(ApplianceError):
                self.purge(Actor(SYSTEM), kept.workspace, "its week is over")
