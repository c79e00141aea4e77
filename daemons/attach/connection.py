"""SSH's connection layer: opening channels, and passing each message to its own."""

import logging
import socket
import time
from collections.abc import Callable
from functools import partial
from itertools import count

import paramiko
from cryptography.exceptions import InvalidTag
from paramiko import common

from appliance.audit.events.attach import AttachClosed
from appliance.audit.floods import FOLD_SECONDS
from appliance.errors import ApplianceError, Forbidden, Invalid
from appliance.wire import codec
from daemons.attach import forward
from daemons.attach.channel import Channel
from daemons.attach.forward import Forward
from daemons.attach.loop import Loop
from daemons.attach.session import Session, no_way_around
from daemons.attach.transport import Transport, Wire, packed
from daemons.attach.visit import CHANNELS, Visit, milliseconds_since

log = logging.getLogger(__name__)

AUTHENTICATION_SECONDS = 60
SMALLEST_PACKET = 256
_TARGETS = {"direct-tcpip": forward.to_port, "direct-streamlocal@openssh.com": forward.to_socket}
_REVERSE = ("tcpip-forward", "streamlocal-forward@openssh.com")


def _name(message: paramiko.Message) -> str:
    return message.get_string()[:64].decode(errors="replace")


def _request(channel: Channel, message: paramiko.Message) -> None:
    kind, wants_reply = _name(message), message.get_boolean()
    granted = channel.request(kind, message)
    if wants_reply:
        channel.send(common.MSG_CHANNEL_SUCCESS if granted else common.MSG_CHANNEL_FAILURE)


_FOR_CHANNELS: dict[int, Callable[[Channel, paramiko.Message], None]] = {
    common.MSG_CHANNEL_DATA: lambda channel, message: channel.take(message.get_string()),
    common.MSG_CHANNEL_WINDOW_ADJUST: lambda channel, message: channel.grant(message.get_int()),
    common.MSG_CHANNEL_EOF: lambda channel, _: channel.end_input(),
    common.MSG_CHANNEL_CLOSE: lambda channel, _: channel.closed_by_client(),
    common.MSG_CHANNEL_REQUEST: _request,
}


class Connection:
    """It lasts only while the front door, which revises its admission, stays on the line."""

    def __init__(self, visit: Visit, ssh: socket.socket, door: codec.Channel, key: paramiko.PKey) -> None:
        self.visit, self.loop = visit, Loop(visit.shares.workers(visit.actor))
        self.stalled: set[Channel] = set()
        self._door = door
        self._channels: dict[int, Channel] = {}
        self._numbers = count()
        self._next_tick = visit.began + FOLD_SECONDS
        self._wire = Wire(self.loop, ssh, self._wait, self._resume)
        handlers: dict[int, Callable[[paramiko.Message], None]] = {
            common.MSG_CHANNEL_OPEN: self._open,
            common.MSG_GLOBAL_REQUEST: self._global_request,
            **{kind: partial(self._dispatch, handle) for kind, handle in _FOR_CHANNELS.items()},
        }
        self.transport = Transport(self._wire, key, handlers, self._resume)
        self.loop.watch(door.connection.fileno(), self._hear_door)

    def serve(self) -> None:
        problem = _described(self.transport.serve())
        for channel in list(self._channels.values()):
            channel.close(reason="its connection ended")
        if problem:
            self.transport.say_goodbye(problem)
        self._wire.release()
        self.visit.flush()
        self.visit.notes.add(
            AttachClosed(
                **self.visit.about,
                outcome="error" if problem else "ok",
                reason=problem,
                client=self.transport.remote_version[:200],
                bytes_in=self._wire.received_bytes,
                bytes_out=self._wire.sent_bytes,
                duration_ms=milliseconds_since(self.visit.began),
            )
        )
        self.loop.close()

    def _wait(self) -> None:
        self.transport.check_bounds()
        self.loop.turn(FOLD_SECONDS)
        if (now := time.monotonic()) >= self._next_tick:
            self._next_tick = now + FOLD_SECONDS
            self.visit.flush()
            if not self.transport.authenticated and now - self.visit.began > AUTHENTICATION_SECONDS:
                raise paramiko.SSHException(f"SSH had not begun after {AUTHENTICATION_SECONDS} seconds")

    def _hear_door(self) -> None:
        try:
            self.visit.admission = self._door.receive()
        except OSError:
            raise EOFError from None
        for channel in list(self._channels.values()):
            channel.revise()

    def _resume(self) -> None:
        while self.stalled:
            self.loop.soon(self.stalled.pop().resume)

    def forget(self, channel: Channel) -> None:
        del self._channels[channel.number]
        self.stalled.discard(channel)

    def _dispatch(self, handle: Callable[[Channel, paramiko.Message], None], message: paramiko.Message) -> None:
        # Numbers are not reused, so what is still on its way to a closed channel reaches no other.
        if channel := self._channels.get(message.get_int()):
            handle(channel, message)

    def _open(self, message: paramiko.Message) -> None:
        kind, theirs, window, packet_bytes = _name(message), message.get_int(), message.get_int(), message.get_int()
        try:
            if kind != "session" and kind not in _TARGETS:
                raise Forbidden(f"a channel of the kind {kind!r} is not offered")
            if packet_bytes < SMALLEST_PACKET:
                raise Invalid(f"a channel takes packets of at least {SMALLEST_PACKET} bytes")
            target = _TARGETS[kind](self.visit.admission, message) if kind in _TARGETS else None
            self.visit.shares.take(self.visit.actor, CHANNELS)
        except ApplianceError as error:
            self.visit.refuse("forward" if kind in _TARGETS else kind, str(error))
            prohibited = common.OPEN_FAILED_ADMINISTRATIVELY_PROHIBITED
            self.transport.send(packed(common.MSG_CHANNEL_OPEN_FAILURE, theirs, prohibited, str(error), ""))
            return
        number = next(self._numbers)
        if target:
            self._channels[number] = channel = Forward(self, number, theirs, window, packet_bytes)
            channel.dial(target)
        else:
            self._channels[number] = Session(self, number, theirs, window, packet_bytes)
            self._channels[number].confirm()

    def _global_request(self, message: paramiko.Message) -> None:
        """None is granted. To a keepalive, that is an answer like any other."""
        kind, wants_reply = _name(message), message.get_boolean()
        if kind in _REVERSE:
            self.visit.refuse("reverse", no_way_around("reverse"))
        if wants_reply:
            self.transport.send(packed(common.MSG_REQUEST_FAILURE))


def _described(failure: BaseException | None) -> str:
    # paramiko wraps whatever interrupts the client's first line, its going away included.
    if failure is None or any(isinstance(each, EOFError | ConnectionError) for each in (failure, failure.__context__)):
        return ""
    if isinstance(failure, paramiko.SSHException | ApplianceError):
        return str(failure)[:200]
    if isinstance(failure, InvalidTag | ValueError | LookupError):
        log.warning("a client's message could not be read: %r", failure)
        return "a message from the client could not be read"
    log.error("unexpected failure", exc_info=failure)
    return "the attach daemon failed; its log on the host has the details"
