"""The DNS filter and the proxy, with real clients."""

import shlex

import pytest

from appliance.addresses import GATEWAY
from tests.e2e.driving import eventually, fresh_name


def dig(workspace, arguments):
    """Debian's dig, run in the workspace's network."""
    return workspace.lab.run(f"nsenter -t {workspace.init_pid} -n dig @{GATEWAY} +tries=1 {arguments}").stdout


def seen_about(lab, name):
    return [entry for entry in lab.seen() if name in str(entry)]


@pytest.fixture(scope="module")
def with_dig(lab):
    lab.run("apt-get update -qq && apt-get install -qq --no-install-recommends dnsutils")


@pytest.mark.parametrize("transport", ["+notcp", "+tcp"])
def test_the_filter_refuses_unlisted_names_records_them_and_asks_nobody(lab, org, workspace, with_dig, transport):
    secret, listed = f"{fresh_name('secret')}.unlisted.test", f"{fresh_name('listed')}.allowed.test"
    org.cli(f"egress allow {listed}")
    refusal = dig(workspace, f"{transport} {secret} TXT")
    assert "status: REFUSED" in refusal
    assert f"(Prohibited): ({secret} is not on the allowlist" in refusal
    assert dig(workspace, f"{transport} +short {listed.upper()}.") == f"{GATEWAY}\n"
    org.event("dns.query", host=secret, outcome="deny", query_type="TXT", workspace=workspace.name)
    assert seen_about(lab, secret) == seen_about(lab, listed) == []
    # The control: the outside's resolver does note a name that is dialled.
    workspace.fetch(f"http://{listed}/hello")
    assert any(entry["kind"] == "dns" for entry in seen_about(lab, listed))


def test_a_flood_of_lookups_costs_the_neighbour_none_of_its_own(org, workspace):
    query = "bytes.fromhex('000101000001000000000000') + b'\\x07allowed\\x04test\\0\\0\\1\\0\\1'"
    start = f"import socket, time; s = socket.socket(2, 2); s.connect(('{GATEWAY}', 53)); q = {query}\n"
    flooding = start + "print(flush=True); end = time.time() + 3\nwhile time.time() < end: s.send(q)"
    neighbour, flood = org.workspace(), workspace.spawn(f"python3 -c {shlex.quote(flooding)}")
    flood.stdout.readline()
    asking = start + "s.settimeout(2); print(sum(bool(s.send(q) and s.recv(512)) for _ in range(400)))"
    assert neighbour.python(asking) == "400\n"
    assert flood.wait(10) == 0


def test_streams_to_the_filter_are_limited_and_time_out(workspace):
    program = f"""
import select, socket
streams = [socket.create_connection(("{GATEWAY}", 53)) for _ in range(33)]
print(streams[32].recv(1), select.select(streams[:32], [], [], 1)[0], len(select.select(streams[:1], [], [], 15)[0]))
"""
    assert workspace.python(program) == "b'' [] 1\n"


def test_the_proxy_decides_for_clients_that_use_its_variables_and_those_that_do_not(lab, org, workspace):
    host = f"{fresh_name('h')}.unlisted.test"
    for scheme in ("http", "https"):
        for proxy in (True, False):
            assert workspace.fetch(f"{scheme}://allowed.test/hello", proxy) == "hello\n"
            assert "hello" not in workspace.fetch(f"{scheme}://{host}/hello", proxy)
    # Past the DNS filter, straight to the gateway.
    pinned = f"curl -sS --noproxy '*' --resolve {host}:80:{GATEWAY} --resolve {host}:443:{GATEWAY}"
    assert f"{host}:80 is not on the allowlist" in workspace.run(f"{pinned} http://{host}/").stdout
    assert "access denied" in workspace.run(f"{pinned} https://{host}/", check=False).stderr
    assert "not on port 7007" in workspace.fetch("http://allowed.test:7007/")
    assert (
        workspace.run("node -e 'fetch(\"https://allowed.test/hello\").then(r => r.text()).then(console.log)'").stdout
        == "hello\n\n"
    )
    assert seen_about(lab, host) == []


def test_observe_lets_through_and_records_what_deny_would_refuse(org, workspace):
    org.cli("policy set egress.mode observe")
    for proxy in (True, False):
        assert workspace.fetch("https://unlisted.test/hello", proxy) == "hello\n"
    assert "deny mode would refuse it" in org.event("egress.open", host="unlisted.test", outcome="observe")["reason"]
    org.event("dns.query", host="unlisted.test", outcome="observe")
    workspace.fetch("http://allowed.test:7007/", proxy=False)
    org.event("egress.open", host="allowed.test", port=7007, outcome="observe")
    workspace.run("exec 3<>/dev/tcp/unlisted.test/7007; printf 'not http\\n\\n' >&3; cat <&3")
    assert "needs a rule like HOST:7007" in org.event("egress.refuse", port=7007)["reason"]
    for brokered in ("github.com", "api.anthropic.com"):
        assert "broker" in workspace.fetch(f"http://{brokered}/")
    assert org.json("approvals list") == []


