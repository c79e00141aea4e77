"""What the chat daemon can be asked, and what it asks control, which alone decides who may use it."""

import re
from typing import Literal

import msgspec

from appliance import paths
from appliance.wire.calls import Daemon
from appliance.wire.codec import Message
from appliance.wire.hostd import Org

CHAT = Daemon("the chat daemon", paths.CHAT_SOCKET)
CONTROL = Daemon("control", paths.CHAT_TERMS_SOCKET)

STARTS_TURN = re.compile(r"/v1/threads/[^/]+/(turns|compact)$")

Use = Literal["work", "read", "delete"]


class Seat(msgspec.Struct, frozen=True):
    """The workspace that a history belongs to. The history outlives it."""

    org: Org
    workspace_id: str
    workspace: str
    owner_id: str | None
    owner: str | None


class Ticket(msgspec.Struct, frozen=True):
    seat: Seat
    session_id: str | None
    """None for root on the host."""
    use: Use


class Terms(msgspec.Struct, frozen=True):
    actor: str
    expires: float
    running: bool = False
    """Whether the workspace is."""
    loosest: Literal["ask", "full_access"] = "ask"
    model_key: str = ""


class Offer(msgspec.Struct, frozen=True):
    """A provider that the organisation has, with the names or patterns of the models that it allows there."""

    provider: str
    models: list[str]


class Serve(Message):
    """One HTTP request, whose body follows as a Piece. Answered by a Head, and then by Pieces."""

    ticket: Ticket
    terms: Terms
    decided: int
    """By the monotonic clock, in nanoseconds, just before the terms were."""
    method: str
    path: str
    query: bytes = b""
    headers: list[tuple[bytes, bytes]] = []
    offers: list[Offer] = []
    clone: str = ""
    """The folder of the repository that the workspace was created from."""


class Head(Message):
    status: int
    headers: list[tuple[bytes, bytes]]


class Piece(Message):
    data: bytes
    more: bool = False


class Recheck(Message):
    """For control."""

    tickets: list[Ticket]


class Rechecked(Message):
    verdicts: list[Terms | str]
    """For each ticket, its terms as they now stand, or why there are none."""


class Waiting(msgspec.Struct, frozen=True):
    """A tool call that waits for its approval."""

    id: str
    seat: Seat
    thread_id: str
    summary: str
    created: float
    detail: str = ""


class ListWaiting(Message):
    approval_id: str | None = None
    """Only this one, and with its detail."""


class AllWaiting(Message):
    approvals: list[Waiting]


class History(msgspec.Struct, frozen=True):
    seat: Seat
    size_bytes: int
    updated: float


class ListHistories(Message):
    org_id: str


class Histories(Message):
    histories: list[History]


class Erase(Message):
    """One workspace's history, or with none named all that is kept for the organisation."""

    org_id: str
    workspace_id: str | None = None


class ListThreads(Message):
    """From the git broker, for a label: those that may have changed the workspace since then."""

    org_id: str
    workspace_id: str
    since: float


class Threads(Message):
    ids: list[str]


Verb = Serve | ListWaiting | ListHistories | Erase | ListThreads
