"""The listeners, and sending each request to the console or to a workspace's origin."""

import os
import re
import socket
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from time import monotonic
from typing import Any

from appliance import paths
from appliance.config import HostConfig
from appliance.door.forwarded import FrontEnd, plain_address
from appliance.door.origins import parse_label
from appliance.door.throttle import neighbourhood
from appliance.wire import door
from appliance.wire.codec import closing_all
from daemons.common.gateways import Reader
from daemons.common.links import Reactor
from daemons.common.sockets import Poller
from daemons.common.wires import TlsWire
from daemons.frontdoor import replies
from daemons.frontdoor.admissions import Admissions
from daemons.frontdoor.asking import ask
from daemons.frontdoor.certificates import Certificates
from daemons.frontdoor.console import Console
from daemons.frontdoor.sites import Sites
from daemons.frontdoor.streams import READ_BYTES, Stream
from daemons.frontdoor.visitor import Visitor

ACCEPTS_PER_TURN = 16
MOST_SILENT_PER_ADDRESS = 256
"""Connections that have not yet sent a request."""
_AUTHORITY = re.compile(rb"([a-z0-9.-]{1,253}|\[[0-9a-f:.]{2,45}\])(:[0-9]{1,5})?")
_CHALLENGE = re.compile(rb"/\.well-known/acme-challenge/([A-Za-z0-9_-]{1,200})")
_KEEP_ALIVE = ((socket.TCP_NODELAY, 1), (socket.TCP_KEEPIDLE, 60), (socket.TCP_KEEPINTVL, 15), (socket.TCP_KEEPCNT, 8))

Serve = Callable[[Visitor], None]