def test_an_allowed_name_cannot_front_for_another(lab, org, workspace):
    host = f"{fresh_name('h')}.unlisted.test"
    fronted = workspace.run(f"curl -sS --connect-to ::allowed.test: https://{host}/hello", check=False)
    assert "access denied" in fronted.stderr
    assert f"its TLS names {host}" in org.event("egress.refuse")["reason"]
    assert workspace.run(f"curl -sS -H 'Host: {host}' http://allowed.test/hello").stdout == "hello\n"
    assert "not on the allowlist" in workspace.run(f"curl -sS -p -H 'Host: {host}' http://allowed.test/hello").stdout
    assert seen_about(lab, host) == []


def test_another_protocol_works_through_a_rule_with_a_port(org, workspace):
    talk = """
import socket
s = socket.create_connection(("db.unlisted.test", 7007), 5)
greeting = s.recv(6)
s.sendall(b"ping\\n")
s.shutdown(socket.SHUT_WR)
print((greeting + s.makefile("rb").read()).decode(), end="")
"""
    assert workspace.python(talk, check=False) == ""
    org.cli("egress allow db.unlisted.test")
    assert workspace.python(talk, check=False) == ""
    assert "needs a rule like HOST:7007" in workspace.run("appliance why").stdout
    org.cli("egress revoke db.unlisted.test")
    org.cli("egress allow db.unlisted.test:7007")
    assert workspace.python(talk) == "hello\nping\nbye\n"
    closed = org.event("egress.close", host="db.unlisted.test", port=7007)
    assert (closed["bytes_out"], closed["bytes_in"]) == (5, 15)
    assert "not on port 443" in workspace.run("curl -s https://db.unlisted.test/; appliance why").stdout


@pytest.mark.parametrize("url", ["https://allowed.test", "http://allowed.test"])
def test_large_transfers_arrive_whole_both_ways(workspace, url):
    script = f"head -c 40M /dev/urandom >f && curl -sSf --data-binary @f {url}/echo | cmp - f"
    assert workspace.run(f"{script} && curl -sSf {url}/bytes/200000000 | wc -c").stdout == "200000000\n"


@pytest.mark.long
def test_gigabytes_pass_in_constant_memory(lab, workspace):
    assert workspace.run("curl -sSf https://allowed.test/bytes/5000000000 | wc -c").stdout == "5000000000\n"
    assert int(lab.run("ps -o rss= -u appliance-egress").stdout) < 200_000


@pytest.mark.long
def test_a_tunnel_may_stay_idle_for_minutes(org, workspace):
    org.cli("egress allow allowed.test:7007")
    idle = "exec 3<>/dev/tcp/allowed.test/7007; sleep 200; echo late >&3; head -n 2 <&3"
    assert workspace.run(idle, timeout=260).stdout == "hello\nlate\n"


def test_revoking_closes_what_it_no_longer_allows_and_nothing_else(org, workspace):
    org.cli("egress allow unlisted.test")
    kept, cut = workspace.drip(), workspace.drip("unlisted.test")
    org.cli("egress revoke unlisted.test")
    assert cut.wait(2) != 0
    assert kept.poll() is None
    kept.terminate()
    assert org.event("egress.close", host="unlisted.test")["outcome"] == "deny"
    change = org.event("policy.rule", pattern="unlisted.test")
    assert (change["before"], change["after"]) == ("allow unlisted.test (the organisation)", None)


def test_a_timed_rule_ends_its_connections_when_it_expires(org, workspace):
    org.cli("egress allow unlisted.test --for 3s")
    assert workspace.drip("unlisted.test").wait(6) != 0
    assert "403" in workspace.fetch("https://unlisted.test/hello")
    org.event("policy.rule", pattern="unlisted.test", reason="it expired")


def test_presets_are_defaults_that_an_admin_can_change(org, workspace):
    assert org.json("policy show")["presets"] == {
        "npm": True, "pypi": True, "apt": True, "open-vsx": True, "vscode": False, "jetbrains": False
    }  # fmt: skip
    org.cli("egress revoke npm.lab.test")
    eventually(lambda: "403" in workspace.fetch("https://npm.lab.test/is-number"))
    org.cli("egress allow --preset npm")
    assert "is-number" in workspace.fetch("https://npm.lab.test/is-number")
    org.cli("egress allow --preset vscode")
    assert org.json("policy explain https://update.code.visualstudio.com/x")["rule"].endswith("(preset vscode)")
