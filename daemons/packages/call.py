"""One request from a workspace, and its answer."""

import re
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from http.client import responses

import h11
import msgspec

from appliance.errors import Invalid
from appliance.packages.headers import ANSWERED
from appliance.packages.locations import Location, checked_path
from appliance.policy.hosts import parse_authority
from appliance.policy.packages import Refused, write_refusal
from daemons.common.connections import Origin, Reply
from daemons.common.streams import Headers, HttpStream, encoded, headers_of, only
from daemons.packages.guest import Guest

_KEPT_WITH_AN_ERROR = ("retry-after", "content-range")


class Call:
    location: Location
    """It has no query: whoever passes one on chooses what of `query` it keeps."""

    def __init__(self, guest: Guest, origin: Origin, stream: HttpStream, request: h11.Request) -> None:
        self.guest = guest
        self.origin = origin
        self.registries = guest.proxy.hosts.registries(origin.host)
        self.method = request.method.decode()[:16]
        self.headers = headers_of(request)
        self.conditions: list[Callable[[], object]] = []
        self._path, _, self.query = request.target.decode("latin-1").partition("?")
        self._stream = stream

    def require(self, condition: Callable[[], object]) -> None:
        """It raises to refuse: now, and whenever the policy changes while this is under way."""
        condition()
        self.conditions.append(condition)

    def locate(self) -> None:
        """Many sites share a CDN's addresses, so the Host must be the name that was judged."""
        host, port, secure = self.origin
        named = None
        with suppress(Invalid):
            named = parse_authority(self.headers.get("host", ""))
        if named not in ((host, port), (host, None)):
            raise Refused(f"the connection is to {host}, but its request names another host", "Host header")
        try:
            self.location = Location(secure, host, port, checked_path(self._path))
        except Invalid as error:
            raise Refused(str(error), "path") from None

    @property
    def has_body(self) -> bool:
        return "transfer-encoding" in self.headers or bool(self.headers.get("content-length", "").strip("0"))

    @property
    def publishes(self) -> bool:
        return self.guest.terms.publishes_to(self.registries)

    def require_publishing(self) -> None:
        if not self.publishes:
            raise write_refusal(self.origin.host, self.registries, self.guest.terms)

    @property
    def answering(self) -> bool:
        return self._stream.http.our_state is not h11.SEND_RESPONSE

    def body(self) -> AsyncIterator[bytes]:
        if self._stream.http.they_are_waiting_for_100_continue:
            self._stream.write(h11.InformationalResponse(status_code=100, headers=[]))
        return self._stream.body()

    def begin(self, status: int, headers: Headers, phrase: str = "") -> None:
        reason = re.sub(r"[^ -~]", "?", phrase[:500]) or responses.get(status, "")
        self._stream.write(h11.Response(status_code=status, headers=encoded(headers), reason=reason))

    async def write(self, piece: bytes) -> None:
        if piece and self.method != "HEAD":
            await self._stream.send(h11.Data(piece))

    def end(self) -> None:
        self._stream.write(h11.EndOfMessage())

    async def answer(self, status: int, headers: Headers, body: AsyncIterator[bytes]) -> None:
        self.begin(status, headers)
        async for piece in body:
            await self.write(piece)
        self.end()

    def explain(self, status: int, reason: str, headers: Headers | None = None) -> None:
        """pip, twine and apt show the status line. npm, yarn and pnpm show the body's `error`."""
        said = f"appliance: {reason}"
        content = msgspec.json.encode({"error": said}) + b"\n"
        own = {"content-type": "application/json", "content-length": str(len(content)), "cache-control": "no-store"}
        self.begin(status, {**(headers or {}), **own}, f"{responses.get(status, 'Error')}: {said}")
        if self.method != "HEAD":
            self._stream.write(h11.Data(content))
        self.end()

    async def pass_on(self, reply: Reply, source: Location) -> None:
        """The body of an error or a redirect is left out: it may quote the request, and so a login."""
        if reply.status < 300 or reply.status == 304:
            await self.answer(reply.status, only(reply.headers, *ANSWERED), reply.body())
            return
        headers, reason = only(reply.headers, *_KEPT_WITH_AN_ERROR), f"{source.host} answered {reply.status}"
        if reply.status < 400 and (target := source.follow(reply.headers.get("location", ""))):
            headers["location"] = str(target)
        if reply.status in (401, 403):
            mend = f"appliance packages login {source.host}"
            reason += f". A workspace's own login is left out; an admin stores one with `{mend}`"
        await reply.discard()
        # On a 401, pip would ask for a password that could go nowhere.
        self.explain(403 if reply.status in (401, 407) else reply.status, reason, headers)
