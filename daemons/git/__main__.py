"""The git broker: git, LFS and gh for workspaces that hold no token, the validation gate, and the label."""

from functools import partial

import msgspec

from appliance import paths
from appliance.config import load_config
from appliance.git.secrets import Scanner
from appliance.policy.git import GitPolicy
from appliance.wire import hostd
from appliance.wire.git import ReachApp
from daemons.common.brokers import Brokerage
from daemons.common.calls import serve_calls
from daemons.common.computers import serve_computers
from daemons.common.links import Reactor, every, run
from daemons.common.outbound import Outbound, host_dialler
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office, Tenants
from daemons.common.threads import in_background
from daemons.git import routes
from daemons.git.broker import Broker
from daemons.git.client import Client
from daemons.git.mirrors import Mirrors
from daemons.git.storage import Storage
from daemons.git.tokens import Tokens
from daemons.git.upstream import Upstream

TICK_SECONDS = 1
TIDY_SECONDS = 15


def assemble(reactor: Reactor) -> None:
    office, storage = Office(Recorder(reactor)), Storage(paths.GIT_STATE)
    outbound = Outbound(host_dialler(reactor, load_config().network))
    broker = Broker(
        reactor, Upstream(reactor, outbound), Tokens(reactor, outbound), storage, Scanner(storage.scanner_cache)
    )
    mirrors = Mirrors(broker)
    make_client = partial(Client, broker, partial(routes.handle, mirrors), office)
    tenants = Tenants(office, make_client, ("git", msgspec.msgpack.Decoder(GitPolicy).decode))
    scanning = False

    def tick() -> None:
        nonlocal scanning
        clients = tenants.all()
        for client in clients:
            client.tick()
        if scanning != any(client.rights.gate and "secrets" in client.rights.gate.actions for client in clients):
            scanning = not scanning
            in_background(broker.scanner.warm_up if scanning else broker.scanner.close)

    def tidy() -> None:
        broker.upstream.tidy()
        broker.tokens.tidy()
        if office.is_current():
            bindings = {each.id for org in tenants.gateways.values() for each in org.broker_policy.bindings.values()}
            mirrors.tidy(bindings)
            storage.tidy(bindings)

    async def reach_app(verb: ReachApp) -> hostd.App:
        return await broker.tokens.through_hostd(
            verb.org_id, verb.host, hostd.InspectApp(verb.host, verb.staged), hostd.App
        )

    every(reactor, TICK_SECONDS, tick)
    every(reactor, TIDY_SECONDS, tidy)
    serve_calls(reactor, paths.GIT_SOCKET, {"control": {ReachApp: reach_app}})
    serve_computers(reactor, "git", tenants)
    Brokerage(reactor, "git", tenants).connect()


if __name__ == "__main__":
    run("git", assemble)
