"""The egress proxy on each gateway."""

import gc
import resource
import socket
import time
from functools import lru_cache, partial
from ipaddress import ip_address

import psutil
from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread

from appliance import paths
from appliance.config import load_config
from appliance.wire import hostd
from appliance.wire.policy import Announce, Answer
from daemons.common.gateways import Gateways
from daemons.common.links import Reactor, every, run
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office, Tenants
from daemons.egress.dialler import Dialler
from daemons.egress.doors import serve_proxy, serve_transparent
from daemons.egress.guest import Guest, Proxy
from daemons.egress.questions import Questions
from daemons.egress.resolver import Resolver, dns_lookup
from daemons.egress.webhook import Webhooks

TICK_SECONDS = 0.5
OWN_ADDRESSES_SECONDS = 2
_RESERVED_DESCRIPTORS = 512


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


def assemble(reactor: Reactor) -> None:
    config = load_config()
    office = Office(Recorder(reactor))
    dialler = Dialler(
        reactor, config.network, Resolver(reactor, dns_lookup(reactor, config.network.resolvers)), read_secret
    )
    capacity = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_DESCRIPTORS) * 2 // 5
    proxy = Proxy(reactor, office, dialler, config.limits, capacity, Questions(reactor, office))
    tenants = Tenants(office, partial(Guest, proxy))
    webhooks = Webhooks(proxy, paths.CA_BUNDLE, deferToThread)

    def from_control(message: Answer | Announce) -> None:
        if isinstance(message, Answer):
            proxy.questions.answered(message)
        elif gateway := tenants.gateways.get(message.org_id):
            Deferred.fromCoroutine(webhooks.announce(message, gateway.name))

    def tick() -> None:
        for guest in tenants.all():
            if guest.connections:
                guest.tick()

    def learn_own_addresses() -> None:
        dialler.own_addresses = own_addresses()

    learn_own_addresses()
    every(reactor, OWN_ADDRESSES_SECONDS, learn_own_addresses)
    every(reactor, TICK_SECONDS, tick)
    servers = {"proxy": partial(serve_proxy, tenants), "transparent": partial(serve_transparent, tenants)}
    Gateways(reactor, tenants, servers, from_control).connect()
    gc.freeze()


if __name__ == "__main__":
    run("egress", assemble)
