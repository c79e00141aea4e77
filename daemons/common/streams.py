"""An HTTP/1.1 connection for coroutines. Neither direction holds more than a little, however much passes."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any

import h11
from OpenSSL import SSL
from service_identity import VerificationError
from twisted.internet.defer import Deferred
from twisted.internet.protocol import Protocol

from daemons.common.links import Reactor

BUFFERED_BYTES = 1 << 18
SILENT_SECONDS = 600

Headers = Mapping[str, str]


def headers_of(event: h11.Request | h11.Response) -> dict[str, str]:
    return {name.decode(): value.decode("latin-1") for name, value in event.headers}


def encoded(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode("latin-1")) for name, value in headers.items()]


def only(headers: Headers, *names: str) -> dict[str, str]:
    return {name: headers[name] for name in names if name in headers}


class HttpStream(Protocol):
    transport: Any

    def __init__(self, clock: Reactor, role: Any) -> None:
        self.http = h11.Connection(role)
        self.open = True
        self.ending: BaseException | None = None
        self.patience: float = SILENT_SECONDS
        self.when_lost: Callable[[], object] = lambda: None
        self.proxy_headers: list[tuple[bytes, bytes]] | None = None
        """Set when the far end is the upstream proxy, which wants whole addresses."""
        self._clock = clock
        self._unread: list[bytes] = []
        self._unread_bytes = 0
        self._congested = False
        self._closing: Any = None
        self._waiter: Deferred[None] | None = None

    def connectionMade(self) -> None:
        self.transport.registerProducer(self, True)

    def dataReceived(self, data: bytes) -> None:
        self._unread.append(data)
        self._unread_bytes += len(data)
        if self._unread_bytes >= BUFFERED_BYTES:
            self.transport.pauseProducing()
        self._wake()

    def connectionLost(self, reason: Any = None) -> None:
        self.open, self.ending = False, getattr(reason, "value", None)
        if self._closing and self._closing.active():
            self._closing.cancel()
        self.when_lost()
        self._wake()

    def pauseProducing(self) -> None:
        self._congested = True

    def resumeProducing(self) -> None:
        self._congested = False
        self._wake()

    def stopProducing(self) -> None:
        """`connectionLost` follows."""

    def _wake(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.called:
            waiter.callback(None)

    async def _until(self, ready: Callable[[], object]) -> None:
        def give_up() -> None:
            if self._waiter and not self._waiter.called:
                self._waiter.errback(TimeoutError(f"nothing moved for {self.patience:g} s"))

        timer = self._clock.callLater(self.patience, give_up)
        try:
            while self.open and not ready():
                self._waiter = Deferred()
                await self._waiter
        finally:
            if timer.active():
                timer.cancel()

    @property
    def quiet(self) -> bool:
        return self.open and not self._unread

    async def receive(self) -> Any:
        """The next event. Every way of losing the peer is an OSError."""
        try:
            while (event := self.http.next_event()) is h11.NEED_DATA:
                if not self._unread:
                    await self._until(lambda: self._unread)
                paused = self._unread_bytes >= BUFFERED_BYTES
                self.http.receive_data(b"".join(self._unread))
                self._unread, self._unread_bytes = [], 0
                if paused and self.open:
                    self.transport.resumeProducing()
        except h11.RemoteProtocolError as error:
            raise (ConnectionError("what came was not HTTP") if self.open else self._lost()) from error
        return event

    async def body(self) -> AsyncIterator[bytes]:
        while self.http.their_state is h11.SEND_BODY:
            if isinstance(event := await self.receive(), h11.Data):
                yield bytes(event.data)

    def write(self, event: Any) -> None:
        """For what is small enough not to wait for the peer."""
        if (data := self.http.send(event)) and self.open:
            self.transport.write(data)

    async def send(self, event: Any) -> None:
        self.write(event)
        await self.drained()

    async def drained(self) -> None:
        if self._congested:
            await self._until(lambda: not self._congested)
        if not self.open:
            raise self._lost()

    def _lost(self) -> ConnectionError:
        insecure = isinstance(self.ending, SSL.Error | VerificationError)
        return ConnectionError(f"TLS could not be set up: {self.ending}" if insecure else "the connection was cut")

    def close(self) -> None:
        if self.open:
            self.open = False
            self.transport.unregisterProducer()
            self.transport.loseConnection()
            # A peer that reads nothing would keep it for ever.
            self._closing = self._clock.callLater(5, self.transport.abortConnection)

    def abort(self) -> None:
        if self.open:
            self.open = False
            self.transport.abortConnection()


async def read_up_to(limit: int, pieces: AsyncIterator[bytes]) -> bytes | None:
    """None if there is more than that."""
    content = bytearray()
    async for piece in pieces:
        content += piece
        if len(content) > limit:
            return None
    return bytes(content)