class Door:
    def __init__(self, reactor: Reactor, config: HostConfig, capacity: int) -> None:
        self.reactor, self.config = reactor, config
        self.poller = Poller(reactor, lambda: True, lambda endpoint: endpoint.on_broken and endpoint.on_broken())
        self.admissions = Admissions(partial(ask, reactor, door.CONTROL))
        self.certificates = Certificates()
        self.front_end = FrontEnd(config.door.front_end)
        self.console, self.sites = Console(self), Sites(self)
        self.large_heads: set[Visitor] = set()
        self._capacity = capacity
        self._visitors: set[Visitor] = set()
        self._by_address: dict[str, dict[Visitor, None]] = {}
        self._silent: set[Visitor] = set()
        self._silent_by_address: Counter[str] = Counter()
        self._listeners: list[tuple[Any, socket.socket]] = []
        self._server_for = lru_cache(4096)(self._find_server)

    @property
    def listening(self) -> bool:
        return bool(self._listeners and self.certificates.first)

    def hand_over(self, _owner: str, listeners: list[tuple[str, socket.socket]]) -> None:
        for reader, replaced in self._listeners:
            self.reactor.removeReader(reader)
            reader.doRead()
            replaced.close()
        self._listeners = []
        for name, listener in listeners:
            listener.setblocking(False)
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option, value in _KEEP_ALIVE:
                listener.setsockopt(socket.IPPROTO_TCP, option, value)
            self._listeners.append(
                (Reader(listener.fileno(), partial(self._accept, listener, name == "https")), listener)
            )
        self.open_up()

    def open_up(self) -> None:
        """Until there is a certificate, connections wait in the kernel's queue."""
        for reader, _ in self._listeners if self.listening else ():
            self.reactor.addReader(reader)

    def _accept(self, listener: socket.socket, encrypted: bool) -> None:
        for _ in range(ACCEPTS_PER_TURN):
            try:
                connection, (peer, *_) = listener.accept()
            except OSError:
                return
            peer, context = plain_address(peer), self.certificates.first
            trusted, place = self.front_end.includes(peer), neighbourhood(peer)
            crowding = self._silent_by_address[place] >= MOST_SILENT_PER_ADDRESS and not trusted
            if context is None or crowding:
                connection.close()
                continue
            self._make_room()
            wire = TlsWire(connection, context, None, READ_BYTES) if encrypted else None
            visitor = Visitor(self, Stream(self.poller, connection, wire), peer, encrypted, trusted)
            self._visitors.add(visitor)
            self._by_address.setdefault(place, {})[visitor] = None
            self._silent.add(visitor)
            self._silent_by_address[place] += 1

    def _make_room(self) -> None:
        """At capacity, the address that has most connections loses its oldest, one in no workspace if it has such."""
        if len(self._visitors) >= self._capacity:
            most = max(self._by_address.values(), key=len)
            next((each for each in most if not each.held), next(iter(most))).cut("")

    def headed(self, visitor: Visitor) -> None:
        self.large_heads.discard(visitor)
        if visitor in self._silent:
            self._silent.remove(visitor)
            self._silent_by_address[visitor.place] -= 1
            if not self._silent_by_address[visitor.place]:
                del self._silent_by_address[visitor.place]

    def departed(self, visitor: Visitor) -> None:
        self.headed(visitor)
        if visitor in self._visitors:
            self._visitors.remove(visitor)
            del self._by_address[visitor.place][visitor]
            if not self._by_address[visitor.place]:
                del self._by_address[visitor.place]

    def tick(self) -> None:
        self.admissions.tick()
        now = monotonic()
        for visitor in [each for each in self._visitors if each.deadline < now]:
            visitor.close()

    def client_of(self, visitor: Visitor) -> str:
        return self.front_end.client(visitor.peer, visitor.request.named.get(b"x-forwarded-for", b"").decode("latin-1"))

    def route(self, visitor: Visitor) -> None:
        request = visitor.request
        named, secure = request.named, visitor.encrypted
        host = named.get(b"host", b"")
        if visitor.from_front_end:
            secure = secure or named.get(b"x-forwarded-proto") == b"https"
            # One that keeps Host also passes on this header as a workspace's page wrote it.
            if not parse_label(host.lower().partition(b".")[0].decode("latin-1")):
                host = named.get(b"x-forwarded-host", host)
        server = self._server_for(host) if len(host) < 300 else None
        if server is None or not request.target.startswith(b"/"):
            visitor.refuse(400, "the request needs one valid Host header and a path")
        elif request.websocket and (request.method, named.get(b"upgrade", b"").lower()) != (b"GET", b"websocket"):
            visitor.refuse(400, "no upgrade is served but to a WebSocket")
        elif request.websocket and (request.chunked or named.get(b"content-length", b"0") != b"0"):
            visitor.refuse(400, "a request for a WebSocket has no body")
        elif secure:
            server(visitor)
        else:
            self._in_the_clear(visitor, host)

    def _find_server(self, host: bytes) -> Serve | None:
        found = _AUTHORITY.fullmatch(host.lower())
        if found is None:
            return None
        name, port, domain = (
            found[1].removesuffix(b"."),
            b"" if found[2] == b":443" else found[2] or b"",
            self.config.domain.encode(),
        )
        if name == domain:
            return partial(self.console.serve, domain + port)
        label, _, parent = name.partition(b".")
        if parent == domain and (site := parse_label(label.decode())):
            return self.sites.server(site, name + port, domain + port)
        return lambda visitor: visitor.answer(307, replies.redirection(b"https://%s%s/" % (domain, port)))

    def _in_the_clear(self, visitor: Visitor, host: bytes) -> None:
        request = visitor.request
        if challenge := _CHALLENGE.fullmatch(request.target):
            # Another user writes there, and must not be able to lead or block this process.
            path, flags = paths.ACME_CHALLENGES / challenge[1].decode(), os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with suppress(OSError), closing_all() as opened:
                opened.append(os.open(path, flags))
                visitor.answer(200, b"content-type: text/plain\r\n", os.read(opened[0], 1024))
                return
        if request.method not in (b"GET", b"HEAD") or b"authorization" in request.named:
            visitor.refuse(400, f"this appliance takes nothing in the clear; use {self.config.origin}")
            return
        label, _, parent = host.lower().partition(b":")[0].decode().partition(".")
        site = parse_label(label) if parent == self.config.domain else None
        origin = site.origin(self.config.origin) if site else self.config.origin
        visitor.answer(307, replies.redirection(origin.encode() + request.target))
