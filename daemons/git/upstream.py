"""HTTPS requests to git hosts, over connections that are kept for the next one."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import IO
from urllib.parse import urljoin, urlsplit

import h11

from appliance.errors import Invalid, Unavailable
from appliance.git.names import dialled, parse_git_host
from daemons.common.links import Reactor
from daemons.common.outbound import Outbound
from daemons.git.exchange import Headers, encoded, headers_of, only
from daemons.git.streams import BUFFERED_BYTES, SILENT_SECONDS, HttpStream, read_up_to

IDLE_SECONDS = 30
KEPT_PER_HOST = 8
QUICK_SECONDS = 60
MOST_REDIRECTS = 3

Body = Sequence[bytes | IO[bytes]]


@contextmanager
def _naming(host: str) -> Iterator[None]:
    try:
        yield
    except (OSError, h11.LocalProtocolError) as error:
        why = error if isinstance(error, OSError) else "it gave an address or a header that is not valid"
        raise Unavailable(f"{host} failed: {why}") from error


class Reply:
    def __init__(self, host: str, stream: HttpStream, response: h11.Response) -> None:
        self.host = host
        self.status = response.status_code
        self.headers = headers_of(response)
        self.secrets: list[bytes] = []
        """What the request was authorised by."""
        self._stream = stream

    def without_secrets(self, text: bytes) -> bytes:
        for secret in self.secrets:
            text = text.replace(secret, b"[token]")
        return text

    @property
    def content_type(self) -> str:
        return self.headers.get("content-type", "").partition(";")[0].strip().lower()

    async def body(self) -> AsyncIterator[bytes]:
        with _naming(self.host):
            async for piece in self._stream.body():
                yield piece

    async def read(self, limit: int) -> bytes:
        content = await read_up_to(limit, self.body())
        if content is None:
            raise Unavailable(f"{self.host} sent over {limit >> 20} MB, which is the limit")
        return content


class Upstream:
    def __init__(self, clock: Reactor, outbound: Outbound) -> None:
        self._clock = clock
        self._outbound = outbound
        self._idle: dict[tuple[str, str], list[tuple[float, HttpStream]]] = {}

    def tidy(self) -> None:
        long_ago = self._clock.seconds() - IDLE_SECONDS
        for key, kept in list(self._idle.items()):
            while kept and kept[0][0] < long_ago:
                kept.pop(0)[1].close()
            if not kept:
                del self._idle[key]

    def _kept(self, org_id: str, host: str) -> HttpStream | None:
        kept = self._idle.get((org_id, host), [])
        while kept:
            if (stream := kept.pop()[1]).quiet:
                return stream
            stream.close()
        return None

    def _release(self, org_id: str, host: str, stream: HttpStream) -> None:
        kept = self._idle.setdefault((org_id, host), [])
        done = stream.http.our_state is h11.DONE and stream.http.their_state is h11.DONE
        if done and stream.quiet and not stream.http.trailing_data[0] and len(kept) < KEPT_PER_HOST:
            stream.http.start_next_cycle()
            kept.append((self._clock.seconds(), stream))
        else:
            stream.abort()

    @asynccontextmanager
    async def request(
        self, org_id: str, method: str, url: str, headers: Headers, body: Body = (), repeatable: bool = False
    ) -> AsyncIterator[Reply]:
        """A GET, or a `repeatable` request, is sent again if a kept connection turns out to be dead."""
        host, target = _split(url)
        sizes = [len(part) if isinstance(part, bytes) else os.fstat(part.fileno()).st_size for part in body]
        framing = {"host": host} | ({"content-length": str(sum(sizes))} if method not in ("GET", "HEAD") else {})
        stream = self._kept(org_id, host)
        try:
            with _naming(host):
                head = h11.Request(
                    method=method, target=target, headers=encoded({"user-agent": "git/appliance", **headers, **framing})
                )
                response = None
                if stream:
                    with suppress(*[ConnectionError] * (repeatable or method == "GET")):
                        response = await _exchange(stream, head, body)
                if stream is None or response is None:
                    if stream:
                        stream.abort()
                    stream = await self._outbound.secure(org_id, *dialled(host), HttpStream(self._clock, h11.CLIENT))
                    response = await _exchange(stream, head, body)
            yield Reply(host, stream, response)
        finally:
            if stream:
                self._release(org_id, host, stream)

    @asynccontextmanager
    async def download(self, org_id: str, url: str, headers: Headers) -> AsyncIterator[Reply]:
        """A GET that follows upstream's redirects. Another host is told nothing but what is wanted."""
        for _ in range(MOST_REDIRECTS + 1):
            async with self.request(org_id, "GET", url, headers) as reply:
                if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                    yield reply
                    return
            url = urljoin(url, reply.headers["location"])
            headers = headers if _split(url)[0] == reply.host else only(headers, "accept", "range")
        raise Unavailable(f"{reply.host} redirected more than {MOST_REDIRECTS} times")


def _split(url: str) -> tuple[str, str]:
    """An address from upstream may be a secret, so no message quotes it."""
    with suppress(ValueError, Invalid):
        parts = urlsplit(url)
        if parts.scheme == "https" and url.isascii():
            return parse_git_host(parts.netloc), (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    raise Unavailable("upstream gave an address that is not an https:// one")


async def _exchange(stream: HttpStream, head: h11.Request, body: Body) -> h11.Response:
    stream.patience = QUICK_SECONDS if head.method == b"GET" else SILENT_SECONDS
    # A host that refuses a large body says why and hangs up, and that answer is still to be read.
    with suppress(ConnectionError):
        await stream.send(head)
        for part in body:
            if not isinstance(part, bytes):
                part.seek(0)
            for piece in [part] if isinstance(part, bytes) else iter(partial(part.read, BUFFERED_BYTES), b""):
                await stream.send(h11.Data(piece))
        stream.write(h11.EndOfMessage())
    while not isinstance(event := await stream.receive(), h11.Response):
        if not isinstance(event, h11.InformationalResponse):
            raise ConnectionError("it hung up without answering")
    stream.patience = SILENT_SECONDS
    return event
