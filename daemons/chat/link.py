"""What passes between the chat daemon and one of its workers."""

from appliance.wire.chat import Serve, Terms, Ticket, Waiting
from appliance.wire.codec import Message


class Revise(Message):
    verdicts: list[tuple[Ticket, Terms | str]]
    """A text says why a ticket holds no more."""
    full: str
    """Why the history may not grow."""
    number: int


class Revised(Message):
    number: int


class Asked(Message):
    approval: Waiting


class Settled(Message):
    approval_id: str


class Idle(Message):
    served: int
    """If more requests than this were sent, one is on its way."""


ToWorker = Revise | Serve
"""A Serve comes with its connection."""
FromWorker = Revised | Asked | Settled | Idle
