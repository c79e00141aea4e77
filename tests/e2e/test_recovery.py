"""Daemons die, hang and restart; the host reboots."""

import json

import pytest

from tests.e2e.driving import Org, daemon_pid, eventually, supervise
from tests.lab import Lab


@pytest.mark.parametrize("daemon", ["hostd", "control", "audit", "dns", "egress"])
def test_a_killed_daemon_comes_back_and_workspaces_keep_running(lab, org, workspace, daemon):
    shell = workspace.spawn("echo ready; read; echo alive")
    assert shell.stdout.readline() == b"ready\n"
    download, init, killed = workspace.drip(), workspace.init_pid, daemon_pid(lab, daemon)
    lab.run(f"kill -KILL {killed}; while kill -0 {killed}; do sleep 0.01; done")
    lab.wait_until_healthy()
    assert daemon_pid(lab, daemon) not in ("", killed)
    assert (workspace.init_pid, shell.communicate(b"\n", 10)[0]) == (init, b"alive\n")
    assert (download.poll() is None) == (daemon != "egress")
    for proxy in (True, False):
        assert workspace.fetch("https://allowed.test/hello", proxy) == "hello\n"
    workspace.fetch(f"http://{lab.outside_address}/", proxy=False)
    org.event("firewall.drop", destination=lab.outside_address)
    download.terminate()
    org.cli("audit verify")


@pytest.mark.parametrize("daemon", ["audit", "egress"])
def test_a_request_made_while_a_daemon_restarts_waits_for_it(lab, workspace, daemon):
    waiting = workspace.spawn("echo ready; read; curl -sS https://allowed.test/hello")
    assert waiting.stdout.readline() == b"ready\n"
    lab.run(f"kill -KILL {daemon_pid(lab, daemon)}")
    assert waiting.communicate(b"\n", 20)[0] == b"hello\n"


def test_nothing_is_granted_while_the_record_is_down_but_tightening_goes_through(lab, org, workspace):
    download = workspace.drip()
    waiting = workspace.spawn("echo ready; read; curl -s http://allowed.test/unrecorded http://unlisted.test/")
    assert waiting.stdout.readline() == b"ready\n"
    supervise(lab, "stop", "audit")
    try:
        seen = len(lab.seen())
        answers = waiting.communicate(b"\n", 30)[0].decode()
        assert "cannot be recorded" in answers
        assert "not on the allowlist" in answers
        assert lab.seen()[seen:] == []
        assert "cannot be recorded" in org.cli("egress allow unlisted.test", check=False).stderr
        assert "cannot be recorded" in workspace.run("true", check=False).stderr
        org.cli("egress revoke allowed.test")
        assert download.wait(2) != 0
    finally:
        supervise(lab, "start", "audit")
    org.event("policy.rule", pattern="allowed.test", after=None)
    org.event("egress.refuse", host="unlisted.test")
    assert org.json("policy explain unlisted.test")["outcome"] == "deny"


def test_a_revocation_stops_a_proxy_that_does_not_confirm_it(lab, org, workspace):
    download, frozen = workspace.drip(), daemon_pid(lab, "egress")
    lab.run(f"kill -STOP {frozen}")
    org.cli("egress revoke allowed.test")
    assert daemon_pid(lab, "egress") != frozen
    assert download.wait(2) != 0


def test_what_a_removed_workspace_left_queued_is_never_charged_to_its_successor(lab, org):
    first = org.workspace()
    supervise(lab, "stop", "egress")
    try:
        first.run("curl -s -m 1 http://unlisted.test/left-behind", check=False)
        org.cli(f"ws rm {first.name} --purge --yes")
        second = org.workspace()
        org.cli(f"egress allow unlisted.test --ws {second.name}")
    finally:
        supervise(lab, "start", "egress")
    lab.wait_until_healthy()
    assert second.address != first.address
    assert second.fetch("http://unlisted.test/hello") == "hello\n"
    assert not any(entry.get("path") == "/left-behind" for entry in lab.seen())
    eventually(lambda: lab.run("sleep 1.2") and org.workspace().address == first.address)


def test_a_workspace_whose_init_dies_is_started_again(lab, org, workspace):
    workspace.run("echo kept >~/f")
    lab.run(f"kill -KILL {workspace.init_pid}")
    org.event("workspace.start", actor="appliance")
    lab.wait_until_healthy()
    assert workspace.run("cat ~/f").stdout == "kept\n"


