"""Joins a gateway daemon to its peers: listeners from hostd, policy from control, events to audit."""

import logging
import socket
from collections import deque
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from twisted.internet.interfaces import IFileDescriptorReceiver, IReadDescriptor
from zope.interface import implementer

from appliance import paths
from appliance.audit.floods import FOLD_SECONDS
from appliance.wire import hostd
from appliance.wire.codec import decoder_for
from appliance.wire.policy import Announce, Answer, Applied, Confirm, FromControl, HangUp, Snapshot
from daemons.common.links import MessageProtocol, Reactor, every, stay_connected
from daemons.common.tenants import Tenants

log = logging.getLogger(__name__)

_DRAIN_TURNS = 520
"""Enough to empty a full queue once, yet a flood from a running workspace cannot hold the drain open."""

Serve = Callable[[str, socket.socket], bool]
"""Takes one turn's work from an organisation's or a workspace's listener, and returns whether more may be queued."""


@implementer(IReadDescriptor)
class Reader:
    """Calls back when a descriptor is readable, without the cost of a transport."""

    def __init__(self, descriptor: int, ready: Callable[[], object]) -> None:
        self._descriptor = descriptor
        self._ready = ready

    def fileno(self) -> int:
        return self._descriptor

    def doRead(self) -> None:
        try:
            self._ready()
        except Exception:
            # The reactor would drop the descriptor, and with it everyone whom it serves.
            log.exception("unexpected failure")

    def logPrefix(self) -> str:
        return "reader"

    def connectionLost(self, reason: Any) -> None:
        """Whoever made the descriptor closes it."""


class _Listener:
    def __init__(self, reactor: Reactor, owner_id: str, listener: socket.socket, serve: Serve) -> None:
        self._reactor = reactor
        self._socket = listener
        self._turn = partial(serve, owner_id, listener)
        self._reader = Reader(listener.fileno(), self._turn)
        listener.setblocking(False)
        reactor.addReader(self._reader)

    def drain(self) -> None:
        for _ in range(_DRAIN_TURNS):
            if not self._turn():
                return

    def close(self) -> None:
        self._reactor.removeReader(self._reader)
        self.drain()
        self._socket.close()


class Gateways:
    def __init__(
        self,
        reactor: Reactor,
        tenants: Tenants[Any],
        servers: Mapping[str, Serve],
        other_messages: Callable[[Answer | Announce], None] = lambda _: None,
    ) -> None:
        self.tenants = tenants
        self.other_messages = other_messages
        self._reactor = reactor
        self._servers = servers
        self._handed: dict[str, list[tuple[str, socket.socket]]] = {}
        self._serving: dict[str, list[_Listener]] = {}
        self._patient = True

    def connect(self) -> None:
        reactor, office = self._reactor, self.tenants.office
        office.recorder.connect()
        if self._servers:
            stay_connected(reactor, paths.HOSTD_SOCKET, lambda: HostdLink(self.hand_over))
        stay_connected(reactor, paths.POLICY_SOCKET, lambda: _ControlLink(self))
        every(reactor, FOLD_SECONDS, self.tenants.flush)
        reactor.callLater(hostd.RESTART_SECONDS, self._start_serving)
        reactor.addSystemEventTrigger("before", "shutdown", self._shut_down)

    def _shut_down(self) -> Any:
        for listeners in self._serving.values():
            for listener in listeners:
                listener.close()
        for tenant in self.tenants.all():
            tenant.depart()
        return self.tenants.office.recorder.settle()

    def hand_over(self, owner_id: str, listeners: list[tuple[str, socket.socket]]) -> None:
        for _, unused in self._handed.pop(owner_id, []):
            unused.close()
        self._handed[owner_id] = listeners
        if not self._patient:
            self._start_serving()
            self.acknowledge()

    def _start_serving(self) -> None:
        """Put off at first, so that what queued up during a restart is not refused for want of a policy."""
        self._patient = False
        handed, self._handed = self._handed, {}
        for owner_id, sockets in handed.items():
            for replaced in self._serving.pop(owner_id, []):
                replaced.close()
            if sockets:
                self._serving[owner_id] = [
                    _Listener(self._reactor, owner_id, listener, self._servers[name]) for name, listener in sockets
                ]
                self._drain(owner_id)

    def _drain(self, owner_id: str) -> None:
        for listener in self._serving[owner_id]:
            listener.drain()

    def apply(self, snapshot: Snapshot) -> None:
        self.tenants.apply(snapshot)
        if snapshot.releasing:
            for owner_id in self._serving:
                self._drain(owner_id)
        self._start_serving()

    def acknowledge(self) -> None:
        if self.tenants.office.to_control and self.tenants.version:
            self.tenants.office.to_control(Applied(self.tenants.version, self.drained()))

    def drained(self) -> bool:
        return self.tenants.gateways.keys() <= self._serving.keys()


@implementer(IFileDescriptorReceiver)
class HostdLink(MessageProtocol):
    decoder = decoder_for(hostd.Listeners)

    def __init__(self, hand_over: Callable[[str, list[tuple[str, socket.socket]]], None]) -> None:
        self._hand_over = hand_over
        self._sockets: deque[socket.socket] = deque()

    def connectionMade(self) -> None:
        self.send(hostd.WatchListeners())

    def fileDescriptorReceived(self, descriptor: int) -> None:
        self._sockets.append(socket.socket(fileno=descriptor))

    def receive(self, message: hostd.Listeners) -> None:
        self._hand_over(message.owner_id, [(name, self._sockets.popleft()) for name in message.names])


class _ControlLink(MessageProtocol):
    decoder = decoder_for(FromControl)

    def __init__(self, gateways: Gateways) -> None:
        self._gateways = gateways

    def connectionMade(self) -> None:
        self._gateways.tenants.office.to_control = self.send

    def connectionLost(self, reason: Any = None) -> None:
        self._gateways.tenants.office.to_control = None

    def receive(self, message: FromControl) -> None:
        if isinstance(message, Snapshot):
            self._gateways.apply(message)
        elif isinstance(message, Confirm):
            self._gateways.tenants.confirm()
        elif isinstance(message, HangUp):
            self._gateways.tenants.hang_up(message.member_id)
        else:
            self._gateways.other_messages(message)
            return
        self._gateways.acknowledge()
