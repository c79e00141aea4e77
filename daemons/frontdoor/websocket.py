"""A WebSocket that the front door serves itself, for as long as its admission stands."""

from collections.abc import Callable

import msgspec
from websockets.frames import CloseCode, Frame, Opcode
from websockets.protocol import Protocol, Side, State
from websockets.utils import accept_key

from appliance.errors import Invalid
from appliance.wire.stream import LARGEST_FRAME, Error
from daemons.frontdoor.admissions import Held, Holder
from daemons.frontdoor.messages import Request
from daemons.frontdoor.replies import status_line
from daemons.frontdoor.streams import nothing
from daemons.frontdoor.visitor import Visitor

PING_SECONDS = 25
"""Proxies on the way drop a connection that is silent for long."""
MOST_UNSENT = 16 << 20
FRAMES_PER_TURN = 100
_SLICE_BYTES = 1 << 15


def check_handshake(request: Request) -> None:
    key = request.named.get(b"sec-websocket-key", b"")
    if (
        not request.websocket
        or request.named.get(b"sec-websocket-version") != b"13"
        or len(key) != 24
        or not key.isascii()
    ):
        raise Invalid("this route takes a WebSocket of version 13")


class WebSocket:
    """`on_close` is called once, however it ends. Its handlers are set before `begin`."""

    def __init__(self, visitor: Visitor, held: Held) -> None:
        self.held, self.door, self.stream = held, visitor.door, visitor.stream
        self.on_text: Callable[[bytes], object] = nothing
        self.on_binary: Callable[[bytes], object] = nothing
        self.on_close: Callable[[], object] = nothing
        self.open = True
        self.address = visitor.door.client_of(visitor)
        self._visitor = visitor
        self._protocol = Protocol(Side.SERVER, state=State.OPEN, max_size=LARGEST_FRAME)
        self._fragments, self._in_text = bytearray(), False
        self._pinging = self.door.reactor.callLater(PING_SECONDS, self._ping)
        self._early = visitor.upgrade()
        visitor.hold(held)
        visitor.on_close, visitor.last_words = self._closed, self.fail
        self.stream.on_data, self.stream.on_drained = self._take, nothing
        accepted = accept_key(visitor.request.named[b"sec-websocket-key"].decode()).encode()
        self.stream.write(
            status_line(101),
            b"connection: Upgrade\r\nupgrade: websocket\r\nsec-websocket-accept: %s\r\n\r\n" % accepted,
        )

    def others(self) -> list[Holder]:
        """All else that is open under the same admission."""
        return [each for each in self.held.holders if each is not self._visitor]

    def begin(self) -> None:
        if self.open:
            self.stream.resume()
            if self._early:
                self._take(self._early)

    def _take(self, data: bytes) -> None:
        frames = 0
        for start in range(0, len(data), _SLICE_BYTES):
            if frames > FRAMES_PER_TURN:
                self.stream.put_back(data[start:])
                break
            self._protocol.receive_data(data[start : start + _SLICE_BYTES])
            for frame in self._protocol.events_received():
                assert isinstance(frame, Frame)
                frames += 1
                if self.open and frame.opcode in (Opcode.TEXT, Opcode.BINARY, Opcode.CONT):
                    self._gather(frame)
        self._flush()
        if self._protocol.state is not State.OPEN:
            self.close()
        elif self.stream.backlog > MOST_UNSENT:
            self._visitor.cut("")

    def _gather(self, frame: Frame) -> None:
        self._in_text = self._in_text if frame.opcode is Opcode.CONT else frame.opcode is Opcode.TEXT
        if frame.fin:
            message, self._fragments = b"".join((self._fragments, frame.data)), bytearray()
            (self.on_text if self._in_text else self.on_binary)(message)
        else:
            self._fragments += frame.data

    def _flush(self) -> bool:
        return self.stream.write(*self._protocol.data_to_send())

    def send_binary(self, data: bytes) -> bool:
        """Return whether all is sent. If not, the stream's `on_drained` is called once it is."""
        if self._protocol.state is State.OPEN:
            self._protocol.send_binary(data)
        return self._flush()

    def send_text(self, message: msgspec.Struct) -> None:
        if self._protocol.state is State.OPEN:
            self._protocol.send_text(msgspec.json.encode(message))
            self._flush()

    def _ping(self) -> None:
        self._pinging = self.door.reactor.callLater(PING_SECONDS, self._ping)
        if self._protocol.state is State.OPEN and not self.stream.wire.unsent:
            # An unasked pong wants no answer, which a paused stream would not read.
            self._protocol.send_pong(b"")
            self._flush()

    def fail(self, reason: str) -> None:
        self.send_text(Error(reason))
        self.close(CloseCode.POLICY_VIOLATION)

    def close(self, code: int = CloseCode.NORMAL_CLOSURE) -> None:
        if self.open:
            if self._protocol.state is State.OPEN:
                self._protocol.send_close(code)
                self._flush()
            self._closed()
            self._visitor.hang_up()

    def _closed(self) -> None:
        if self.open:
            self.open = False
            self._pinging.cancel()
            self.stream.on_drained = nothing
            self.on_close()
