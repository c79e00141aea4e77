"""The package proxy. The egress proxy leads connections for registries here, so that TLS and parsing never stall it."""

import gc
import socket
from functools import partial
from typing import Any

from twisted.internet.protocol import Factory

from appliance import paths
from appliance.config import load_config
from appliance.wire import hostd
from appliance.wire.policy import Snapshot
from daemons.common.gateways import Gateways
from daemons.common.links import Reactor, run
from daemons.common.outbound import Outbound, host_dialler
from daemons.common.process import listen, peer_name
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office
from daemons.packages.assembly import Assembled, build
from daemons.packages.reception import Reception


class _FromEgress(Reception):
    def connectionMade(self) -> None:
        """Only the egress proxy is believed about whose connection it is."""
        if peer_name(self.transport.getHandle()) != "egress":
            self.transport.abortConnection()


class _Peers(Gateways):
    def __init__(self, reactor: Reactor, assembled: Assembled) -> None:
        super().__init__(reactor, assembled.tenants, {})
        self._proxy = assembled.proxy
        self._listening = False

    def apply(self, snapshot: Snapshot) -> None:
        super().apply(snapshot)
        self._proxy.vault.forget_logins()
        self._proxy.cache.keep_only(self.tenants.gateways.keys())
        # Only now, so that after a restart the egress proxy waits, and nobody is refused for want of a policy.
        if not self._listening:
            with listen(paths.PACKAGES_SOCKET, 0o666) as listener:
                listener.setblocking(False)
                factory = Factory.forProtocol(partial(_FromEgress, self.tenants))
                self._reactor.adoptStreamPort(listener.fileno(), socket.AF_UNIX, factory)
            self._listening = True

    def drained(self) -> bool:
        """It knows workspaces by id, so nothing that is queued can be taken for another's."""
        return True


def assemble(reactor: Reactor) -> None:
    config = load_config()
    outbound = Outbound(host_dialler(reactor, config.network))
    ask: Any = partial(hostd.ask, timeout=5)
    _Peers(reactor, build(reactor, Office(Recorder(reactor)), config, outbound, ask, paths.PACKAGE_CACHE)).connect()
    gc.freeze()
    gc.set_threshold(10_000)


if __name__ == "__main__":
    run("packages", assemble)
