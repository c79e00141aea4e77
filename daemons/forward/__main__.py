"""Sends the record to the collectors that the inventory names. It reads no file of the record, and writes none."""

import socket
from functools import partial
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.threads import blockingCallFromThread

from appliance import paths
from appliance.audit.collectors import Collector, parse_collector
from appliance.audit.events import PLATFORM_CHAIN
from appliance.audit.formats import Sender
from appliance.config import load_config
from appliance.wire import hostd
from daemons.common.links import Reactor, run
from daemons.common.outbound import Outbound, host_dialler
from daemons.common.threads import in_background
from daemons.forward.carriers import Route, Syslog, Webhook
from daemons.forward.courier import Courier


def _secret(name: str) -> bytes | None:
    return hostd.ask(hostd.ReadCredential(PLATFORM_CHAIN, name), hostd.Secret, timeout=5).value


def dial(reactor: Reactor, outbound: Outbound, to: Collector) -> socket.socket:
    """From a courier's thread."""

    def start() -> Any:
        return Deferred.fromCoroutine(outbound.connect(PLATFORM_CHAIN, to.host, to.port))

    connection: socket.socket = blockingCallFromThread(reactor, start)
    return connection


def assemble(reactor: Reactor) -> None:
    config = load_config()
    if not config.record.forward:
        return
    outbound = Outbound(host_dialler(reactor, config.network))

    for name, address in config.record.forward.items():
        collector = parse_collector(address)
        route = Route(collector, partial(dial, reactor, outbound, collector), partial(_secret, name), paths.CA_BUNDLE)
        carrier = Syslog(route, Sender(config.domain, "")) if collector.scheme == "tls" else Webhook(route)
        reactor.callWhenRunning(in_background, Courier(name, carrier).run)


if __name__ == "__main__":
    run("forward", assemble)
