"""Events of SSH connections into a workspace."""

from appliance.audit.events.base import Counted, Event


class AttachOpened(Event, kw_only=True, tag="attach.open"):
    """An SSH connection, with its token's session and its client's address."""

    connection: str
    session: str
    address: str


class AttachClosed(Event, kw_only=True, tag="attach.close"):
    """Its end. Bytes go in to the workspace and come out of it."""

    connection: str
    client: str
    bytes_in: int
    bytes_out: int
    duration_ms: int


class ChannelEvent(Event, kw_only=True):
    connection: str
    channel: int
    kind: str
    command: str | None = None
    port: int | None = None
    path: str | None = None


class ChannelOpened(ChannelEvent, kw_only=True, tag="attach.channel.open"):
    """A `shell`, `exec`, `sftp`, `scp`, `rsync`, `forward` or `socket`. Secrets in a command are masked."""


class ChannelClosed(ChannelEvent, kw_only=True, tag="attach.channel.close"):
    """Its end, or why it could not be opened."""

    status: int | None
    bytes_in: int
    bytes_out: int
    duration_ms: int


class FileMoved(Event, kw_only=True, tag="attach.file"):
    """A file that sftp or scp read or wrote."""

    connection: str
    channel: int
    path: str
    bytes_in: int
    bytes_out: int


class AttachRefused(Counted, kw_only=True, tag="attach.refuse"):
    """A channel or a kind of forwarding that is not allowed."""

    connection: str
    kind: str


class AttachFlood(Counted, kw_only=True, tag="attach.flood"):
    """Refusals, or files, that were only counted."""


AttachEvent = AttachOpened | AttachClosed | ChannelOpened | ChannelClosed | FileMoved | AttachRefused | AttachFlood
