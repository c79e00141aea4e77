"""A client's connection: reading its requests one at a time, and writing the replies."""

import socket
from contextlib import suppress
from http import HTTPStatus
from typing import TYPE_CHECKING

import httptools

from appliance.protocols.http import LARGEST_HEAD
from appliance.providers.refusal import Refused, malformed
from appliance.providers.requests import LARGEST_BODY
from daemons.common.sockets import Endpoint
from daemons.model.call import Call
from daemons.model.upstream import Headers

if TYPE_CHECKING:
    from daemons.model.guest import Guest

IDLE_SECONDS = 300
LINGER_SECONDS = 10
"""A client may read its refusal only once it has sent its whole request."""
MOST_FRAMING = 1 << 20
_BUFFER = memoryview(bytearray(1 << 18))
_PHRASES = {status.value: status.phrase.encode() for status in HTTPStatus}
_TOO_LARGE = f"the request is over the limit of {LARGEST_BODY >> 20} MB"


class _Request:
    """What the parser has found."""

    def __init__(self) -> None:
        self.parser = httptools.HttpRequestParser(self)
        self.clear()

    def clear(self) -> None:
        self.target = b""
        self.headers: Headers = []
        self.body: bytes | bytearray = b""
        self.method = b""
        self.received = 0
        self.complete = self.keep_alive = False

    def on_url(self, part: bytes) -> None:
        if self.complete:
            raise ConnectionError("a request was sent before the last was answered")
        self.target += part

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.method:
            self.headers.append((name.lower(), value))

    def on_headers_complete(self) -> None:
        self.method = self.parser.get_method()
        self.keep_alive = self.parser.should_keep_alive()

    def on_body(self, part: bytes) -> None:
        if isinstance(self.body, bytearray):
            self.body += part
        else:  # Most bodies come in one piece, which need not be copied again.
            self.body = bytearray().join((self.body, part)) if self.body else part

    def on_message_complete(self) -> None:
        self.complete = True


class Connection:
    def __init__(self, guest: "Guest", connection: socket.socket, crowding: Refused | None) -> None:
        """With `crowding`, its first request is refused."""
        self.guest = guest
        self.call: Call | None = None
        self.endpoint = Endpoint(guest.poller, connection)
        self.chunks = True
        """Whether the client knows chunked replies."""
        self.unsent = bytearray()
        self._crowding = crowding
        self._request = _Request()
        self._deaf = self._closing = False
        self._deadline = guest.office.monotonic() + (LINGER_SECONDS if crowding else IDLE_SECONDS)
        if connection.family != socket.AF_UNIX:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.endpoint.when_readable(self._read)

    def _read(self) -> None:
        try:
            size = self.endpoint.socket.recv_into(_BUFFER)
        except BlockingIOError:
            return
        except OSError:
            size = 0
        if not size:
            self.close()
        elif self._deaf or self._request.complete:
            self._deaf = True
        else:
            try:
                self._take(_BUFFER[:size])
            except Refused as refusal:
                self.call = self.call or Call(self, b"", self._request.target)
                self.call.cut(refusal)

    def _parse(self, data: memoryview) -> None:
        request = self._request
        try:
            request.parser.feed_data(data)
        except httptools.HttpParserUpgrade as offer:
            # Java's client offers HTTP/2 with each request, and the parser stops at an offer.
            lines = [b"%s: %s\r\n" % header for header in request.headers if header[0] != b"upgrade"]
            if len(lines) == len(request.headers):
                raise malformed("this is no forward proxy: name it as the provider's base URL") from None
            self._request = _Request()
            self._parse(memoryview(b"%s %s HTTP/1.1\r\n%s\r\n" % (request.method, request.target, b"".join(lines))))
            self._parse(data[offer.args[0] :])
        except httptools.HttpParserError:
            if not request.complete:
                raise malformed("the request is not valid HTTP/1.1") from None
            self._deaf = True

    def _take(self, data: memoryview) -> None:
        self._parse(data)
        request, call = self._request, self.call
        request.received += len(data)
        if request.received - len(request.body) > (MOST_FRAMING if request.method else LARGEST_HEAD):
            raise Refused(431, "the request's headers, or its chunks' framing, are too long", "request size")
        if not request.method:
            return
        if call is None:
            call = self.call = Call(self, request.method, request.target)
            self._begin(call, request)
        if len(request.body) > LARGEST_BODY:
            raise Refused(413, _TOO_LARGE, "request size")
        call.holds(len(request.body))
        if request.complete:
            body, request.body = request.body, b""
            call.start(body)

    def _begin(self, call: Call, request: _Request) -> None:
        self.chunks = request.parser.get_http_version() != "1.0"
        if self._crowding:
            self._deaf = True
            raise self._crowding
        self._deadline = self.guest.office.monotonic() + IDLE_SECONDS
        headers = dict(request.headers)
        call.read_head(request.headers)
        if int(headers.get(b"content-length", b"").lstrip(b"0").strip() or 0) > LARGEST_BODY:
            raise Refused(413, _TOO_LARGE, "request size")
        encodings = headers.get(b"content-encoding", b"identity"), headers.get(b"transfer-encoding", b"chunked")
        if (encodings[0].lower(), encodings[1].lower()) != (b"identity", b"chunked"):
            raise Refused(415, "a compressed request cannot be checked; send it uncompressed", "request format")
        if b"expect" in headers and not request.complete:
            self.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def head(self, status: int, headers: bytes) -> bytes:
        request = self._request
        self._deaf |= not (request.complete and request.keep_alive and self.chunks) or request.method == b"HEAD"
        closing = b"connection: close\r\n" if self._deaf else b""
        return b"HTTP/1.1 %d %s\r\n%s%s\r\n" % (status, _PHRASES.get(status, b"Error"), headers, closing)

    def write(self, data: bytes) -> None:
        """What the client cannot take yet stays in `unsent`. If it has gone, reading will tell."""
        self.unsent += data[0 if self.unsent else self._send(data) :]
        if self.unsent:
            self.endpoint.when_writable(self._flush)

    def _send(self, data: bytes | bytearray) -> int:
        try:
            return self.endpoint.socket.send(data)
        except BlockingIOError:
            return 0
        except OSError:
            return len(data)

    def _flush(self) -> None:
        del self.unsent[: self._send(self.unsent)]
        if self.unsent:
            self.endpoint.when_writable(self._flush)
        elif self.call:
            self.call.resume()
        else:
            self.answered(self._closing)

    def answered(self, closing: bool = False) -> None:
        """The reply is written, or if `closing`, as much of it as there will be."""
        self.call, self._closing = None, closing or self._deaf
        self._deaf = self._closing
        self._request.body = b""
        lingering = self._closing and not self.unsent
        self._deadline = self.guest.office.monotonic() + (LINGER_SECONDS if lingering else IDLE_SECONDS)
        if lingering:
            with suppress(OSError):
                self.endpoint.socket.shutdown(socket.SHUT_WR)
        elif not (self._closing or self.unsent):
            self._request.clear()

    def tick(self, now: float) -> None:
        if self.call and self._request.complete:
            self.call.tick(now)
        elif now > self._deadline:
            self.close()

    def close(self) -> None:
        if self.endpoint.number >= 0:
            self.endpoint.close()
            self.guest.release(self)
            if self.call:
                self.call.abandon()
            # The parser and its request refer to each other, so they may outlive this for a while.
            self._request.clear()
