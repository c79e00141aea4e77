"""The model proxy, put together from what it is given."""

import ssl
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec
from twisted.internet.defer import Deferred

from appliance.config import HostConfig
from appliance.policy.models import ModelPolicy
from daemons.common.links import Reactor, every
from daemons.common.outbound import Outbound
from daemons.common.tenants import Office, Tenants
from daemons.model.budgets import Budgets
from daemons.model.guest import Guest, Proxy
from daemons.model.helpers import Helper
from daemons.model.keys import Keys
from daemons.model.ledger import CHECKPOINT_SECONDS, Ledger
from daemons.model.prices import Prices
from daemons.model.rates import Rates

TICK_SECONDS = 0.5
READER_IDLE_SECONDS = 300
LIBRARY_IDLE_SECONDS = 10


def build(
    reactor: Reactor,
    office: Office,
    config: HostConfig,
    outbound: Outbound,
    read_key: Callable[[str, str, bool], bytes | None],
    state: Path,
    trusted: Path,
    capacity: int,
) -> tuple[Proxy, Tenants[Guest]]:
    ledger = Ledger(reactor, state, office.recorder)
    proxy = Proxy(
        reactor,
        office,
        outbound,
        ssl.create_default_context(cafile=trusted),
        config.limits,
        capacity,
        Keys(reactor, read_key),
        Prices(config.model_prices, Helper(reactor, LIBRARY_IDLE_SECONDS)),
        Helper(reactor, READER_IDLE_SECONDS),
        ledger,
        Budgets(ledger.spent()),
        Rates(office.monotonic),
    )
    tenants = Tenants(office, partial(Guest, proxy), ("model", msgspec.msgpack.Decoder(ModelPolicy).decode))

    def tick() -> None:
        for guest in tenants.all():
            guest.tick()
        proxy.return_memory()
        proxy.budgets.tick()
        proxy.reader.tick()
        proxy.prices.library.tick()

    def checkpoint() -> None:
        Deferred.fromCoroutine(ledger.checkpoint())

    every(reactor, TICK_SECONDS, tick)
    every(reactor, CHECKPOINT_SECONDS, checkpoint)
    return proxy, tenants
