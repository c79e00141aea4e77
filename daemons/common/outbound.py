"""A daemon's own connections to the outside, under the operator's resolvers, proxy and address guard."""

import re
import socket
import time
from functools import cached_property, lru_cache
from ipaddress import ip_address
from pathlib import Path
from typing import Any, TypeVar

import psutil
from twisted.internet.defer import Deferred
from twisted.internet.protocol import Factory, Protocol
from twisted.internet.ssl import Certificate, optionsForClientTLS, trustRootFromCertificates
from twisted.internet.threads import deferToThread
from twisted.protocols.tls import TLSMemoryBIOFactory

from appliance import paths
from appliance.config import Network
from appliance.errors import Unavailable
from appliance.policy.hosts import Host
from appliance.protocols.http import Headers
from appliance.wire import hostd
from daemons.common.dialler import Connected, Dial, Dialler, Unreached
from daemons.common.links import Reactor, every
from daemons.common.resolver import Resolver, dns_lookup
from daemons.common.sockets import Poller

OWN_ADDRESSES_SECONDS = 2

P = TypeVar("P", bound=Protocol)


def own_addresses() -> frozenset[str]:
    return frozenset(
        str(ip_address(address.address.partition("%")[0]))
        for addresses in psutil.net_if_addrs().values()
        for address in addresses
        if address.family in (socket.AF_INET, socket.AF_INET6)
    )


@lru_cache(64)
def _secret_in_second(org_id: str, name: str, _second: int) -> bytes | None:
    return hostd.ask(hostd.ReadCredential(org_id, name), hostd.Secret, timeout=5).value


def read_secret(org_id: str, name: str) -> Deferred[bytes | None]:
    return deferToThread(_secret_in_second, org_id, name, int(time.monotonic()))


def host_dialler(reactor: Reactor, network: Network) -> Dialler:
    dialler = Dialler(reactor, network, Resolver(reactor, dns_lookup(reactor, network.resolvers)), read_secret)

    def learn_own_addresses() -> None:
        dialler.own_addresses = own_addresses()

    learn_own_addresses()
    every(reactor, OWN_ADDRESSES_SECONDS, learn_own_addresses)
    return dialler


class Outbound:
    def __init__(self, dialler: Dialler, trusted: Path = paths.CA_BUNDLE) -> None:
        self._trusted = trusted
        self._tls = lru_cache(64)(self._tls_for)
        self._dialler = dialler
        self._poller = Poller(dialler.clock)

    async def connect(self, org_id: str, host: Host, port: int) -> socket.socket:
        """The socket does not block. The organisation's `proxy` credential is spent if there is a proxy."""
        return (await self._dial(org_id, host, port, plain_http=False)).endpoint.detach()

    async def _dial(self, org_id: str, host: Host, port: int, plain_http: bool) -> Connected:
        dialled: Deferred[Connected | Unreached] = Deferred(lambda _: dial.cancel())
        dial = Dial(self._dialler, self._poller, org_id, host, port, plain_http, dialled.callback)
        dial.start()
        result = await dialled
        if isinstance(result, Unreached):
            raise Unavailable(result.reason)
        return result

    def _tls_for(self, host: Host) -> Any:
        return optionsForClientTLS(host, trustRoot=self._trust_root)

    @cached_property
    def _trust_root(self) -> Any:
        pems = re.findall(
            r"-----BEGIN CERTIFICATE-----.+?-----END CERTIFICATE-----", self._trusted.read_text(), re.DOTALL
        )
        return trustRootFromCertificates(list(map(Certificate.loadPEM, pems)))

    async def secure(self, org_id: str, host: Host, port: int, protocol: P) -> P:
        """Connect the protocol over TLS. What it writes leaves only once the host's certificate is verified."""
        factory = TLSMemoryBIOFactory(self._tls(host), True, Factory.forProtocol(lambda: protocol), self._dialler.clock)
        self._adopt(await self.connect(org_id, host, port), host, factory)
        return protocol

    async def plain(self, org_id: str, host: Host, port: int, protocol: Protocol) -> Headers | None:
        """For HTTP with no TLS. If the far end is the upstream proxy, return the headers that it wants."""
        connected = await self._dial(org_id, host, port, plain_http=True)
        self._adopt(connected.endpoint.detach(), host, Factory.forProtocol(lambda: protocol))
        return connected.proxy_headers

    def _adopt(self, connection: socket.socket, host: Host, factory: Any) -> None:
        with connection:
            try:
                self._dialler.clock.adoptStreamConnection(connection.fileno(), connection.family, factory)
            except OSError as error:
                raise Unavailable(f"{host} hung up at once: {error.strerror}") from error
