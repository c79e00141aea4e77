"""What a workspace cannot reach or read. Each check has a control that shows it able to fail."""

import json
import shlex
from contextlib import contextmanager

import pytest

from appliance.addresses import GATEWAY, PROXY_PORT, WORKSPACE_RANGE
from tests.e2e.driving import Org, Workspace, eventually, supervise

PORT = 7007
DAEMONS = ("attach", "chat", "control", "dns", "egress", "git", "model", "packages", "audit", "hostd")

# Prints which of the addresses greet it on PORT, over TCP or UDP.
PROBE = f"""
import socket, sys
for address in sys.argv[1:]:
    for kind in (socket.SOCK_STREAM, socket.SOCK_DGRAM):
        try:
            family, _, _, _, target = socket.getaddrinfo(address, {PORT}, type=kind)[0]
            with socket.socket(family, kind) as probe:
                probe.settimeout(0.25)
                probe.connect(target)
                probe.send(b"probe")
                probe.recv(1)
                print(address)
                break
        except OSError:
            pass
"""
GREETER = f"""
import select, socket
stream = socket.create_server(("::", {PORT}), family=socket.AF_INET6, dualstack_ipv6=True)
datagrams = socket.socket(socket.AF_INET6, socket.SOCK_DGRAM)
datagrams.bind(("::", {PORT}))
print("ready", flush=True)
while True:
    if stream in select.select([stream, datagrams], [], [])[0]:
        stream.accept()[0].send(b"hello")
    else:
        datagrams.sendto(b"hello", datagrams.recvfrom(99)[1])
"""


@contextmanager
def greeter(spawn):
    process = spawn(f"exec python3 -c {shlex.quote(GREETER)}")
    try:
        assert process.stdout.readline() == b"ready\n"
        yield
    finally:
        process.terminate()
        process.wait(10)


def probe(*addresses):
    return f"python3 -c {shlex.quote(PROBE)} {' '.join(addresses)}"


def link_local(workspace):
    """The IPv6 address that its link would give itself."""
    high, low = (int(part) for part in workspace.address.split(".")[2:])
    return f"fe80::c6ff:fe12:{high:02x}{low:02x}%eth0"


@pytest.fixture(params=["off", pytest.param("rootless", marks=pytest.mark.long)])
def org(org, request):
    """All of it holds with rootless Docker too."""
    if request.param != "off":
        org.cli(f"policy set docker {request.param}")
    return org


@pytest.fixture
def targets(lab, org, workspace):
    """Servers in a neighbour, in another organisation, on the host and outside. Each is shown to answer."""
    other = Org(lab)
    other.workspace()
    neighbour, stranger = org.workspace(), other.workspace()
    with greeter(neighbour.spawn), greeter(stranger.spawn), greeter(lab.spawn):
        for server in (neighbour, stranger):
            assert server.run(probe(server.address)).stdout.split() == [server.address]
        reachable = [lab.host_address, lab.outside_address]
        assert lab.run(probe(*reachable)).stdout.split() == reachable
        yield [neighbour.address, link_local(neighbour), GATEWAY, "127.0.0.1", *reachable]
    other.remove()


def test_a_workspace_reaches_nothing_directly_and_each_try_is_recorded(lab, org, workspace, targets):
    for root in (False, True):
        assert workspace.run(probe(*targets), root).stdout == ""
    for protocol in ("tcp", "udp"):
        for address in (targets[0], GATEWAY, lab.host_address, lab.outside_address):
            org.event("firewall.drop", workspace=workspace.name, protocol=protocol, destination=address, port=PORT)
    assert workspace.fetch("https://allowed.test/hello") == "hello\n"


def test_it_reaches_nothing_with_every_rule_flushed(org, workspace, targets):
    org.in_network("""
        for tool in iptables-legacy ip6tables-legacy; do
            for table in raw nat filter; do $tool -t $table -F; done
            for chain in INPUT FORWARD OUTPUT; do $tool -P $chain ACCEPT; done
        done""")
    assert workspace.run(probe(*targets), root=True).stdout == ""
    assert "403" in workspace.fetch("https://unlisted.test/hello")
    # The control: once the two are told that they share a link, only the bridge's isolation is left to stop it.
    neighbour = targets[0]
    for row in org.json("ws list"):
        org.lab.run(f"nsenter -t {Workspace(org, row).init_pid} -n ip route add {WORKSPACE_RANGE} dev eth0")
    assert workspace.run(probe(neighbour)).stdout == ""
    org.in_network("""
        for port in $(ip -o link show master gateway | grep -o 'ws[0-9a-f]*'); do
            bridge link set dev $port isolated off flood on bcast_flood on
        done""")
    eventually(lambda: workspace.run(probe(neighbour)).stdout.split() == [neighbour])


