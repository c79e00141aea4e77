"""How events reach the audit daemon, and the blocking client that sends them."""

import time

from appliance import paths
from appliance.audit.events import AnyEvent
from appliance.errors import Unavailable
from appliance.wire.codec import Channel, Message, decoder_for
from appliance.wire.hostd import RESTART_SECONDS


class Append(Message):
    """A sender waits for the reply before it sends again."""

    events: list[AnyEvent]


class Checkpoint(Message):
    """Sign every chain that has grown, now."""


class Appended(Message):
    """Every event is written, except those of the chains in `refused`, which says why."""

    refused: dict[str, str]
    last: tuple[int, bytes] | None = None
    """If the reply waited for the disk: the last event's number in its chain, and its leaf hash."""


REPLIES = decoder_for(Appended)


def ask(request: Append | Checkpoint, patience: float = RESTART_SECONDS, timeout: float = 10) -> dict[str, str]:
    """Return the chains that could not be written, each with its reason."""
    return _exchange(request, patience, timeout).refused


def _exchange(request: Append | Checkpoint, patience: float = RESTART_SECONDS, timeout: float = 10) -> Appended:
    deadline = time.monotonic() + patience
    while True:
        try:
            with Channel.connect(paths.AUDIT_SOCKET, REPLIES, timeout) as channel:
                channel.send(request)
                reply: Appended = channel.receive()
                return reply
        except OSError as error:
            if time.monotonic() >= deadline:
                raise Unavailable(f"the audit daemon is not answering ({error}); see `appliance status`") from error
            time.sleep(0.05)


def record(event: AnyEvent) -> Appended:
    """Write the event that must precede an action, or raise so that the action is not taken."""
    try:
        reply = _exchange(Append([event]))
    except Unavailable as error:
        raise Unavailable(f"refused, because it cannot be recorded: {error}") from error
    if reply.refused:
        raise Unavailable(f"refused, because it cannot be recorded: {reply.refused[event.chain]}")
    return reply
