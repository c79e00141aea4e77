"""How the front door hands a broker a connection from a member's computer.

It connects to a socket on which only it is accepted, and first writes which computer it has authenticated. All that
follows is the computer's, and none of it is identity.
"""

import socket
import struct
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from appliance import paths
from appliance.wire.computer import BROKER_OF
from daemons.common.brokers import ACCEPTS_PER_TURN
from daemons.common.gateways import Reader
from daemons.common.links import Reactor
from daemons.common.process import listen, peer_name
from daemons.common.tenants import Tenants

_INTRODUCTION = struct.Struct("32p16p")


def _socket_of(broker: str) -> Path:
    return paths.RUN / broker / "computers.sock"


def introduce(computer_id: str, listener: str) -> socket.socket:
    """For the front door. It does not block."""
    connection = socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    try:
        connection.connect(str(_socket_of(BROKER_OF[listener.split()[0]])))
        connection.sendall(_INTRODUCTION.pack(computer_id.encode(), listener.encode()))
    except OSError:
        connection.close()
        raise
    return connection


def serve_computers(reactor: Reactor, broker: str, tenants: Tenants[Any]) -> None:
    def accept() -> None:
        with suppress(OSError):
            for _ in range(ACCEPTS_PER_TURN):
                connection = listener.accept()[0]
                if peer_name(connection) == "frontdoor":
                    connection.setblocking(False)
                    waiting[connection] = Reader(connection.fileno(), partial(hear, connection))
                    reactor.addReader(waiting[connection])
                else:
                    connection.close()

    def hear(connection: socket.socket) -> None:
        reactor.removeReader(waiting.pop(connection))
        with suppress(OSError, struct.error):
            computer_id, name = map(bytes.decode, _INTRODUCTION.unpack(connection.recv(_INTRODUCTION.size)))
            if (caller := tenants.by_workspace.get(computer_id)) and caller.subject.computer:
                caller.take(name, connection)
                return
        connection.close()

    waiting: dict[socket.socket, Reader] = {}
    listener = listen(_socket_of(broker), 0o666)
    listener.setblocking(False)
    reactor.addReader(Reader(listener.fileno(), accept))
