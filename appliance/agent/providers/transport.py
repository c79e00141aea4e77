"""HTTP requests whose answers stream in.

http.client runs in a thread for each, since importing an asyncio client would be a third of a short run's time.
"""

import asyncio
import selectors
import socket
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from http.client import HTTPConnection, HTTPException, HTTPMessage, HTTPResponse
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit

from appliance.agent.providers.endpoints import reach_of
from appliance.errors import ApplianceError

LONGEST_ANSWER = 32 << 20
CONNECT_SECONDS = 10
_IDLE_SECONDS = 50

Dial = Callable[[SplitResult], socket.socket]


class Broken(Exception):
    """The connection could not be made, or was lost."""


class Untrusted(Broken):
    """The server's certificate was refused, which trying again will not change."""


class Answer(NamedTuple):
    status: int
    headers: HTTPMessage
    chunks: AsyncIterator[bytes]

    async def read(self) -> bytes:
        return b"".join([chunk async for chunk in self.chunks])


def over_the_network(url: SplitResult, ca: str = "") -> socket.socket:
    """HTTPS goes through the user's proxy, and trusts the system's CAs unless it is given one."""
    host, secure = url.hostname or "", url.scheme == "https"
    port = url.port or (443 if secure else 80)
    if secure:
        from appliance.cli.dialling import reach, trusting
    direct = not secure or reach_of(url.geturl()) == "loopback"
    connection = socket.create_connection((host, port), CONNECT_SECONDS) if direct else reach(host, port)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return trusting(ca).wrap_socket(connection, server_hostname=host) if secure else connection


class Transport:
    def __init__(self, dial: Dial = over_the_network) -> None:
        self._dial = dial
        self._idle: dict[tuple[str, str], tuple[socket.socket, float]] = {}

    @asynccontextmanager
    async def exchange(
        self, method: str, url: str, headers: Mapping[str, str], body: bytes | None, silent_seconds: float
    ) -> AsyncIterator[Answer]:
        """Raises Broken, or TimeoutError if the server is silent. A redirect is never followed."""
        loop, parts = asyncio.get_running_loop(), urlsplit(url)
        arrived: asyncio.Queue[HTTPResponse | bytes | Exception] = asyncio.Queue()
        in_use: list[socket.socket] = []
        abandoned = threading.Event()

        def tell(news: HTTPResponse | bytes | Exception) -> None:
            with suppress(RuntimeError):  # The loop has ended.
                loop.call_soon_threadsafe(arrived.put_nowait, news)

        def work() -> None:
            client = HTTPConnection("")
            try:
                client.sock = self._reused(parts) or self._dial(parts)
                in_use.append(client.sock)
                if abandoned.is_set():
                    return
                client.sock.settimeout(None)
                client.request(method, parts.path, body, {"host": parts.netloc, **headers})
                with client.getresponse() as response:
                    tell(response)
                    size = 0
                    while chunk := response.read1(1 << 16):
                        if (size := size + len(chunk)) > LONGEST_ANSWER:
                            raise ValueError("its answer is over the limit of 32 MB")
                        tell(chunk)
                in_use.clear()
                if client.sock and not abandoned.is_set():
                    client.sock = self._keep(parts, client.sock)
                tell(b"")
            except ssl.SSLCertVerificationError as error:
                said = str(getattr(error, "verify_message", error)).rstrip(".")
                tell(Untrusted(f"its certificate was refused ({said}); a private CA must be among the system's own"))
            except (OSError, HTTPException, ApplianceError) as error:
                tell(Broken(str(error) or type(error).__name__))
            except Exception as error:
                tell(error)
            finally:
                client.close()

        async def next_news() -> HTTPResponse | bytes:
            async with asyncio.timeout(silent_seconds):
                news = await arrived.get()
            if isinstance(news, Exception):
                raise news
            return news

        async def chunks() -> AsyncIterator[bytes]:
            while isinstance(chunk := await next_news(), bytes) and chunk:
                yield chunk

        threading.Thread(target=work, daemon=True).start()
        try:
            head = await next_news()
            assert isinstance(head, HTTPResponse)
            yield Answer(head.status, head.headers, chunks())
        finally:
            abandoned.set()
            with suppress(OSError, IndexError):
                # This wakes the thread. An SSLSocket's own method would take its TLS state away under it.
                socket.socket.shutdown(in_use[0], socket.SHUT_RDWR)

    def _keep(self, url: SplitResult, connection: socket.socket) -> socket.socket | None:
        """Returns it if one is kept already."""
        kept, _ = self._idle.setdefault((url.scheme, url.netloc), (connection, time.monotonic()))
        return None if kept is connection else connection

    def _reused(self, url: SplitResult) -> socket.socket | None:
        connection, since = self._idle.pop((url.scheme, url.netloc), (None, 0))
        if connection:
            with selectors.DefaultSelector() as closing:
                closing.register(connection, selectors.EVENT_READ)
                if time.monotonic() - since < _IDLE_SECONDS and not closing.select(0):
                    return connection
            connection.close()
        return None

    def close(self) -> None:
        while self._idle:
            self._idle.popitem()[1][0].close()


async def event_data(chunks: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """The data of each server-sent event that is whole."""
    unended, data = bytearray(), list[bytes]()
    async for chunk in chunks:
        unended += chunk
        if b"\n" not in chunk:
            continue
        *lines, unended = unended.split(b"\n")
        for line in (bytes(line.removesuffix(b"\r")) for line in lines):
            if line.startswith(b"data:"):
                data.append(line[5:].removeprefix(b" "))
            elif data and not line:
                yield b"\n".join(data)
                data = []
