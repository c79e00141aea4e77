"""How events reach the audit daemon, and the blocking client that sends them."""

import os
import time
from contextlib import suppress

import msgspec

from appliance import paths
from appliance.audit.events import AnyEvent
from appliance.audit.events.record import RecordRead
from appliance.errors import Unavailable
from appliance.wire.calls import RESTART_SECONDS
from appliance.wire.codec import Channel, Message, decoder_for


class Append(Message):
    """A sender waits for the reply before it sends again."""

    events: list[AnyEvent]


class Checkpoint(Message):
    """Sign these chains now if they have grown: by default, all."""

    chains: list[str] | None = None


class Appended(Message):
    """Every event is written, except those of the chains in `refused`, which says why."""

    refused: dict[str, str]
    last: tuple[int, bytes] | None = None
    """If the reply waited for the disk: the last event's number in its chain, and its leaf hash."""


REPLIES = decoder_for(Appended)
HELD_READINGS = "read-*.json"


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


def record_reading(event: RecordRead) -> None:
    """For root, who can read with every daemon down. The event is then left for the audit daemon to find."""
    with suppress(Unavailable):
        if not ask(Append([event]), patience=0, timeout=1):
            return
    with (paths.CHAINS / HELD_READINGS.replace("*", os.urandom(8).hex())).open("xb") as file:
        os.fchmod(file.fileno(), 0o644)
        file.write(msgspec.json.encode(event))
