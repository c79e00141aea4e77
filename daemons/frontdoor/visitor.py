"""A client's connection: reading its requests one at a time, and keeping what serves them."""

import logging
import math
from collections.abc import Callable, Coroutine, Hashable
from time import monotonic
from typing import TYPE_CHECKING, Any

from twisted.internet.defer import Deferred

from appliance.door.throttle import neighbourhood
from appliance.errors import ApplianceError
from daemons.frontdoor import replies
from daemons.frontdoor.admissions import Held
from daemons.frontdoor.exchange import Exchange
from daemons.frontdoor.messages import Request
from daemons.frontdoor.streams import READ_BYTES, Stream, nothing

if TYPE_CHECKING:
    from daemons.frontdoor.door import Door

log = logging.getLogger(__name__)

HEAD_SECONDS = 30
IDLE_SECONDS = 120
"""Between requests, and in the middle of a request's body."""
LINGER_SECONDS = 10
"""A client may read its answer only once it has sent its whole request."""
USUAL_HEAD = 1 << 16
LARGEST_HEAD = 1 << 20
"""A preview can fill a browser with cookies for the whole domain, and the console must still open."""
MOST_LARGE_HEADS = 16


class Visitor:
    def __init__(self, door: "Door", stream: Stream, peer: str, encrypted: bool, from_front_end: bool) -> None:
        self.door, self.stream, self.peer = door, stream, peer
        self.place = neighbourhood(peer)
        self.encrypted, self.from_front_end = encrypted, from_front_end
        self.request = Request()
        self.exchange: Exchange | None = None
        self.held: Held | None = None
        self.upstream: Stream | None = None
        self.destination: Hashable = None
        self.on_close: Callable[[], object] = nothing
        self.last_words: Callable[[str], object] | None = None
        self._gathering: Callable[[], object] = nothing
        self.deadline = monotonic() + HEAD_SECONDS
        self._early = b""
        self._closing = False
        stream.on_data, stream.on_end = self._take, self.close
        stream.resume()

    def _take(self, data: bytes) -> None:
        request = self.request
        if request.complete:
            self._early += data
            if len(self._early) > USUAL_HEAD:
                self.stream.pause()
            return
        headed = request.headed
        try:
            request.feed(data)
        except ValueError as error:
            self._closing = True
            self.refuse(400, f"the request cannot be read: {error}")
            return
        if request.framing > USUAL_HEAD and not self._may_be_large(request):
            self._closing = True
            self.refuse(431, "the request's headers are too long; clear this site's cookies")
        elif not headed and request.headed:
            self.door.headed(self)
            self.deadline = math.inf
            if not request.complete:
                self.stop_listening()
            self.door.route(self)
        elif self.exchange:
            self.exchange.send()
        else:
            self._gathering()

    def gather_body(self, then: Callable[[bytes], object]) -> None:
        """For a small one that the front door reads itself."""

        def look() -> None:
            body = b"".join(self.request.pieces)
            self.request.pieces = [body]
            if len(body) > USUAL_HEAD:
                self.refuse(413, f"the request is over the limit of {USUAL_HEAD} bytes")
            elif self.request.complete:
                self._gathering = nothing
                then(body)
            else:
                self.listen()

        self._gathering = look
        look()

    def _may_be_large(self, request: Request) -> bool:
        if request.headed:
            return request.framing <= USUAL_HEAD + READ_BYTES
        self.door.large_heads.add(self)
        return request.framing <= LARGEST_HEAD and len(self.door.large_heads) <= MOST_LARGE_HEADS

    def listen(self) -> None:
        self.deadline = math.inf if self.request.complete else monotonic() + IDLE_SECONDS
        self.stream.resume()

    def stop_listening(self) -> None:
        self.deadline = math.inf
        self.stream.pause()

    def meanwhile(self, work: Coroutine[Any, Any, None]) -> None:
        """Work on the current request that has to wait for another daemon."""

        async def guarded() -> None:
            try:
                await work
            except ApplianceError as error:
                self.refuse(error.status, str(error))
            except Exception:
                log.exception("unexpected failure; closing the connection")
                self.cut("")

        Deferred.fromCoroutine(guarded())

    def hold(self, held: Held | None) -> None:
        if held is not self.held:
            if self.held:
                self.held.release(self)
            self.held = held if self.stream.open else None
            if self.held:
                self.held.holders.add(self)

    def kept(self, destination: Hashable) -> Stream | None:
        return self.upstream if self.destination == destination and self.upstream and self.upstream.open else None

    def keep(self, destination: Hashable, upstream: Stream) -> bool:
        """Return whether there is still a request to use it for."""
        if self.upstream:
            self.upstream.close()
        self.destination, self.upstream = destination, upstream
        if not self.stream.open:
            upstream.close()
        return self.stream.open

    def closing_header(self) -> bytes:
        request = self.request
        self._closing |= not (request.complete and request.keep_alive and request.modern) or request.followed
        self._closing |= request.after_upgrade is not None
        return b"connection: close\r\n" if self._closing else b""

    def answer(self, status: int, headers: bytes, body: bytes = b"") -> None:
        if self.exchange and self.exchange.replying:
            self.cut("")
        elif self.stream.open:
            head = b"%s%s%scontent-length: %d\r\n\r\n" % (
                replies.status_line(status),
                headers,
                self.closing_header(),
                len(body),
            )
            self.stream.write(head, b"" if self.request.method == b"HEAD" else body)
            self.finished(reusable=self.exchange is None)

    def refuse(self, status: int, text: str, retry: bool = False) -> None:
        self.answer(status, *replies.refusal(text, self.request.named.get(b"accept", b""), retry))

    def finished(self, reusable: bool) -> None:
        """The whole reply is written, though perhaps not yet sent."""
        self.exchange, self._gathering = None, nothing
        if upstream := self.upstream:
            if reusable:
                upstream.on_data = lambda _: upstream.close()
                upstream.on_end, upstream.on_drained = upstream.close, nothing
                upstream.resume()
            else:
                upstream.close()
        if self._closing:
            self.hang_up()
            return
        self.deadline = math.inf if self.held else monotonic() + IDLE_SECONDS
        if self._early and not self.stream.wire.unsent:
            # Not at once, or each of a thousand pipelined requests would deepen the stack.
            self.door.reactor.callLater(0, self._next_request)
        else:
            self.stream.when_sent(self._next_request)

    def _next_request(self) -> None:
        if self.stream.open:
            self.request, early, self._early = Request(), self._early, b""
            self.deadline = monotonic() + IDLE_SECONDS
            self.stream.on_drained = nothing
            self.stream.resume()
            if early:
                self._take(early)

    def upgrade(self) -> bytes:
        """No more requests follow. Return what the client has sent since this one."""
        early, self._early, self.deadline = (self.request.after_upgrade or b"") + self._early, b"", math.inf
        return early

    def hang_up(self) -> None:
        """Close once the client has had all that was written."""

        def linger() -> None:
            # One that was admitted may read slowly, and after a close its next ping would cost it the rest.
            self.deadline = math.inf if self.held else monotonic() + LINGER_SECONDS
            self.stream.shut()

        self._closing, self.deadline = True, math.inf if self.held else monotonic() + IDLE_SECONDS
        self.stream.on_data = nothing
        self.stream.resume()
        self.stream.when_sent(linger)

    def cut(self, reason: str) -> None:
        if self.last_words and reason:
            self.last_words(reason)
        if self.last_words and reason and not self.stream.wire.unsent:
            self.stream.close()
        else:
            self.stream.abort()
        self.close()

    def close(self) -> None:
        self.stream.close()
        if self.upstream:
            self.upstream.close()
        self.hold(None)
        self.request.forget_parser()
        self.door.departed(self)
        self.exchange, closed, self.on_close = None, self.on_close, nothing
        closed()
