import os
import sys
import threading
from functools import partial
from pathlib import Path

from tests.lab import addresses
from tests.lab.outside import dns, echo, services, web
from tests.lab.outside.serving import Journal, TcpServer, UdpServer
from tests.lab.outside.tls import TlsServer
from tests.lab.plan import Plan


def main(name):
    plan = Plan.load(name)
    journal = Journal(plan.seen)
    registries = {site.name: site for layer in plan.registries for site in Path(layer).iterdir()}
    sites = partial(web.Handler, registries, services.start(plan))
    servers = [
        UdpServer(53, dns.OverUdp, journal),
        TcpServer(53, dns.OverTcp, journal),
        TcpServer(80, sites, journal),
        TlsServer(443, sites, journal, Path(plan.authority)),
        TcpServer(addresses.ECHO_PORT, echo.Echo, journal),
    ]
    for server in servers:
        threading.Thread(target=server.serve_forever).start()
    print("listening", flush=True)
    sys.stdin.read()
    os._exit(0)  # Threads that are in the middle of an answer are not waited for.


main(*sys.argv[1:])
