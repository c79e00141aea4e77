"""What the attach daemon can be asked."""

from appliance import paths
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message
from appliance.wire.door import Admission

ATTACH = Daemon("attach", paths.ATTACH_SOCKET)


class Connect(Message):
    """From the front door. Answered by Done with a socket that speaks SSH, and by another at an orderly end.

    The admission is sent again whenever it is revised, and the connection lasts only while the asker stays.
    """

    admission: Admission
    address: str


class Ping(Message):
    pass


class ListAttached(Message):
    pass


class Attached(Message):
    workspace_ids: list[str]
