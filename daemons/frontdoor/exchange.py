"""Carrying one request to control or to a workspace, and its reply back."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from appliance.door.heads import Headers
from appliance.wire.door import HANDOVER_HEADER
from daemons.frontdoor.messages import CHUNKED, Reply, Request
from daemons.frontdoor.replies import status_line
from daemons.frontdoor.streams import READ_BYTES, Stream, join

if TYPE_CHECKING:
    from daemons.frontdoor.visitor import Visitor

MOST_FRAMING = READ_BYTES + (1 << 16)
_HANDOVER = HANDOVER_HEADER.encode()
_REPEATABLE = (b"GET", b"HEAD", b"OPTIONS")


class Exchange:
    def __init__(
        self,
        visitor: "Visitor",
        upstream: Stream,
        headers: bytes,
        tame: Callable[[Headers], bytes],
        again: Callable[[], object] | None,
        handed_over: Callable[[bytes], object] | None = None,
    ) -> None:
        """`again` starts afresh, for a kept connection that turns out to have been closed."""
        self._visitor, self._client, self._upstream = visitor, visitor.stream, upstream
        self._request: Request = visitor.request
        self._tame, self._handed_over = tame, handed_over
        self._reply = Reply(self._request.method == b"HEAD")
        self._chunked = self.replying = False
        request = self._request
        self._again = again if request.method in _REPEATABLE and request.complete and not request.pieces else None
        visitor.exchange = self
        upstream.on_data, upstream.on_end, upstream.on_drained = self._from_upstream, self._ended, visitor.listen
        self._client.on_drained = upstream.resume
        upstream.resume()
        self.send(b"%s %s HTTP/1.1\r\n%s%s\r\n" % (request.method, request.target, headers, CHUNKED * request.chunked))
        if b"expect" in request.named and not request.complete:
            self._client.write(b"HTTP/1.1 100 Continue\r\n\r\n")

    def send(self, head: bytes = b"") -> None:
        """Pass on what has come of the request's body."""
        if self._upstream.write(head, *self._request.take_body(self._request.chunked)) or self._request.complete:
            self._visitor.listen()
        else:
            self._visitor.stop_listening()

    def _from_upstream(self, data: bytes) -> None:
        reply, self._again = self._reply, None
        try:
            reply.feed(data)
            if reply.framing > MOST_FRAMING:
                raise ValueError("its headers are too long")
        except ValueError as error:
            self._fail(f"the server's reply cannot be read: {error}")
            return
        if not reply.headed:
            return
        if self.replying:
            self._carry(b"")
        elif reply.status == 101:
            self._become_tunnel()
        elif self._handed_over and _HANDOVER in reply.named:
            self._visitor.exchange = None
            self._upstream.close()
            self._handed_over(reply.named[_HANDOVER])
        else:
            self.replying = True
            self._chunked = reply.remaining is None and self._request.modern
            framing = CHUNKED * self._chunked + self._visitor.closing_header()
            self._carry(b"%s%s%s\r\n" % (status_line(reply.status), self._tame(reply.headers), framing))

    def _carry(self, head: bytes) -> None:
        reply = self._reply
        sent = self._client.write(head, *reply.take_body(self._chunked))
        if reply.complete:
            reusable = reply.keep_alive and not reply.followed and self._request.complete
            self._visitor.finished(reusable and not self._upstream.wire.unsent)
        elif not sent:
            self._upstream.pause()

    def _ended(self) -> None:
        reply = self._reply
        if self._again:
            self._visitor.exchange = None
            self._upstream.close()
            self._again()
        elif (
            self.replying
            and reply.remaining is None
            and b"transfer-encoding" not in reply.named
            and not self._upstream.broken
        ):
            reply.complete, reply.keep_alive = True, False
            self._carry(b"")
        else:
            self._fail("the server hung up before it had answered")

    def _fail(self, why: str) -> None:
        self._reply.forget_parser()
        self._upstream.close()
        if self.replying:
            self._visitor.cut(why)
        else:
            self._visitor.refuse(502, why)

    def _become_tunnel(self) -> None:
        reply, client, upstream, visitor = self._reply, self._client, self._upstream, self._visitor
        if not self._request.websocket or reply.after_upgrade is None:
            self._fail("the server switched protocols unasked")
            return
        self.replying = True
        upgraded = b"connection: Upgrade\r\nupgrade: websocket\r\n\r\n"
        client.write(status_line(101), self._tame(reply.headers), upgraded, reply.after_upgrade)
        upstream.write(visitor.upgrade())
        join(client, upstream)
        join(upstream, client)
        upstream.on_end = visitor.hang_up
