"""What passes between the front door and control, which alone decides who may enter a workspace."""

from typing import Literal

import msgspec

from appliance import paths
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message
from appliance.wire.computer import Receipt
from appliance.wire.hostd import Org

CONTROL = Daemon("control", paths.ADMISSIONS_SOCKET)
FRONT_DOOR = Daemon("the front door", paths.RUN / "frontdoor" / "frontdoor.sock")

# Headers of the hop between the two. The front door drops any that a client sends with this prefix.
PRIVATE_PREFIX = "appliance-"
CLIENT_HEADER = "appliance-client"
ORIGIN_HEADER = "appliance-origin"
UPGRADE_HEADER = "appliance-upgrade"
"""The request asked for a WebSocket, which the front door serves itself once control has admitted it."""
HANDOVER_HEADER = "appliance-handover"
"""In control's reply to such a request: an Admission, as base64 of its MessagePack."""

Purpose = Literal["stream", "editor", "preview", "attach", "files", "computer"]


class Ticket(msgspec.Struct, frozen=True):
    """One session's way into one part of a workspace. A computer's has its own id for both."""

    session_id: str
    workspace_id: str
    purpose: Purpose
    port: int = 0


class Admission(Message):
    ticket: Ticket
    revision: int
    """Of the policy that it was decided under."""
    expires: float
    actor: str
    org: Org
    workspace: str
    file_transfer: bool
    csp: str = ""
    """For a preview or an editor."""


class Admit(Message):
    """A pass from a workspace origin's cookie, or an API token."""

    secret: str
    label: str


class Redeem(Message):
    """The code that the console gave a browser, and the nonce that shows it to be the browser that asked."""

    code: str
    nonce: str
    label: str


class Pass(Message):
    secret: str
    path: str
    expires: float


class Recheck(Message):
    tickets: list[Ticket]


class Rechecked(Message):
    """For each ticket, its admission as it now stands, or why there is none."""

    verdicts: list[Admission | str]


class Blocked(Message):
    """A browser reports that a workspace's page was kept from this address."""

    ticket: Ticket
    url: str


class AskProvider(Message):
    """For the front door, which can connect out. With a form it is a POST, which gets the client's secret."""

    org_id: str
    url: str
    form: dict[str, str] = {}
    secret_in_form: bool = False
    bearer: str = ""


class ProviderSaid(Message):
    status: int
    body: bytes


class StartEditor(Message):
    ticket: Ticket
    console: str
    """Its origin, as the visitor reaches it."""


class Reported(Message):
    """A computer's Reports, as it sent them."""

    ticket: Ticket
    batch: bytes


class Receipted(Message):
    receipt: Receipt


Verb = Admit | Reported | Redeem | Recheck | Blocked | StartEditor
