"""One connection to a provider, which carries one call at a time."""

from collections.abc import Callable
from typing import Protocol

import httptools

from appliance.protocols.http import LARGEST_HEAD
from appliance.providers.catalogue import Provider
from appliance.providers.routes import Route, key_headers
from daemons.common.sockets import Endpoint
from daemons.common.wires import Wire

MOST_IDLE = 64
_SENT_PER_TURN = 1 << 18
_NOTHING = memoryview(b"")

Headers = list[tuple[bytes, bytes]]


class Listener(Protocol):
    def request_sent(self) -> None: ...

    def head_arrived(self, status: int, headers: Headers) -> None:
        """`data_arrived` follows at once."""

    def data_arrived(self, data: bytes, last: bool) -> None: ...

    def link_lost(self) -> None: ...


def request_head(provider: Provider, route: Route, key: bytes | None, headers: bytes, size: int) -> bytes:
    """The reply is asked for uncompressed, since it is read on its way."""
    address = provider.address
    return b"%s %s HTTP/1.1\r\nhost: %s\r\naccept-encoding: identity\r\n%s%s%s\r\n" % (
        b"POST" if route.form else b"GET",
        (address.path + route.path).encode(),
        address.netloc.encode(),
        key_headers(provider, route.api, key),
        headers,
        b"content-type: application/json\r\ncontent-length: %d\r\n" % size if route.form else b"",
    )


class _Reply:
    """What the parser has found since it was last asked."""

    def __init__(self) -> None:
        self.headers: Headers = []
        self.pieces: list[bytes] = []
        self.on_body = self.pieces.append
        self.status = 0
        self.complete = self.reusable = False
        self.parser = httptools.HttpResponseParser(self)

    def on_message_begin(self) -> None:
        if self.complete:
            raise ConnectionError("two replies to one request")
        self.headers = []

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        if (status := self.parser.get_status_code()) >= 200:
            self.status = status

    def on_message_complete(self) -> None:
        self.complete, self.reusable = bool(self.status), self.parser.should_keep_alive()


class Link:
    def __init__(self, endpoint: Endpoint, wire: Wire, idle: list["Link"], clock: Callable[[], float]) -> None:
        self.endpoint = endpoint
        self.idle_since = 0.0
        self._idle = idle
        self._clock = clock
        self._listener: Listener | None = None
        self._wire = wire
        self._head, self._unsent = b"", _NOTHING
        self._reply = _Reply()
        self._head_size = 0

    def send(self, head: bytes, body: bytes | bytearray, listener: Listener) -> None:
        """The listener hears of no reply before this returns."""
        self._listener, self._head_size = listener, 0
        self._reply.status, self._reply.complete = 0, False
        self._head, self._unsent = head, memoryview(body)
        self._send_more()
        self.resume()

    @property
    def sent(self) -> bool:
        return not (self._head or self._unsent or self._wire.unsent)

    def _send_more(self) -> None:
        wire, unsent = self._wire, self._unsent
        try:
            if not wire.unsent:
                wire.write(self._head, unsent[:_SENT_PER_TURN])
                self._head, self._unsent = b"", unsent[_SENT_PER_TURN:] or _NOTHING
            wire.flush()
        except OSError:
            return  # The provider may have answered before it hung up. Reading will tell.
        if not self.sent:
            self.endpoint.when_writable(self._send_more)
        elif self._listener:
            self._listener.request_sent()

    def pause(self) -> None:
        self.endpoint.on_readable = None

    def resume(self) -> None:
        self.endpoint.when_readable(self._read)

    def _read(self) -> None:
        try:
            data = self._wire.read()
        except OSError:
            return self._lose(False)
        if data is None:
            return None
        reply, listener = self._reply, self._listener
        if not (data and listener):
            framed = any(name in (b"content-length", b"transfer-encoding") for name, _ in reply.headers)
            return self._lose(bool(reply.status) and not framed)
        had_head = reply.status
        try:
            reply.parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            return self._lose(False)
        if not reply.status:
            self._head_size += len(data)
            return self._lose(False) if self._head_size > LARGEST_HEAD else None
        data, last = b"".join(reply.pieces), reply.complete
        reply.pieces.clear()
        if not had_head:
            listener.head_arrived(reply.status, reply.headers)
        if self._listener:
            if last:
                self._rest()
            listener.data_arrived(data, last)
        return None

    def _rest(self) -> None:
        self._listener = None
        if self._reply.reusable and self.sent and len(self._idle) < MOST_IDLE:
            self.idle_since = self._clock()
            self._idle.append(self)
        else:
            self.close()

    def _lose(self, whole: bool) -> None:
        listener = self._listener
        self.close()
        if listener and whole:
            listener.data_arrived(b"", True)
        elif listener:
            listener.link_lost()

    def close(self) -> None:
        """This is also how a provider learns that a call is cancelled."""
        self._listener = None
        # Still marks the request as unsent, and lets go of its bytes.
        self._head, self._unsent, self._wire.unsent = b"" if self.sent else b"unsent", _NOTHING, _NOTHING
        if self in self._idle:
            self._idle.remove(self)
        self.endpoint.close()
