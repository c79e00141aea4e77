"""The egress proxy on each gateway."""

import gc
import resource
from functools import partial

from twisted.internet.defer import Deferred
from twisted.internet.threads import deferToThread

from appliance import paths
from appliance.config import load_config
from appliance.wire.policy import Announce, Answer
from daemons.common.gateways import Gateways
from daemons.common.links import Reactor, every, run
from daemons.common.outbound import host_dialler
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office, Tenants
from daemons.egress.doors import serve_proxy, serve_transparent
from daemons.egress.guest import Guest, Proxy
from daemons.egress.questions import Questions
from daemons.egress.webhook import Webhooks

TICK_SECONDS = 0.5
_RESERVED_DESCRIPTORS = 512


def assemble(reactor: Reactor) -> None:
    config = load_config()
    office = Office(Recorder(reactor))
    dialler = host_dialler(reactor, config.network)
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

    every(reactor, TICK_SECONDS, tick)
    servers = {"proxy": partial(serve_proxy, tenants), "transparent": partial(serve_transparent, tenants)}
    Gateways(reactor, tenants, servers, from_control).connect()
    gc.freeze()


if __name__ == "__main__":
    run("egress", assemble)
