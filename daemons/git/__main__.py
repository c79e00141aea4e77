"""The git broker."""

import socket
from functools import partial

from appliance.audit.events.git import GitFlood
from daemons.common.brokers import Brokerage, Caller
from daemons.common.links import Reactor, run
from daemons.common.recorder import Recorder
from daemons.common.tenants import Office, Tenants


class Client(Caller):
    flood = GitFlood

    def take(self, listener: str, connection: socket.socket) -> None:
        connection.close()


def assemble(reactor: Reactor) -> None:
    office = Office(Recorder(reactor))
    Brokerage(reactor, "git", Tenants(office, partial(Client, office), ("git", bytes))).connect()


if __name__ == "__main__":
    run("git", assemble)
