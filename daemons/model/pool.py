"""Opening connections to providers, and keeping them alive between calls."""

import socket
import ssl
from contextlib import suppress

from twisted.internet.defer import Deferred

from appliance.errors import Unavailable
from appliance.policy.hosts import parse_host
from appliance.providers.catalogue import Provider
from daemons.common.links import Reactor
from daemons.common.outbound import Outbound
from daemons.common.sockets import Endpoint, Poller
from daemons.common.wires import TlsWire, Wire
from daemons.model.upstream import Link

HANDSHAKE_SECONDS = 20
IDLE_SECONDS = 50
_KEEP_ALIVE = [(socket.TCP_KEEPIDLE, 30), (socket.TCP_KEEPINTVL, 15), (socket.TCP_KEEPCNT, 8)]


class Pool:
    """One workspace's. Its connections are never lent to another."""

    def __init__(self, reactor: Reactor, poller: Poller, outbound: Outbound, trust: ssl.SSLContext) -> None:
        self._reactor = reactor
        self._poller = poller
        self._outbound = outbound
        self._trust = trust
        self._idle: dict[str, list[Link]] = {}

    async def take(self, org_id: str, provider: Provider) -> Link:
        idle = self._idle.setdefault(provider.url, [])
        if idle:
            return idle.pop()
        address = provider.address
        host, secure = parse_host(address.hostname or ""), address.scheme == "https"
        connection = await self._outbound.connect(org_id, host, address.port or (443 if secure else 80))
        try:
            # Also keeps a long silence from being forgotten by a NAT on the way.
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
            for option in _KEEP_ALIVE:
                connection.setsockopt(socket.IPPROTO_TCP, *option)
            wire = TlsWire(connection, self._trust, host) if secure else Wire(connection)
            endpoint = Endpoint(self._poller, connection)
            if isinstance(wire, TlsWire):
                await self._shake_hands(endpoint, wire)
        except OSError as error:
            connection.close()
            cause = error.verify_message if isinstance(error, ssl.SSLCertVerificationError) else error
            raise Unavailable(f"no trusted connection to {host} could be made: {cause}") from error
        return Link(endpoint, wire, idle, self._reactor.seconds)

    def _shake_hands(self, endpoint: Endpoint, wire: TlsWire) -> Deferred[None]:
        shaken: Deferred[None] = Deferred(lambda _: finish(None))

        def finish(error: OSError | None) -> None:
            with suppress(ValueError):
                timer.cancel()
            endpoint.close()
            if error:
                shaken.errback(error)

        def step() -> None:
            endpoint.on_readable = None
            try:
                done = wire.shake_hands()
                if wire.unsent:
                    wire.flush()
            except OSError as error:
                finish(error)
                return
            if wire.unsent:
                endpoint.when_writable(step)
            elif done:
                timer.cancel()
                shaken.callback(None)
            else:
                endpoint.when_readable(step)

        timer = self._reactor.callLater(HANDSHAKE_SECONDS, finish, TimeoutError("it did not answer in time"))
        step()
        return shaken

    def close_idle(self, seconds: float = IDLE_SECONDS) -> None:
        since = self._reactor.seconds() - seconds
        for link in [link for idle in self._idle.values() for link in idle if link.idle_since <= since]:
            link.close()
