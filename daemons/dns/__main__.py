"""The DNS filter on each gateway."""

import socket
from contextlib import suppress
from functools import partial
from typing import Any

from twisted.internet.protocol import Factory
from twisted.protocols.basic import Int16StringReceiver
from twisted.protocols.policies import TimeoutMixin

from daemons.common.gateways import Gateways
from daemons.common.links import Reactor, run
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office, Tenants
from daemons.dns.datagrams import Datagrams
from daemons.dns.filter import Asker

STREAMS_PER_WORKSPACE = 32
STREAM_IDLE_SECONDS = 10
_STREAM_BUFFER = 4096


class Stream(Int16StringReceiver, TimeoutMixin):
    transport: Any
    sendString: Any
    setTimeout: Any
    resetTimeout: Any

    def __init__(self, asker: Asker) -> None:
        self._asker = asker

    def connectionMade(self) -> None:
        self._asker.streams.add(self.transport)
        # A client that does not read its answers is not read either.
        self.transport.registerProducer(self, True)
        self.transport.bufferSize = _STREAM_BUFFER
        self.setTimeout(STREAM_IDLE_SECONDS)

    def stringReceived(self, string: bytes) -> None:
        self.resetTimeout()
        if reply := self._asker.reply_to(string):
            self.sendString(reply)

    def timeoutConnection(self) -> None:
        self.transport.abortConnection()

    def connectionLost(self, reason: Any = None) -> None:
        self.setTimeout(None)
        self._asker.streams.discard(self.transport)


def serve_datagrams(datagrams: Datagrams, tenants: Tenants[Asker], org_id: str, listener: socket.socket) -> bool:
    return datagrams.serve(listener, lambda address: tenants.at(org_id, address).reply_to)


def serve_streams(reactor: Reactor, tenants: Tenants[Asker], org_id: str, listener: socket.socket) -> bool:
    for _ in range(16):
        try:
            connection, source = listener.accept()
        except OSError:
            return False
        asker = tenants.at(org_id, source[0])
        with connection, suppress(OSError):
            if len(asker.streams) < STREAMS_PER_WORKSPACE:
                connection.setblocking(False)
                factory = Factory.forProtocol(partial(Stream, asker))
                reactor.adoptStreamConnection(connection.fileno(), socket.AF_INET, factory)
    return True


def assemble(reactor: Reactor) -> None:
    office = Office(Recorder(reactor))
    tenants = Tenants(office, partial(Asker, office))
    Gateways(
        reactor,
        tenants,
        {
            "dns-udp": partial(serve_datagrams, Datagrams(), tenants),
            "dns-tcp": partial(serve_streams, reactor, tenants),
        },
    ).connect()


if __name__ == "__main__":
    run("dns", assemble)
