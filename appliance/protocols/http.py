"""What the proxy reads from HTTP/1 requests, and what it changes in those that it forwards."""

import re
from collections.abc import Iterable
from http.client import responses
from typing import NamedTuple

from appliance.errors import Invalid
from appliance.policy.hosts import Host, authority, parse_authority

LARGEST_HEAD = 1 << 16
MOST_HEAD_LINES = 256
HEAD_TOO_LARGE = f"the request's headers are over the limit of {LARGEST_HEAD} bytes or {MOST_HEAD_LINES} lines"
ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
END_OF_HEAD = re.compile(rb"\n\r?\n")

Headers = list[tuple[bytes, bytes]]

_CONNECT = re.compile(rb"CONNECT ([!-~]+) HTTP/1\.[01]\r?\n")
_ABSOLUTE = re.compile(rb"(?i:http)://([^/?#]*)(.*)")
_HOP_BY_HOP = {
    b"connection",
    b"keep-alive",
    b"proxy-authorization",
    b"proxy-authenticate",
    b"proxy-connection",
    b"te",
    b"upgrade",
}
_FRAMING = {b"content-length", b"transfer-encoding", b"host"}


class Target(NamedTuple):
    host: Host
    port: int
    path: bytes
    authority: bytes
    """What the Host header will say: the judged name, whatever the client wrote there."""


def _parse_authority(written: bytes) -> tuple[Host, int | None]:
    try:
        return parse_authority(written.decode("ascii"))
    except (Invalid, UnicodeDecodeError):
        # It is not quoted: a client may have put a login there, and the reason goes into the record.
        raise Invalid("the request's host is not a valid ASCII name or address, with no login before it") from None


def parse_connect(head: bytes | bytearray) -> tuple[Host, int]:
    line = _CONNECT.match(head)
    if not line:
        raise Invalid("a CONNECT request reads: CONNECT host:port HTTP/1.1")
    host, port = _parse_authority(line[1])
    if port is None:
        raise Invalid(f"CONNECT needs a port, as in {authority(host, 443)}")
    return host, port


def parse_target(target: bytes, headers: Iterable[tuple[bytes, bytes]], dialled_port: int | None) -> Target:
    """Where a request is going. `dialled_port` is known when the client does not know that we are a proxy."""
    if absolute := _ABSOLUTE.fullmatch(target):
        written, path = absolute[1], absolute[2] if absolute[2].startswith(b"/") else b"/" + absolute[2]
    elif target.startswith(b"/") or target == b"*":
        written, path = next((value for name, value in headers if name.lower() == b"host"), b""), target
    else:
        raise Invalid("the proxy forwards http:// addresses; for anything else, HTTPS included, send CONNECT")
    if not written:
        raise Invalid("the request names no host")
    host, written_port = _parse_authority(written)
    port = dialled_port or written_port or 80
    return Target(host, port, path, authority(host, None if port == 80 else port).encode())


class HeadLines:
    """Counts a head's lines as they arrive. Parsing thousands would hold up every other workspace."""

    def __init__(self) -> None:
        self._lines = 0
        self._tail: bytes | None = b""

    def too_many(self, data: bytes) -> bool:
        if self._tail is not None:
            joined = self._tail + data
            end = END_OF_HEAD.search(joined)
            self._lines += joined.count(b"\n", len(self._tail), end.end() if end else None)
            self._tail = None if end else joined[-2:]
        return self._lines > MOST_HEAD_LINES


def _tokens(headers: Headers, name: bytes) -> set[bytes]:
    return {token.strip() for key, value in headers if key.lower() == name for token in value.lower().split(b",")}


def wants_websocket(headers: Headers) -> bool:
    """No other upgrade is passed on: after h2c, requests to any host could follow unjudged."""
    return b"upgrade" in _tokens(headers, b"connection") and _tokens(headers, b"upgrade") == {b"websocket"}


def end_to_end(headers: Headers) -> Headers:
    """Drop what was meant for one hop. A message with two lengths could be read two ways, so it is refused."""
    names = {name.lower() for name, _ in headers}
    if b"transfer-encoding" in names and b"content-length" in names:
        raise Invalid("the message has both Content-Length and Transfer-Encoding")
    dropped = _HOP_BY_HOP | (_tokens(headers, b"connection") - _FRAMING)
    kept = [(name, value) for name, value in headers if name.lower() not in dropped]
    if wants_websocket(headers):
        kept += [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    return kept


def forwarded_headers(headers: Headers, target: Target) -> Headers:
    return [(b"Host", target.authority), *(header for header in end_to_end(headers) if header[0].lower() != b"host")]


def text_reply(status: int, text: str, headers: Iterable[tuple[bytes, bytes]] = ()) -> bytes:
    """A refusal's reason is in the status line too, which is all that pip and apt show."""
    body = f"{text}\n".encode()
    phrase = responses.get(status, "Error")
    if status != 200:
        phrase += ": " + re.sub(r"[^ -~]", "?", text[:500])
    head = (
        f"HTTP/1.1 {status} {phrase}\r\nServer: appliance\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"X-Content-Type-Options: nosniff\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    )
    return head.encode() + b"".join(b"%s: %s\r\n" % header for header in headers) + b"\r\n" + body
