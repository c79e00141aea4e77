"""Bare sockets on the reactor, with one epoll set for each workspace.

The reactor sees one descriptor per workspace and gives each a short turn, so a workspace with a thousand busy
tunnels gets no more turns than a workspace with one.
"""

import fcntl
import logging
import select
import socket
import struct
import termios
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from select import EPOLLERR, EPOLLHUP, EPOLLIN, EPOLLOUT
from time import monotonic

from twisted.internet.defer import Deferred

from daemons.common.gateways import Reader
from daemons.common.links import Reactor

log = logging.getLogger(__name__)

SHARED_TURN_SECONDS = 0.0001
SOLE_TURN_SECONDS = 0.001
"""While no other workspace has a connection, longer turns save trips through the reactor."""
READ_BYTES = 1 << 16
_EVENTS_PER_POLL = 64
_TCP_CLOSED = 7
_READABLE = EPOLLIN | EPOLLERR | EPOLLHUP
_WRITABLE = EPOLLOUT | EPOLLERR | EPOLLHUP
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)

Handler = Callable[[], object]


class Poller:
    def __init__(
        self,
        reactor: Reactor,
        alone: Callable[[], bool] = lambda: False,
        abandon: Callable[["Endpoint"], object] = lambda _: None,
    ) -> None:
        self._reactor = reactor
        self._alone = alone
        self._abandon = abandon
        self.epoll = select.epoll()
        self.endpoints: dict[int, Endpoint] = {}
        self._due: deque[tuple[Endpoint, int]] = deque()
        self._reader = Reader(self.epoll.fileno(), self._take_turn)
        reactor.addReader(self._reader)

    def _take_turn(self) -> None:
        due, endpoints = self._due, self.endpoints
        if not due:
            due.extend([(endpoints[number], events) for number, events in self.epoll.poll(0, _EVENTS_PER_POLL)])
        turn_ends = monotonic() + (SOLE_TURN_SECONDS if self._alone() else SHARED_TURN_SECONDS)
        while due:
            endpoint, events = due.popleft()
            try:
                endpoint.dispatch(events)
            except Exception:
                log.exception("unexpected failure; closing the connection")
                self._abandon(endpoint)
                endpoint.close()
            if monotonic() > turn_ends:
                return

    def close(self) -> None:
        self._reactor.removeReader(self._reader)
        self.epoll.close()


class Endpoint:
    """A non-blocking socket. To stop being called, set the handler to None."""

    __slots__ = ("_mask", "_poller", "number", "on_broken", "on_readable", "on_writable", "socket")

    def __init__(self, poller: Poller, connection: socket.socket) -> None:
        self.socket = connection
        self.number = connection.fileno()
        self.on_readable: Handler | None = None
        self.on_writable: Handler | None = None
        self.on_broken: Handler | None = None
        self._poller = poller
        self._mask = -1
        poller.endpoints[self.number] = self

    def when_readable(self, handler: Handler) -> None:
        """Call the handler each time that there is something to read."""
        self.on_readable = handler
        if self._mask < 0 or not self._mask & EPOLLIN:
            self._watch()

    def when_writable(self, handler: Handler) -> None:
        """Call the handler once."""
        self.on_writable = handler
        if self._mask < 0 or not self._mask & EPOLLOUT:
            self._watch()

    def _watch(self) -> None:
        if self.number >= 0:
            mask = (EPOLLIN if self.on_readable else 0) | (EPOLLOUT if self.on_writable else 0)
            epoll = self._poller.epoll
            (epoll.register if self._mask < 0 else epoll.modify)(self.number, mask)
            self._mask = mask

    def unwatch(self) -> None:
        if self._mask >= 0 and self.number >= 0:
            self._poller.epoll.unregister(self.number)
            self._mask = -1

    def dispatch(self, events: int) -> None:
        writable = self.on_writable if events & _WRITABLE else None
        if writable:
            self.on_writable = None
            writable()
        if self.on_readable and events & _READABLE:
            self.on_readable()
        elif writable or self.number < 0:
            return
        elif events & EPOLLERR and self.on_broken:
            self.on_broken()
        elif events & (EPOLLERR | EPOLLHUP):
            # These are reported whatever the mask says.
            self.unwatch()
        else:
            # Interest is withdrawn only when it causes a needless wake-up, which saves a system call.
            self._watch()

    async def receive(self) -> bytes:
        while True:
            await self._until(self.when_readable)
            self.on_readable = None
            with suppress(BlockingIOError):
                return self.socket.recv(READ_BYTES)

    async def send_all(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            try:
                unsent = unsent[self.socket.send(unsent) :]
            except BlockingIOError:
                await self.next_turn()

    def next_turn(self) -> Deferred[None]:
        return self._until(self.when_writable)

    @staticmethod
    def _until(watch: Callable[[Handler], None]) -> Deferred[None]:
        """If the endpoint is closed first, this never fires, and whatever awaits it is simply dropped."""
        ready: Deferred[None] = Deferred()
        watch(lambda: ready.callback(None))
        return ready

    def close(self) -> None:
        if self.number >= 0:
            del self._poller.endpoints[self.number]
            self.number = -1
            self.on_readable = self.on_writable = self.on_broken = None
            self.socket.close()

    def delivering(self) -> bool:
        """Whether the kernel still holds bytes for a peer that is there to take them."""
        if self.socket.family == socket.AF_UNIX:
            return False  # What was written is with the peer already.
        unsent = struct.unpack("i", fcntl.ioctl(self.number, termios.TIOCOUTQ, bytes(4)))[0]
        return bool(unsent) and self.socket.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] != _TCP_CLOSED

    def detach(self) -> socket.socket:
        """Give up the connection to a caller that will block on it."""
        self.unwatch()
        connection = self.socket.dup()
        self.close()
        return connection

    def abort(self) -> None:
        """Close with a reset, so that the peer cannot take a cut stream for a whole one."""
        if self.number >= 0:
            self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            self.close()
