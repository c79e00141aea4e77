"""Reaching a host: resolve once, check each address, and dial an address that was checked."""

import errno
import os
import socket
from base64 import b64encode
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from twisted.internet.defer import Deferred

from appliance.config import Network
from appliance.errors import ApplianceError
from appliance.names import PROXY_CREDENTIAL
from appliance.policy.destinations import Destinations
from appliance.policy.egress import patterns_over
from appliance.policy.hosts import Host, authority, parse_host
from appliance.protocols.http import END_OF_HEAD, LARGEST_HEAD
from daemons.common.links import Reactor
from daemons.common.resolver import Resolved, Resolver
from daemons.common.sockets import Endpoint, Poller

LAST_ADDRESS_SECONDS = 20
OTHER_ADDRESS_SECONDS = 3
MOST_ADDRESSES = 6

Secrets = Callable[[str, str], Deferred[bytes | None]]


class Connected(NamedTuple):
    endpoint: Endpoint
    address: str
    already_read: bytes = b""
    proxy_headers: list[tuple[bytes, bytes]] | None = None
    """Set when the far end is the upstream proxy, waiting for plain requests in absolute form."""


class Unreached(NamedTuple):
    status: int
    reason: str


def start_connecting(address: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in address else socket.AF_INET
    connection = socket.socket(family, socket.SOCK_STREAM | socket.SOCK_NONBLOCK)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    code = connection.connect_ex((address, port))
    if code not in (0, errno.EINPROGRESS):
        connection.close()
        raise OSError(code, os.strerror(code))
    return connection


class Dialler:
    def __init__(
        self,
        clock: Reactor,
        network: Network,
        resolver: Resolver,
        secrets: Secrets,
        connect: Callable[[str, int], socket.socket] = start_connecting,
    ) -> None:
        self.clock = clock
        self.resolver = resolver
        self.secrets = secrets
        self.connect = connect
        self.own_addresses: frozenset[str] = frozenset()
        self.objection = lru_cache(4096)(Destinations(network.private_destinations, network.private_hosts).objection)
        proxy = urlsplit(network.proxy or "")
        self._proxy = (parse_host(proxy.hostname), proxy.port or 80) if proxy.hostname else None
        self._no_proxy = set(network.no_proxy)

    def proxy_for(self, host: Host, port: int) -> tuple[Host, int] | None:
        if self._proxy is None:
            return None
        names = [written for name in patterns_over(host) for written in (authority(name, None), authority(name, port))]
        return self._proxy if self._no_proxy.isdisjoint(names) else None


class Dial:
    """One attempt to reach a host. It calls `then` once, unless it is cancelled first."""

    __slots__ = (
        "_addresses",
        "_dialler",
        "_endpoint",
        "_host",
        "_org_id",
        "_plain_http",
        "_poller",
        "_port",
        "_proxy",
        "_then",
        "_timer",
    )

    def __init__(
        self,
        dialler: Dialler,
        poller: Poller,
        org_id: str,
        host: Host,
        port: int,
        plain_http: bool,
        then: Callable[[Connected | Unreached], None],
    ) -> None:
        self._dialler = dialler
        self._poller = poller
        self._org_id = org_id
        self._host = host
        self._port = port
        self._plain_http = plain_http
        self._then: Callable[[Connected | Unreached], None] | None = then
        self._proxy = dialler.proxy_for(host, port)
        self._addresses: list[str] = []
        self._endpoint: Endpoint | None = None
        self._timer: Any = None

    def start(self) -> None:
        self._dialler.resolver.resolve(self._host, self._check)

    def cancel(self) -> None:
        self._then = None
        self._hang_up()

    def _stop_timer(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()
        self._timer = None

    def _hang_up(self) -> None:
        self._stop_timer()
        if self._endpoint:
            self._endpoint.close()
            self._endpoint = None

    def _finish(self, result: Connected | Unreached) -> None:
        then = self._then
        if isinstance(result, Connected):
            self._endpoint = None
        self.cancel()
        if then:
            then(result)

    def _check(self, resolved: Resolved) -> None:
        dialler = self._dialler
        objections = [dialler.objection(self._host, address, dialler.own_addresses) for address in resolved.addresses]
        permitted = [
            address for address, objection in zip(resolved.addresses, objections, strict=True) if not objection
        ]
        # An upstream proxy picks the address itself, so there every one must pass.
        if any(objections) and (self._proxy or not permitted):
            self._finish(Unreached(403, next(filter(None, objections))))
        elif self._proxy:
            dialler.resolver.resolve(self._proxy[0], self._try_all)
        else:
            self._try_all(Resolved(permitted, 0, resolved.problem))

    def _try_all(self, resolved: Resolved) -> None:
        self._addresses = resolved.addresses
        if len(self._addresses) > MOST_ADDRESSES:
            # From both ends, since IPv6 comes last and may be all that this host can reach.
            self._addresses = self._addresses[: MOST_ADDRESSES - 2] + self._addresses[-2:]
        self._try_next(resolved.problem)

    def _try_next(self, problem: str) -> None:
        self._hang_up()
        while self._then and self._addresses:
            address, *self._addresses = self._addresses
            try:
                connection = self._dialler.connect(address, self._proxy[1] if self._proxy else self._port)
            except OSError as error:
                problem = problem or str(error.strerror)
                continue
            endpoint = self._endpoint = Endpoint(self._poller, connection)
            seconds = OTHER_ADDRESS_SECONDS if self._addresses else LAST_ADDRESS_SECONDS
            self._timer = self._dialler.clock.callLater(seconds, self._try_next, "it did not answer in time")
            endpoint.when_writable(lambda: self._answered(endpoint, address))  # noqa: B023
            return
        target = f"the upstream proxy {authority(*self._proxy)}" if self._proxy else authority(self._host, self._port)
        self._finish(Unreached(502, f"{target} could not be reached: {problem}"))

    def _answered(self, endpoint: Endpoint, address: str) -> None:
        if code := endpoint.socket.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR):
            self._try_next(os.strerror(code))
        elif self._proxy:
            self._timer.reset(LAST_ADDRESS_SECONDS)
            Deferred.fromCoroutine(self._ask_proxy(endpoint, address))
        else:
            self._finish(Connected(endpoint, address))

    async def _ask_proxy(self, endpoint: Endpoint, address: str) -> None:
        try:
            result = await self._pass_proxy(endpoint, address)
        except (OSError, ApplianceError) as error:
            result = Unreached(502, f"the upstream proxy could not be used: {error}")
        if self._endpoint is endpoint:
            self._finish(result)

    async def _pass_proxy(self, endpoint: Endpoint, address: str) -> Connected | Unreached:
        secret = await self._dialler.secrets(self._org_id, PROXY_CREDENTIAL)
        headers = [(b"Proxy-Authorization", b"Basic " + b64encode(secret))] if secret else []
        if self._plain_http:
            return Connected(endpoint, address, proxy_headers=headers)
        target = authority(self._host, self._port).encode()
        lines = [b"CONNECT %s HTTP/1.1" % target, b"Host: " + target, *map(b": ".join, headers), b"", b""]
        await endpoint.send_all(b"\r\n".join(lines))
        received = b""
        while not (end := END_OF_HEAD.search(received)):
            more = await endpoint.receive()
            received += more
            if not more or len(received) > LARGEST_HEAD:
                raise ConnectionError("it gave no answer to CONNECT")
        status = received[9:12].decode("ascii", "replace")
        if status == "200":
            return Connected(endpoint, address, received[end.end() :])
        mend = "; store its user:password with `appliance credential set proxy`" if status == "407" else ""
        return Unreached(502, f"the upstream proxy answered {status!a} for {target.decode()}{mend}")
