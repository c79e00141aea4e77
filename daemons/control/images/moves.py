"""Moving a workspace to another of its organisation's images."""

from contextlib import suppress

from appliance.errors import ApplianceError, Conflict
from daemons.control.context import Context
from daemons.control.directory import Actor, Workspace
from daemons.control.images.catalogue import Catalogue, Stored
from daemons.control.snapshots import Snapshots


class Moves:
    def __init__(self, context: Context, snapshots: Snapshots, catalogue: Catalogue) -> None:
        self._directory = context.directory
        self._snapshots = snapshots
        self._catalogue = catalogue

    def newest(self, workspace: Workspace, name: str | None) -> Stored:
        """With no name, it came from the installer's image or from a dev container."""
        org = self._directory.org_of(workspace.org_id)
        if name is None and self._catalogue.where("digest = ?", workspace.image):
            raise Conflict(f"{workspace.name} has a dev container's image; use `appliance ws rebuild {workspace.name}`")
        return self._catalogue.default(org) if name is None else self._catalogue.named(org, name)

    def move(self, actor: Actor, workspace: Workspace, stored: Stored) -> str | None:
        """Return the label of the snapshot that was taken first. If it cannot start there, it is put back."""
        self._catalogue.require_suits(stored, self._directory.org_of(workspace.org_id), workspace.owner_id)
        before = self._snapshots.of(workspace)
        try:
            with self._catalogue.holding(stored):
                return self._snapshots.move(actor, workspace, stored.digest)
        except ApplianceError:
            for taken in (each for each in self._snapshots.of(workspace) if each.automatic and each not in before):
                with suppress(ApplianceError):
                    self._snapshots.roll_back(actor, workspace, taken.label)
            raise
