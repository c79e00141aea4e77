"""Leading a connection to the package proxy, in place of the registry that it is for."""

import socket
from collections.abc import Callable
from typing import Any

from appliance.policy.hosts import Host
from appliance.wire.calls import RESTART_SECONDS
from appliance.wire.codec import framed
from appliance.wire.packages import Introduction
from daemons.common.dialler import Connected, Unreached
from daemons.common.sockets import Endpoint
from daemons.egress.guest import Guest

RETRY_SECONDS = 0.1
DOWN = "the package proxy is not answering; an operator can see why in `appliance status`"


class Detour:
    """Like a Dial. While the package proxy is down, the registry is not reached in any other way."""

    def __init__(self, guest: Guest, host: Host, port: int, then: Callable[[Connected | Unreached], None]) -> None:
        self._guest = guest
        self._introduction = framed(Introduction(guest.subject.workspace_id, host, port))
        self._then = then
        self._tries = RESTART_SECONDS / RETRY_SECONDS
        self._timer: Any = None

    def start(self) -> None:
        proxy = self._guest.proxy
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
        try:
            connection.connect(str(proxy.packages))
            connection.sendall(self._introduction)
        except OSError:
            connection.close()
            self._tries -= 1
            if self._tries > 0:
                self._timer = proxy.reactor.callLater(RETRY_SECONDS, self.start)
            else:
                self._then(Unreached(503, DOWN))
        else:
            self._then(Connected(Endpoint(self._guest.poller, connection), ""))

    def cancel(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()
