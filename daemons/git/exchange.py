"""One request from a workspace, and its answer."""

from collections.abc import AsyncIterator, Callable
from typing import Any
from urllib.parse import urlsplit

import h11
import msgspec

from appliance.errors import ApplianceError, Invalid
from appliance.git.names import Repository, parse_git_host
from appliance.policy.git import Rights
from daemons.common.streams import Headers, HttpStream, encoded, headers_of, read_up_to


class Exchange:
    def __init__(self, stream: HttpStream, request: h11.Request, process: int | None) -> None:
        self._stream = stream
        self.process = process
        """Which one asks, if it used the socket. It tells calls apart, and is no identity."""
        self.about_to_push: Repository | None = None
        self.method = request.method.decode()
        self.headers = headers_of(request)
        self._target = request.target.decode("latin-1")
        self.host = self.path = self.query = ""
        self.relies_on: Callable[[Rights], object] = lambda _: None
        """The part of the policy that it was admitted by. It is cut if that changes."""
        self.explain: Callable[[ApplianceError], None] = self._explain_as_text
        """Puts an error where this kind of client shows it."""

    def read_target(self) -> None:
        """git takes the broker for a proxy and sends whole URLs; gh sends a path and a Host."""
        try:
            whole = f"http://{self.headers.get('host', '')}{self._target}" if self._target[0] == "/" else self._target
            url = urlsplit(whole)
        except ValueError:
            raise Invalid("that is not a URL") from None
        if url.scheme != "http":
            raise Invalid("the git broker is no general proxy; use plain `git` and `gh` with their usual addresses")
        self.host, self.path, self.query = parse_git_host(url.netloc), url.path, url.query

    @property
    def answering(self) -> bool:
        return self._stream.http.our_state is not h11.SEND_RESPONSE

    @property
    def answered(self) -> bool:
        return self._stream.http.our_state not in (h11.SEND_RESPONSE, h11.SEND_BODY)

    def body(self) -> AsyncIterator[bytes]:
        if self._stream.http.they_are_waiting_for_100_continue:
            self._stream.write(h11.InformationalResponse(status_code=100, headers=[]))
        return self._stream.body()

    async def read(self, limit: int) -> bytes:
        content = await read_up_to(limit, self.body())
        if content is None:
            raise Invalid(f"the request is over the limit of {limit >> 20} MB")
        return content

    def begin(self, status: int, headers: Headers) -> None:
        self._stream.write(h11.Response(status_code=status, headers=encoded({"cache-control": "no-cache", **headers})))

    def write(self, data: bytes) -> None:
        if self.method != "HEAD":
            self._stream.write(h11.Data(data))

    def end(self) -> None:
        self._stream.write(h11.EndOfMessage())

    def respond(self, status: int, headers: Headers, content: bytes) -> None:
        empty = status in (204, 304)
        self.begin(status, headers if empty else {**headers, "content-length": str(len(content))})
        self.write(b"" if empty else content)
        self.end()

    def respond_json(self, status: int, value: Any, kind: str = "application/json") -> None:
        self.respond(status, {"content-type": kind}, msgspec.json.encode(value))

    async def relay(self, status: int, headers: Headers, body: AsyncIterator[bytes]) -> None:
        self.begin(status, headers)
        async for piece in body:
            await self._stream.send(h11.Data(piece))
        self.end()

    def _explain_as_text(self, error: ApplianceError) -> None:
        self.respond(error.status, {"content-type": "text/plain; charset=utf-8"}, f"appliance: {error}\n".encode())