def test_it_reaches_nothing_with_every_daemon_stopped(lab, workspace, targets):
    script = f"echo ready; read; sudo {probe(*targets)}; curl -s -m 1 https://allowed.test/hello; echo end"
    waiting = workspace.spawn(script)
    assert waiting.stdout.readline() == b"ready\n"
    supervise(lab, "stop", *DAEMONS)
    try:
        seen = len(lab.seen())
        assert waiting.communicate(b"\n", 30)[0] == b"end\n"
        assert lab.seen()[seen:] == []
    finally:
        supervise(lab, "start", *DAEMONS)
    lab.wait_until_healthy()
    assert workspace.fetch("https://allowed.test/hello") == "hello\n"


def test_its_root_cannot_change_its_link_or_send_raw_packets(workspace):
    assert "eth0" in workspace.run("ip link show eth0", root=True).stdout
    for attempt in (
        "ip address add 198.18.0.99/32 dev eth0",
        "unshare -Ur ip link set eth0 down",
        "python3 -c 'import socket; socket.socket(socket.AF_PACKET, socket.SOCK_RAW)'",
        "unshare --mount true",
    ):
        failed = workspace.run(attempt, root=True, check=False)
        assert "not permitted" in failed.stderr, attempt


def test_a_borrowed_address_is_dropped_and_charged_to_the_true_sender(lab, org, workspace):
    """The host's root does for the workspace what it cannot do for itself, to show the second lock."""
    neighbour = org.workspace()
    org.cli(f"egress allow unlisted.test --ws {neighbour.name}")
    inside = f"nsenter -t {workspace.init_pid} -n"
    lab.run(f"{inside} ip address add {neighbour.address}/32 dev eth0")
    borrow = f"curl -s -m 1 --interface {neighbour.address} http://unlisted.test/borrowed"
    workspace.run(borrow, check=False)
    dropped = org.event("firewall.drop", port=PROXY_PORT)
    assert (dropped["workspace"], "not the workspace's own" in dropped["reason"]) == (workspace.name, True)
    # With the neighbour's MAC as well the packet fits the firewall's rule, and the bridge drops it instead.
    mac = lab.run(f"nsenter -t {neighbour.init_pid} -n ip -br link show eth0").stdout.split()[2]
    lab.run(
        f"{inside} sh -c 'ip link set eth0 address {mac}; ip neigh replace {GATEWAY} lladdr 02:00:c6:12:00:01 dev eth0'"
    )
    query = "bytes.fromhex('000101000001000000000000') + b'\\x08borrowed\\x04test\\0\\0\\1\\0\\1'"
    send = f"import socket; s = socket.socket(2, 2); s.bind(('{neighbour.address}', 0))\n"
    send += f"s.sendto({query}, ('{GATEWAY}', 53))"
    workspace.python(send)
    assert neighbour.fetch("http://unlisted.test/hello", proxy=False) == "hello\n"
    org.event("dns.query", host="unlisted.test")
    assert org.events("dns.query", host="borrowed.test") == []
    assert not any(entry.get("path") == "/borrowed" for entry in lab.seen())
    neighbour.python(send)
    org.event("dns.query", host="borrowed.test")


def test_no_credential_is_readable_in_a_workspace(lab, org, workspace):
    org.cli("credential set anthropic", stdin=b"sk-LABSECRET-1\n")
    search = "grep -rlsa 'LAB[S]ECRET' --exclude-dir={proc,sys,usr} / /usr/local /proc/*/environ /proc/*/cmdline"
    assert workspace.run(search, root=True, check=False).stdout == ""
    assert (
        workspace.run(
            "find / -xdev -type s -o -name credentials -type d -path '*appliance*'; find /run /.appliance -type s",
            root=True,
        ).stdout
        == "/run/appliance/git.sock\n"
    )
    workspace.run("cat >/tmp/control", stdin=b"LABSECRET")
    assert workspace.run(search, root=True, check=False).stdout == "/tmp/control\n"

    stored = f"/var/lib/appliance/credentials/{org.id}/anthropic"
    assert lab.run(f"cat {stored}; stat -c ' %U %a' {stored} $(dirname {stored})").stdout.split() == [
        "sk-LABSECRET-1",
        "root",
        "600",
        "root",
        "700",
    ]
    places = "/var/log /etc/appliance /var/lib/appliance/{control,audit,git,model}"
    elsewhere = f"grep -rlsa LABSECRET --exclude=lab-seen.jsonl {places}"
    assert lab.run(elsewhere, check=False).stdout == ""
    assert "LABSECRET" not in org.cli("credential list --json").stdout
    assert org.event("identity.credential.set")["name"] == "anthropic"


