"""Events of copying files into and out of a workspace."""

from appliance.audit.events.base import Event


class TransferBegun(Event, kw_only=True, tag="workspace.transfer.begin"):
    transfer: str
    direction: str
    path: str


class FileTransferred(Event, kw_only=True, tag="workspace.transfer.file"):
    """For a file that was cut short, the size and hash are of the part that had been read."""

    transfer: str
    direction: str
    path: str
    size: int
    sha256: str


class TransferEnded(Event, kw_only=True, tag="workspace.transfer.end"):
    transfer: str
    direction: str
    path: str
    files: int
    size: int


TransferEvent = TransferBegun | FileTransferred | TransferEnded
