"""The model proxy."""

import gc
import resource

from appliance import paths
from appliance.config import load_config
from daemons.common.brokers import Brokerage
from daemons.common.calls import serve_calls
from daemons.common.computers import serve_computers
from daemons.common.links import Reactor, run
from daemons.common.outbound import Outbound, host_dialler
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office
from daemons.model.assembly import build
from daemons.model.desk import Desk
from daemons.model.keys import read_from_hostd

_RESERVED_DESCRIPTORS = 512


def assemble(reactor: Reactor) -> None:
    config = load_config()
    capacity = (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _RESERVED_DESCRIPTORS) * 2 // 5
    outbound = Outbound(host_dialler(reactor, config.network))
    office = Office(Recorder(reactor))
    proxy, tenants = build(
        reactor, office, config, outbound, read_from_hostd, paths.MODEL_STATE, paths.CA_BUNDLE, capacity
    )
    serve_calls(reactor, paths.MODEL_SOCKET, Desk(proxy, tenants).handlers())
    serve_computers(reactor, "model", tenants)
    Brokerage(reactor, "model", tenants).connect()
    gc.freeze()
    gc.set_threshold(10_000)


if __name__ == "__main__":
    run("model", assemble)
