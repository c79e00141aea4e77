"""Events of a workspace's volume, size and privileges."""

from appliance.audit.events.base import Event


class PrivilegedStart(Event, kw_only=True, tag="workspace.privileged"):
    """A workspace is about to start with privileged Docker, as it does when it is created."""

    owner: str


class SnapshotTaken(Event, kw_only=True, tag="workspace.snapshot"):
    """A snapshot was taken."""

    label: str
    image: str


class SnapshotRemoved(Event, kw_only=True, tag="workspace.discard"):
    """A snapshot was deleted."""

    label: str


class RolledBack(Event, kw_only=True, tag="workspace.rollback"):
    """A workspace was put back to a snapshot, after another was taken."""

    label: str
    kept_as: str


class ImageChanged(Event, kw_only=True, tag="workspace.update"):
    """A workspace was moved to another image, after a snapshot was taken."""

    before: str
    after: str
    kept_as: str


class WorkspaceResized(Event, kw_only=True, tag="workspace.resize"):
    """A workspace was given another size."""

    before: str
    after: str


class WorkspaceRestored(Event, kw_only=True, tag="workspace.restore"):
    """A removed workspace was brought back."""

    removed_as: str


class WorkspacePurged(Event, kw_only=True, tag="workspace.purge"):
    """The kept volume of a removed workspace was deleted, with its snapshots."""


class SizeChanged(Event, kw_only=True, tag="policy.size"):
    """One of the organisation's sizes was added, changed or removed."""

    name: str
    before: str | None
    after: str | None


VolumeEvent = (
    PrivilegedStart | SnapshotTaken | SnapshotRemoved | RolledBack | ImageChanged | WorkspaceResized
    | WorkspaceRestored | WorkspacePurged | SizeChanged
)  # fmt: skip
