"""One HTTP request on a connection of its own, with both bodies streamed."""

import json
import select
import socket
import ssl
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from itertools import chain
from typing import Any, Self

from appliance.cli.dialling import dial
from appliance.cli.refusals import refusal
from appliance.cli.sign_in import SignIn
from appliance.errors import Invalid, Unavailable

PIECE_BYTES = 1 << 18
LARGEST_REFUSAL = 1 << 16
WOULD_BLOCK = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Cut(Unavailable):
    """The connection ended before the reply did."""


def own_headers(to: SignIn | None) -> dict[str, str]:
    if to and not (to.token.isascii() and to.token.isprintable()):
        raise Invalid("the token holds characters that no token has; copy it again")
    agent = {"User-Agent": f"appliance command line ({sys.platform})"}
    return agent | ({"Authorization": f"Bearer {to.token}"} if to and to.token else {})


class Reply:
    def __init__(self, connection: socket.socket, method: str, peer: str) -> None:
        self._connection = connection
        self._response = HTTPResponse(connection, method=method)
        self._peer = peer

    @property
    def status(self) -> int:
        return self._response.status

    def header(self, name: str) -> str:
        return self._response.getheader(name, "")

    @contextmanager
    def _or_cut(self, consequence: str) -> Iterator[None]:
        try:
            yield
        except (OSError, HTTPException, ValueError) as error:
            how = "went silent" if isinstance(error, TimeoutError) else "broke off"
            raise Cut(f"{self._peer} {how} {consequence}") from None

    def _send(self, pieces: Iterable[bytes], seconds: float | None) -> None:
        """Stops early if the server answers early, as it does to refuse."""
        connection = self._connection
        connection.setblocking(False)
        for piece in pieces:
            unsent = memoryview(piece)
            try:
                while unsent:
                    readable, writable, _ = select.select([connection], [connection], [], seconds)
                    if not (readable or writable):
                        return
                    with suppress(*WOULD_BLOCK):
                        if readable and self._response.fp.peek(1):
                            return
                    with suppress(*WOULD_BLOCK):
                        while unsent:
                            unsent = unsent[connection.send(unsent) :]
            except OSError:
                return

    def request(self, pieces: Iterable[bytes], seconds: float | None) -> None:
        self._send(pieces, seconds)
        with self._or_cut("before it answered, so the outcome is not known"):
            self._connection.settimeout(seconds)
            self._response.begin()

    def read(self, most: int = PIECE_BYTES) -> bytes:
        """What has come so far. Empty only at the true end."""
        with self._or_cut("before the end of its answer"):
            piece = self._response.read1(most)
            if not piece and self._response.length:
                raise ConnectionError
            return piece

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.read, b"")

    def start(self, most: int) -> bytes:
        content = bytearray()
        while len(content) < most and (piece := self.read(most - len(content))):
            content += piece
        return bytes(content)

    def json(self) -> Any:
        try:
            return json.loads(b"".join(self) or "null")
        except (ValueError, RecursionError):
            raise Unavailable(f"{self._peer} did not answer as an appliance does; check the address") from None

    def close(self) -> None:
        self._response.close()
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def exchange(
    connection: socket.socket,
    to: SignIn | None,
    method: str,
    path: str,
    body: Iterable[bytes] | None = None,
    headers: dict[str, str] | None = None,
    seconds: float | None = None,
) -> Reply:
    """Takes the connection over. A body with no Content-Length is sent in chunks."""
    reply = Reply(connection, method, to.origin if to else "the control daemon")
    try:
        fields = {"Host": to.origin.removeprefix("https://") if to else "api", **own_headers(to), **(headers or {})}
        if body is not None and "content-length" not in map(str.lower, fields):
            fields["Transfer-Encoding"] = "chunked"
            body = chain((b"%x\r\n%b\r\n" % (len(piece), piece) for piece in body if piece), [b"0\r\n\r\n"])
        lines = [f"{method} /v1/{path} HTTP/1.1", *(f"{name}: {value}" for name, value in fields.items()), "", ""]
        reply.request(chain(["\r\n".join(lines).encode()], body or ()), seconds)
        if reply.status >= 300:
            raise refusal(reply.status, reply.start(LARGEST_REFUSAL), to)
    except BaseException:
        reply.close()
        raise
    return reply


def ask(to: SignIn, method: str, path: str, body: Any = None, seconds: float | None = 60) -> Any:
    payload = b"" if body is None else json.dumps(body).encode()
    headers = {"Content-Type": "application/json", "Content-Length": str(len(payload))}
    with exchange(dial(to), to, method, path, [payload], headers, seconds) as reply:
        return reply.json()
