"""A WebSocket that sends and receives at once.

Left alone, websockets' sync client stops receiving while a send waits, which deadlocks with a command such as `cat`.
It also reads and writes one TLS session from two threads, which OpenSSL does not allow.
"""

import select
import socket
import ssl
import sys
import threading
from collections import deque
from contextlib import suppress
from typing import Any, cast

from websockets.client import ClientProtocol
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection
from websockets.uri import parse_uri

from appliance.cli.exchange import WOULD_BLOCK, own_headers
from appliance.cli.refusals import refusal
from appliance.cli.sign_in import SignIn
from appliance.errors import Unavailable
from appliance.text import inert
from appliance.wire.stream import LARGEST_FRAME

UPGRADE_SECONDS = 60
PING_SECONDS = 25
"""Keeps proxies from closing a quiet connection. No answer is awaited: a peer that is held up cannot give one."""
_RECORD_BYTES = 1 << 14


class _SharedSocket:
    """Never blocks while it holds the TLS session. `sendall` only queues, and `drain` does the waiting."""

    def __init__(self, connection: ssl.SSLSocket) -> None:
        connection.setblocking(False)
        self._connection = connection
        self._lock = threading.Lock()
        self._unsent: deque[memoryview] = deque()
        self.fileno = connection.fileno
        self.heard = 0

    def recv(self, most: int) -> bytes:
        """Whole records only: the rest of one would wait inside the session, where no select sees it."""
        records: list[bytes] = []
        while True:
            try:
                with self._lock:
                    while len(records) < most // _RECORD_BYTES and all(records[-1:]):
                        records.append(self._connection.recv(_RECORD_BYTES))
            except OSError as error:
                if not (records or isinstance(error, WOULD_BLOCK)):
                    raise
            if records:
                self.heard += sum(map(len, records))
                return b"".join(records)
            select.select([self._connection], [], [], 1)

    def sendall(self, data: bytes) -> None:
        self._unsent.append(memoryview(data))
        if sys.platform == "linux" and len(data) > _RECORD_BYTES:
            # Otherwise each record is a packet of its own, which costs both ends more than its encryption.
            self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, True)
            self._flush()
            self._connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_CORK, False)
        else:
            self._flush()

    def _flush(self) -> bool:
        with self._lock, suppress(*WOULD_BLOCK):
            while self._unsent:
                self._unsent[0] = self._unsent[0][self._connection.send(self._unsent[0]) :]
                if not self._unsent[0]:
                    self._unsent.popleft()
        return not self._unsent

    def drain(self) -> None:
        # A broken connection is reported by the next send or receive, as websockets' own error.
        with suppress(OSError, ValueError):
            while not self._flush():
                select.select([], [self._connection], [], 1)

    def settimeout(self, seconds: float | None) -> None:
        pass

    def shutdown(self, how: int) -> None:
        with self._lock:
            socket.socket.shutdown(self._connection, how)

    def close(self) -> None:
        with self._lock:
            self._connection.close()


class _Connection(ClientConnection):
    recv_bufsize = 1 << 18

    def send(self, *arguments: Any, **options: Any) -> None:
        super().send(*arguments, **options)
        cast(_SharedSocket, self.socket).drain()


def bytes_heard(connection: ClientConnection) -> int:
    """The front door's own keep-alives count, so this stands still only on a dead connection."""
    return cast(_SharedSocket, connection.socket).heard


def upgrade(connection: ssl.SSLSocket, to: SignIn, path: str) -> ClientConnection:
    uri = parse_uri(f"{to.origin.replace('https', 'wss', 1)}/v1/{path}")
    headers, protocol = own_headers(to), ClientProtocol(uri, max_size=2 * LARGEST_FRAME)
    shared = cast(socket.socket, _SharedSocket(connection))
    opened = _Connection(shared, protocol, ping_interval=PING_SECONDS, ping_timeout=None, close_timeout=1)
    try:
        opened.handshake(headers, timeout=UPGRADE_SECONDS)
    except (OSError, WebSocketException) as error:
        opened.close_socket()
        if isinstance(error, InvalidStatus):
            raise refusal(error.response.status_code, bytes(error.response.body), to) from None
        raise Unavailable(f"{to.origin} did not open a WebSocket ({inert(error)}); does a proxy block them?") from None
    opened.start_keepalive()
    return opened
