"""The two ways to a collector. `carry` returns only once the collector has every batch that it took."""

import os
import select
import socket
import ssl
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Protocol

from appliance.audit.collectors import Collector
from appliance.audit.formats import Sender, syslog_message
from appliance.certificates import load_into
from appliance.errors import Unavailable
from daemons.common.fetching import fetch

LARGEST_POST = 1_000_000
"""Within the limit that nginx has by default. A longer line goes alone."""
SESSION_SECONDS = 10
SETTLE_SECONDS = 1
SILENT_SECONDS = 20


class Route(NamedTuple):
    collector: Collector
    dial: Callable[[], socket.socket]
    secret: Callable[[], bytes | None]
    trusted: Path


class Carrier(Protocol):
    def carry(self, batches: Iterator[list[bytes]]) -> None: ...


def _bodies(lines: list[bytes]) -> Iterator[bytes]:
    body = bytearray()
    for line in lines:
        if body and len(body) + len(line) >= LARGEST_POST:
            yield bytes(body)
            body.clear()
        body += line + b"\n"
    yield bytes(body)


class Webhook:
    def __init__(self, route: Route) -> None:
        self._route = route

    def carry(self, batches: Iterator[list[bytes]]) -> None:
        to, headers = self._route.collector, {"Content-Type": "application/x-ndjson"}
        if secret := self._route.secret():
            if not (secret.isascii() and secret.decode().isprintable()):
                raise Unavailable("its secret is not one line of ASCII; store it with `appliance audit forward secret`")
            headers["Authorization"] = secret.decode()
        for body in _bodies(next(batches)):
            who = f"the webhook at {to.host}"
            status, _ = fetch(self._route.dial(), self._route.trusted, who, str(to), headers, body, 0)
            if not 200 <= status < 300:
                raise Unavailable(f"{who} answered {status}")


@lru_cache(16)
def _tls(trusted: Path, client_pem: bytes | None) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=trusted)
    if client_pem:
        try:
            load_into(context, client_pem)
        except ssl.SSLError:
            raise Unavailable("its secret is not a certificate with its unencrypted key, in PEM") from None
    return context


class Syslog:
    """RFC 5425 has no acknowledgements, so each session is short, and its orderly end stands for one.

    A collector that dies with data unread resets the connection, and one that hangs never closes it. It must also
    outlive the last message by a moment, in which it moves what it has read to its disk.
    """

    def __init__(self, route: Route, sender: Sender) -> None:
        self._route = route
        self._sender = sender

    def carry(self, batches: Iterator[list[bytes]]) -> None:
        host, context = self._route.collector.host, _tls(self._route.trusted, self._route.secret())
        try:
            with self._route.dial() as plain:
                plain.settimeout(SILENT_SECONDS)
                with context.wrap_socket(plain, server_hostname=host) as connection:
                    self._send(connection, batches)
                    _end_in_order(connection)
        except OSError as error:
            raise Unavailable(f"the syslog collector at {host} failed: {error}") from error

    def _send(self, connection: ssl.SSLSocket, batches: Iterator[list[bytes]]) -> None:
        deadline = time.monotonic() + SESSION_SECONDS
        for lines in batches:
            messages = (syslog_message(line, self._sender) for line in lines)
            connection.sendall(b"".join(b"%d %b" % (len(message), message) for message in messages))
            if time.monotonic() > deadline:
                return


def _end_in_order(connection: ssl.SSLSocket) -> None:
    connection.settimeout(SETTLE_SECONDS)
    with suppress(TimeoutError):
        connection.recv(1)
        raise ConnectionError("it hung up, or answered as no syslog collector does")
    connection.setblocking(False)
    while True:
        try:
            connection.unwrap()
            return
        except ssl.SSLWantReadError:
            break
        except ssl.SSLWantWriteError:
            if not select.select([], [connection], [], SILENT_SECONDS)[1]:
                raise TimeoutError("it has stopped reading") from None
    # Read beneath TLS, which would not tell a reset from a collector that closes with no alert of its own.
    with socket.socket(fileno=os.dup(connection.fileno())) as beneath:
        beneath.settimeout(SILENT_SECONDS)
        beneath.shutdown(socket.SHUT_WR)
        while beneath.recv(4096):
            pass