def test_after_a_reboot_everything_returns_by_itself():
    with Lab() as lab:
        org = Org(lab)
        running, stopped = org.workspace(), org.workspace()
        org.cli(f"ws stop {stopped.name}")
        for boot, clean in enumerate([True, False]):
            running.run(f"echo {boot} >>~/boots; echo {boot} | sudo tee -a /usr/boots")
            lab.reboot(clean=clean)
            lab.wait_until_healthy()
            assert [row["state"] for row in org.json("ws list")] == ["running", "stopped"]
            assert running.fetch("https://allowed.test/hello", proxy=False) == "hello\n"
            assert "403" in running.fetch("https://unlisted.test/hello")
        assert running.run("cat ~/boots /usr/boots").stdout.split() == ["0", "1", "0", "1"]
        # With nothing started at the next boot, whatever is signed was signed by the shutdown.
        lab.run("systemctl disable appliance-hostd appliance")
        lab.reboot()
        assert daemon_pid(lab, "audit") == ""
        for chain in json.loads(lab.run("appliance audit verify --json").stdout):
            assert (chain["ok"], chain["signed_lines"]) == (True, chain["lines"])


def test_the_slow_safeguards(lab, org, workspace):
    """Four that each take up to a minute, so they share one."""
    download = workspace.spawn(
        "curl -sN https://allowed.test/drip https://allowed.test/drip >/dev/null; echo cut; read; curl -s http://allowed.test/hello"
    )
    org.event("egress.open")
    lab.run(f"appliance audit checkpoint && {workspace.command('true')}")
    lines = org.json("audit verify")[0]["lines"]
    rules = org.in_network("iptables-legacy -S").stdout
    org.in_network("iptables-legacy -P FORWARD ACCEPT; iptables-legacy -I INPUT -j ACCEPT")
    hung = daemon_pid(lab, "dns")
    lab.run(f"kill -STOP {hung}")
    supervise(lab, "stop", "control")
    try:
        # A hung daemon is restarted; flushed rules are put back; a chain that grew is signed.
        eventually(lambda: daemon_pid(lab, "dns") not in ("", hung), 30)
        eventually(lambda: org.events("firewall.restore"), 70)
        assert org.in_network("iptables-legacy -S").stdout == rules
        eventually(lambda: org.json("audit verify")[0]["signed_lines"] >= lines, 70)
        # A proxy whose policy has gone a minute unconfirmed closes its tunnels and refuses new ones.
        assert download.stdout.readline() == b"cut\n"
        assert b"no current policy" in download.communicate(b"\n", 10)[0]
    finally:
        supervise(lab, "start", "control")


@pytest.mark.long
@pytest.mark.parametrize("daemon", ["hostd", "control"])
def test_a_kill_at_any_moment_of_a_create_or_remove_leaves_nothing_half_done(lab, org, daemon):
    for step in range(12):
        work = f"appliance ws create w --org {org.name}; appliance ws rm w --purge --yes --org {org.name}"
        lab.run(f"({work}) & sleep 0.{8 + 4 * step:02}; kill -KILL {daemon_pid(lab, daemon)}; wait")
        lab.wait_until_healthy()
        for row in eventually(
            lambda: all(row["state"] == "running" for row in org.json("ws list")) and [org.json("ws list")], 30
        )[0]:
            lab.run(f"appliance ws exec {row['name']} --org {org.name} -- curl -f https://allowed.test/hello")
            org.cli(f"ws rm {row['name']} --purge --yes")
        eventually(
            lambda: (
                not lab.run(
                    "ls /run/appliance/workspaces /var/lib/appliance/pool/volumes | grep ws_", check=False
                ).stdout
            ),
            30,
        )


@pytest.mark.long
def test_a_larger_pool_and_volume_are_grown_and_an_operators_pool_is_never_replaced():
    with Lab() as lab:
        workspace = Org(lab).workspace()
        workspace.run("echo kept >~/f")
        lab.run("""set -e; appliance-daemons halt
            sed -i 's/"pool_bytes": .*[0-9]/"pool_bytes": 13958643712/' /etc/appliance/config.json
            sed -i 's/"disk_bytes": .*[0-9]/"disk_bytes": 3221225472/' /etc/appliance/config.json
            appliance-daemons start""")
        lab.wait_until_healthy()
        assert json.loads(lab.run("appliance status --json").stdout)["pool_bytes"] > 12.5 * 2**30
        assert int(workspace.run("df -m --output=size ~ | tail -n 1").stdout) > 2900

        own = "mount -o loop,nouuid /var/lib/appliance/mine.img /var/lib/appliance/pool"
        lab.run(
            f"appliance-daemons halt; mv /var/lib/appliance/{{pool,mine}}.img; sleep 1; {own}; appliance-daemons start"
        )
        lab.wait_until_healthy()
        lab.run("appliance-daemons halt; umount /var/lib/appliance/pool; appliance-daemons start")
        eventually(lambda: "mount your filesystem" in lab.run("appliance status", check=False).stdout, 20)
        lab.run(f"test ! -e /var/lib/appliance/pool.img && {own}")
        eventually(lambda: workspace.run("cat ~/f", check=False).stdout == "kept\n", 30)
