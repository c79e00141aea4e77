"""HTTP requests to the outside, over connections that are kept for the next one."""

import os
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from typing import IO, NamedTuple

import h11

from appliance.errors import Unavailable
from appliance.policy.hosts import Host, authority
from daemons.common.links import Reactor
from daemons.common.outbound import Outbound
from daemons.common.streams import BUFFERED_BYTES, SILENT_SECONDS, Headers, HttpStream, encoded, headers_of, read_up_to

IDLE_SECONDS = 30
QUICK_SECONDS = 60
REDIRECTS = (301, 302, 303, 307, 308)

Body = Sequence[bytes | IO[bytes]]


class Origin(NamedTuple):
    host: Host
    port: int
    secure: bool = True

    def __str__(self) -> str:
        return authority(self.host, None if self.port == (443 if self.secure else 80) else self.port)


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
        self.from_proxy = bool(stream.proxy_headers)
        """An error page may then be the upstream proxy's, and quote its credential."""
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

    async def discard(self) -> None:
        """Reading a small body to its end keeps the connection for the next request."""
        await read_up_to(BUFFERED_BYTES, self.body())

    async def read(self, limit: int) -> bytes:
        content = await read_up_to(limit, self.body())
        if content is None:
            raise Unavailable(f"{self.host} sent over {limit >> 20} MB, which is the limit")
        return content


class Connections:
    def __init__(self, clock: Reactor, outbound: Outbound, kept_per_host: int) -> None:
        self._kept_per_host = kept_per_host
        self._clock = clock
        self._outbound = outbound
        self._idle: dict[tuple[str, Origin], list[tuple[float, HttpStream]]] = {}

    def tidy(self) -> None:
        long_ago = self._clock.seconds() - IDLE_SECONDS
        for key, kept in list(self._idle.items()):
            while kept and kept[0][0] < long_ago:
                kept.pop(0)[1].close()
            if not kept:
                del self._idle[key]

    def _kept(self, org_id: str, origin: Origin) -> HttpStream | None:
        kept = self._idle.get((org_id, origin), [])
        while kept:
            if (stream := kept.pop()[1]).quiet:
                return stream
            stream.close()
        return None

    def _release(self, org_id: str, origin: Origin, stream: HttpStream) -> None:
        kept = self._idle.setdefault((org_id, origin), [])
        done = stream.http.our_state is h11.DONE and stream.http.their_state is h11.DONE
        if done and stream.quiet and not stream.http.trailing_data[0] and len(kept) < self._kept_per_host:
            stream.http.start_next_cycle()
            kept.append((self._clock.seconds(), stream))
        else:
            stream.abort()

    async def _open(self, org_id: str, origin: Origin) -> HttpStream:
        stream = HttpStream(self._clock, h11.CLIENT)
        if origin.secure:
            await self._outbound.secure(org_id, origin.host, origin.port, stream)
        else:
            stream.proxy_headers = await self._outbound.plain(org_id, origin.host, origin.port, stream)
        return stream

    @asynccontextmanager
    async def send(
        self,
        org_id: str,
        method: str,
        origin: Origin,
        target: str,
        headers: Headers,
        body: Body = (),
        repeatable: bool = False,
    ) -> AsyncIterator[Reply]:
        """A GET, or a `repeatable` request, is sent again if a kept connection turns out to be dead."""
        host = str(origin)
        sizes = [len(part) if isinstance(part, bytes) else part.seek(0, os.SEEK_END) for part in body]
        framing = {"host": host} | ({"content-length": str(sum(sizes))} if method not in ("GET", "HEAD") else {})
        stream = self._kept(org_id, origin)
        try:
            with _naming(host):
                head = h11.Request(method=method, target=target, headers=encoded({**headers, **framing}))
                response = None
                if stream:
                    with suppress(*[ConnectionError] * (repeatable or method == "GET")):
                        response = await _exchange(stream, head, body)
                if stream is None or response is None:
                    if stream:
                        stream.abort()
                    stream = await self._open(org_id, origin)
                    response = await _exchange(stream, head, body)
            yield Reply(host, stream, response)
        finally:
            if stream:
                self._release(org_id, origin, stream)


async def _exchange(stream: HttpStream, head: h11.Request, body: Body) -> h11.Response:
    stream.patience = QUICK_SECONDS if head.method == b"GET" else SILENT_SECONDS
    if stream.proxy_headers is not None:
        target = b"http://" + dict(head.headers)[b"host"] + head.target
        head = h11.Request(method=head.method, target=target, headers=[*head.headers, *stream.proxy_headers])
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
