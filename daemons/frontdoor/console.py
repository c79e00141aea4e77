"""The console's origin. control authenticates these requests itself, and hands its WebSockets back."""

import socket
from base64 import b64decode
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import msgspec
from twisted.internet.task import deferLater

from appliance import paths
from appliance.door import heads
from appliance.wire.calls import RESTART_SECONDS
from appliance.wire.door import Admission
from daemons.common.links import RECONNECT_SECONDS
from daemons.frontdoor.asking import not_answering
from daemons.frontdoor.attach import Tunnel
from daemons.frontdoor.commands import Commands
from daemons.frontdoor.computers import Link
from daemons.frontdoor.exchange import Exchange
from daemons.frontdoor.streams import Stream
from daemons.frontdoor.visitor import Visitor
from daemons.frontdoor.websocket import WebSocket, check_handshake

if TYPE_CHECKING:
    from daemons.frontdoor.door import Door

_CONTROL = "control"


class Console:
    def __init__(self, door: "Door") -> None:
        self._door = door
        self._by_purpose: dict[str, Callable[[WebSocket], object]] = {
            "stream": Commands(door).serve,
            "attach": Tunnel,
            "computer": Link,
        }

    def serve(self, authority: bytes, visitor: Visitor) -> None:
        visitor.hold(None)
        if upstream := visitor.kept(_CONTROL):
            self._forward(authority, visitor, upstream, partial(self.serve, authority, visitor))
        else:
            visitor.meanwhile(self._connect(authority, visitor))

    async def _connect(self, authority: bytes, visitor: Visitor) -> None:
        reactor = self._door.reactor
        deadline = reactor.seconds() + RESTART_SECONDS
        while True:
            connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
            if not connection.connect_ex(str(paths.WEB_SOCKET)):
                break
            connection.close()
            if reactor.seconds() > deadline:
                raise not_answering(_CONTROL)
            await deferLater(reactor, RECONNECT_SECONDS)
        upstream = Stream(self._door.poller, connection)
        if visitor.keep(_CONTROL, upstream):
            self._forward(authority, visitor, upstream, None)

    def _forward(
        self, authority: bytes, visitor: Visitor, upstream: Stream, again: Callable[[], object] | None
    ) -> None:
        request = visitor.request
        headers = heads.to_console(
            request.headers, request.named, authority, self._door.client_of(visitor), request.websocket
        )
        Exchange(
            visitor,
            upstream,
            headers,
            heads.from_console,
            again,
            lambda said: visitor.meanwhile(self._take_over(visitor, said)),
        )

    async def _take_over(self, visitor: Visitor, handover: bytes) -> None:
        check_handshake(visitor.request)
        held = await self._door.admissions.hold(msgspec.msgpack.decode(b64decode(handover), type=Admission))
        if visitor.stream.open:
            websocket = WebSocket(visitor, held)
            self._by_purpose[held.admission.ticket.purpose](websocket)
            websocket.begin()
