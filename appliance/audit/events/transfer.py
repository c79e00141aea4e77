"""Events of copying files into and out of a workspace."""

from appliance.audit.events.base import Event


class TransferBegun(Event, kw_only=True, tag="workspace.transfer.begin"):
    """A copy into or out of a workspace began."""

    transfer: str
    direction: str
    path: str


class FileTransferred(Event, kw_only=True, tag="workspace.transfer.file"):
    """A file was copied. For one that was cut short, the size and hash are of the part that had been read."""

    transfer: str
    direction: str
    path: str
    size: int
    sha256: str


class TransferEnded(Event, kw_only=True, tag="workspace.transfer.end"):
    """A copy ended, with its totals."""

    transfer: str
    direction: str
    path: str
    files: int
    size: int


TransferEvent = TransferBegun | FileTransferred | TransferEnded
