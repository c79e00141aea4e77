"""The package proxy, put together from what it is given."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from appliance.config import HostConfig
from appliance.packages.hosts import RegistryHosts
from appliance.policy.packages import PackagePolicy
from daemons.common.connections import Connections
from daemons.common.links import Reactor, every
from daemons.common.outbound import Outbound
from daemons.common.tenants import Office, Tenants
from daemons.packages.cache import Cache
from daemons.packages.guest import Guest, Proxy
from daemons.packages.memory import Memory
from daemons.packages.spools import Spools
from daemons.packages.vault import Vault

KEPT_PER_HOST = 48
TICK_SECONDS = 1


class Assembled(NamedTuple):
    proxy: Proxy
    tenants: Tenants[Guest]


def build(
    reactor: Reactor, office: Office, config: HostConfig, outbound: Outbound, ask_hostd: Callable[..., Any], state: Path
) -> Assembled:
    proxy = Proxy(
        reactor,
        office,
        RegistryHosts(config.presets),
        Connections(reactor, outbound, KEPT_PER_HOST),
        Vault(reactor, ask_hostd),
        Cache(reactor, state, config.package_cache_bytes),
        Spools(reactor, state),
        Memory(office.monotonic, config.package_indexes),
    )
    decode = msgspec.msgpack.Decoder(PackagePolicy).decode
    tenants = Tenants(office, partial(Guest, proxy), ("packages", decode), rules_too=True)

    def tick() -> None:
        proxy.connections.tidy()
        for guest in () if office.is_current() else tenants.all():
            guest.revise()

    every(reactor, TICK_SECONDS, tick)
    return Assembled(proxy, tenants)
