"""A workspace that can reach both the gateway and its peers, which run on the lab host with their logs on.

The peers get a link of their own into the workspace. It has no bridge and no firewall, which favours them.
"""

import functools
import os
import re
from dataclasses import dataclass

from appliance.addresses import GATEWAY
from tests.e2e.driving import Org, eventually
from tests.lab.addresses import OUTSIDE

PEERS_ADDRESS = "10.78.0.1"
LOGS = "/var/lib/containers/peer-logs"
"""On a real filesystem, as the record is."""

SQUID = f"""
http_port {PEERS_ADDRESS}:3128
acl listed dstdomain .allowed.test
acl ports port 8443 8444
http_access allow listed ports
http_access deny all
cache deny all
max_filedescriptors 8192
access_log stdio:{LOGS}/squid.log
cache_log {LOGS}/squid.errors
pid_filename none
pinger_enable off
"""
# HAProxy cannot answer CONNECT, so the client skips that step and it judges by the TLS name.
HAPROXY = f"""
global
    maxconn 4000
    log stdout format raw local0
    tune.pipesize 1048576
listen proxy
    bind {PEERS_ADDRESS}:8443-8444
    mode tcp
    log global
    option tcplog
    option splice-response
    timeout client 1m
    timeout server 1m
    timeout connect 5s
    tcp-request inspect-delay 5s
    tcp-request content accept if {{ req.ssl_sni allowed.test }}
    tcp-request content reject
    server origin {OUTSIDE}
"""
UNBOUND = f"""
server:
    interface: {PEERS_ADDRESS}@5354
    access-control: 0.0.0.0/0 allow
    username: ""
    chroot: ""
    pidfile: ""
    use-syslog: no
    logfile: {LOGS}/unbound.log
    log-replies: yes
    module-config: iterator
    local-zone: "." refuse
    local-zone: "test." refuse
    local-zone: "allowed.test." redirect
    local-data: "allowed.test. A {GATEWAY}"
"""
DNSMASQ = (
    "dnsmasq --keep-in-foreground --conf-file=/dev/null --no-resolv --no-hosts --bind-interfaces --user=root "
    f"--pid-file= --listen-address={PEERS_ADDRESS} --port=5353 --address=/allowed.test/{GATEWAY} "
    f"--log-queries --log-async --log-facility={LOGS}/dnsmasq.log"
)


@dataclass(frozen=True)
class Side:
    name: str
    address: str
    port: int
    pids: str
    """A command that prints them."""
    events: str
    """A command that prints how many it has written."""


class Stage:
    def __init__(self, lab):
        self.lab, self.org = lab, Org(lab)
        self.org.cli("egress allow '*.allowed.test' allowed.test:8443 allowed.test:8444 allowed.test:8445")
        self.workspace = self.org.workspace()
        lab.run(
            f"""set -e
            printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d
            apt-get update -qq
            export DEBIAN_FRONTEND=noninteractive
            apt-get install -qq --no-install-recommends squid haproxy dnsmasq-base unbound
            install -d -m 777 {LOGS}
            ip link add peers type veth peer name peers netns {self.workspace.init_pid}
            ip address add {PEERS_ADDRESS}/30 dev peers; ip link set peers up
            nsenter -t {self.workspace.init_pid} -n sh -c 'ip address add 10.78.0.2/30 dev peers; ip link set peers up'
            """,
            timeout=300,
        )

    def ours(self, daemon, port):
        return Side(
            "appliance",
            GATEWAY,
            port,
            f"pgrep -u appliance-{daemon},appliance-audit",
            f"appliance audit export --type {daemon}. --org {self.org.name} | wc -l",
        )

    def start(self, name, port, command, version, configuration=None):
        if configuration:
            self.lab.put(f"/etc/bench-{name}.conf", configuration)
        output = f"-p StandardOutput=append:{LOGS}/{name}.out"
        self.lab.run(f"systemd-run --unit bench-{name} -p LimitNOFILE=16384 {output} {command}")
        eventually(lambda: self.lab.run(f"ss -Hltun src {PEERS_ADDRESS}:{port}").stdout, 20)
        number = re.search(r"\d+\.\d+(\.\d+)?", self.lab.run(version).stdout)[0]
        pids = f"systemctl show --value -p MainPID bench-{name}"
        log = "out" if name == "haproxy" else "log"
        return Side(f"{name} {number}", PEERS_ADDRESS, port, pids, f"wc -l <{LOGS}/{name}.{log}")

    @functools.cached_property
    def proxies(self):
        return [
            self.ours("egress", 3128),
            self.start("squid", 3128, "squid -N -f /etc/bench-squid.conf", "squid -v", SQUID),
            self.start("haproxy", 8443, "haproxy -db -f /etc/bench-haproxy.conf", "haproxy -v", HAPROXY),
        ]

    @functools.cached_property
    def resolvers(self):
        self.workspace.run("apt-get install -qq dnsperf", root=True)
        return [
            self.ours("dns", 53),
            self.start("dnsmasq", 5353, DNSMASQ, "dnsmasq --version"),
            self.start("unbound", 5354, "unbound -d -c /etc/bench-unbound.conf", "unbound -V", UNBOUND),
        ]

    def cpu_seconds(self, side):
        stats = self.lab.run(f"for pid in $({side.pids}); do cat /proc/$pid/stat; done").stdout.splitlines()
        return sum(sum(map(int, stat.rpartition(")")[2].split()[11:13])) for stat in stats) / os.sysconf("SC_CLK_TCK")

    def events(self, sides):
        return [int(self.lab.run(side.events).stdout) for side in sides]


@functools.cache
def stage(lab):
    return Stage(lab)