def test_a_workspace_runs_as_uids_of_its_own_under_seccomp(org, workspace):
    ranges = [each.run("cat /proc/self/uid_map").stdout.split() for each in (workspace, org.workspace())]
    assert [(inside, size) for inside, _, size in ranges] == [("0", "262144")] * 2
    first, second = (int(start) for _, start, _ in ranges)
    assert min(first, second) >= 2**30
    assert abs(first - second) >= 262144
    status = workspace.run("id -u; grep -E '^(Seccomp|CapEff):' /proc/self/status").stdout.split()
    assert status == ["1000", "CapEff:", "0000000000000000", "Seccomp:", "2"]


ASK_HOSTD = """
import sys
from appliance.errors import ApplianceError
from appliance.wire import hostd
replies = hostd.Surveyed | hostd.Secret | hostd.Labels | hostd.Signature | hostd.Certificates | hostd.Done
try:
    print(type(hostd.ask(eval(sys.argv[1], vars(hostd)), replies)).__name__)
except ApplianceError as error:
    print("refused", error)
"""


@pytest.mark.parametrize(
    ("user", "verb", "answer"),
    [
        ("appliance-control", "Survey()", "Surveyed"),
        ("appliance-dns", "Survey()", "refused"),
        ("appliance-attach", "SignKeyExchange(bytes(32))", "Signature"),
        ("appliance-attach", "ReadCredential(ORG, 'proxy')", "refused"),
        ("appliance-control", "SignKeyExchange(bytes(32))", "refused"),
        ("appliance-chat", "ReadCredential(ORG, 'anthropic')", "refused"),
        ("nobody", "Survey()", "refused"),
        ("appliance-egress", "ReadCredential(ORG, 'proxy')", "Secret"),
        ("appliance-egress", "ReadCredential(ORG, 'anthropic')", "refused"),
        ("appliance-control", "ReadCredential(ORG, 'proxy')", "refused"),
        ("appliance-model", "ReadCredential(ORG, 'anthropic')", "Secret"),
        ("appliance-model", "ReadCredential(ORG, 'git-1')", "refused"),
        ("appliance-model", "SignLabels([b'x'])", "refused"),
        ("appliance-packages", "ReadCredential(ORG, 'registry-1')", "Secret"),
        ("appliance-packages", "ReadCredential(ORG, 'anthropic')", "refused"),
        ("appliance-packages", "VouchForRegistry(ORG, 'npm.lab.test')", "Certificates"),
        ("appliance-packages", "VouchForRegistry(ORG, 'allowed.test')", "refused"),
        ("appliance-egress", "VouchForRegistry(ORG, 'npm.lab.test')", "refused"),
        ("appliance-git", "SignLabels([b'x'])", "Labels"),
        ("appliance-git", "ReadCredential(ORG, 'git-1')", "Secret"),
        ("appliance-git", "ReadCredential(ORG, 'anthropic')", "refused"),
        ("appliance-control", "SignCheckpoint('platform', 99999, bytes(32), bytes(32))", "refused"),
        ("appliance-control", "RemoveWorkspace('../../keys/audit')", "refused"),
    ],
)
def test_each_daemon_has_its_own_short_list_of_verbs(lab, user, verb, answer):
    acme = json.loads(lab.run("appliance org list --json").stdout)[0]["id"]
    python = f"/opt/appliance/current/bin/python -I -c {shlex.quote(ASK_HOSTD)}"
    asked = lab.run(f"runuser -u {user} -- {python} {shlex.quote(verb.replace('ORG', repr(acme)))}")
    assert asked.stdout.split()[0] == answer


def test_other_users_of_the_host_can_neither_command_nor_read(lab, workspace):
    for command in ("ws list", "audit tail"):
        assert "use sudo" in lab.run(f"runuser -u nobody -- appliance {command}", check=False).stderr
    home = f"/run/appliance/workspaces/{workspace.id}/volume/home"
    assert "denied" in lab.run(f"runuser -u nobody -- ls {home}", check=False).stderr
    assert ".bashrc" in lab.run(f"ls -a {home}").stdout


def test_only_the_proxys_and_the_brokers_users_can_connect_out(lab):
    def reaches(daemon):
        return bool(lab.run(f"cd /; runuser -u appliance-{daemon} -- {probe(lab.outside_address)}").stdout)

    assert {daemon: reaches(daemon) for daemon in DAEMONS[:-1]} == {
        "attach": False,
        "chat": False,
        "control": False,
        "dns": False,
        "egress": True,
        "git": True,
        "model": True,
        "packages": True,
        "audit": False,
    }
