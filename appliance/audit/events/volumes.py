"""Events of a workspace's volume, size and privileges."""

from appliance.audit.events.base import Event


class PrivilegedStart(Event, kw_only=True, tag="workspace.privileged"):
    """A workspace is about to start with privileged Docker, as it does when it is created."""

    owner: str


VolumeEvent = PrivilegedStart
