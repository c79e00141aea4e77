"""Joins a broker to its peers. It has listeners inside each workspace, and knows a caller by which was used."""

import socket
from functools import partial
from typing import Any

from daemons.common.gateways import Gateways
from daemons.common.links import Reactor
from daemons.common.tenants import Tenant, Tenants

ACCEPTS_PER_TURN = 8
LISTENERS = {"git": ("git", "gh"), "model": ("model",)}


class Caller(Tenant):
    """One workspace, as a broker knows it. Its organisation's policy is `gateway.broker_policy`."""

    def take(self, listener: str, connection: socket.socket) -> None:
        """Serve or close a new connection, which does not block."""
        raise NotImplementedError

    def started(self) -> None:
        """It has new listeners: the workspace has been started, or hostd or this broker has."""


def _accept(tenants: Tenants[Any], name: str, workspace_id: str, listener: socket.socket) -> bool:
    for _ in range(ACCEPTS_PER_TURN):
        try:
            connection, _ = listener.accept()
        except OSError:
            return False
        if caller := tenants.by_workspace.get(workspace_id):
            connection.setblocking(False)
            caller.take(name, connection)
        else:
            connection.close()
    return True


class Brokerage(Gateways):
    def __init__(self, reactor: Reactor, broker: str, tenants: Tenants[Any]) -> None:
        super().__init__(reactor, tenants, {name: partial(_accept, tenants, name) for name in LISTENERS[broker]})

    def hand_over(self, owner_id: str, listeners: list[tuple[str, socket.socket]]) -> None:
        super().hand_over(owner_id, listeners)
        if listeners and (caller := self.tenants.by_workspace.get(owner_id)):
            caller.started()

    def drained(self) -> bool:
        """No listener of a broker is ever shared, so nothing that is queued can be taken for another's."""
        return True
