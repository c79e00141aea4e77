"""No workspace starves the rest. The lab's limits are 1 GB of memory, 1,024 processes and 2 GB of disk."""

import json

import pytest

from tests.e2e.driving import eventually


def assert_works(workspace):
    work = "head -c 50M /dev/zero >~/f && sync ~/f && python3 -c 'bytearray(200 << 20)' && curl -sS https://allowed.test/hello"
    assert workspace.run(work, timeout=30).stdout == "hello\n"


def test_a_fork_bomb_stops_at_its_own_limit(lab, org, workspace):
    neighbour = org.workspace()
    # Every process forks until it is refused, for at most 20 seconds.
    bomb = workspace.spawn("""perl -e '
        $end = time + 20;
        while (time < $end) { defined fork or do { open F, ">>/tmp/refused"; select undef, undef, undef, 0.5 } }'""")
    eventually(
        lambda: (
            lab.run(f"test -e /run/appliance/workspaces/{workspace.id}/root/tmp/refused", check=False).returncode == 0
        )
    )
    assert 900 < int(lab.run("pgrep -c -x perl").stdout) <= 1024
    assert_works(neighbour)
    lab.run("appliance status")
    org.cli(f"ws stop {workspace.name}")
    bomb.wait(10)
    assert lab.run("pgrep -c -x perl", check=False).stdout == "0\n"


def test_a_memory_hog_is_killed_alone(org, workspace):
    neighbour = org.workspace()
    holder = neighbour.spawn(
        """python3 -c 'held = b"x" * (600 << 20); print("held", flush=True); input(); print(len(held))'"""
    )
    assert holder.stdout.readline() == b"held\n"
    assert workspace.run("""exec python3 -c 'b"x" * (1500 << 20)'""", check=False).returncode == 137
    assert holder.communicate(b"\n", 10)[0] == b"%d\n" % (600 << 20)
    assert_works(workspace)


def test_a_full_disk_is_the_workspaces_own(org, workspace):
    neighbour = org.workspace()
    filled = workspace.run("head -c 3G /dev/zero >/tmp/fill; du -m /tmp/fill", check=False)
    assert "No space left" in filled.stderr
    assert 1700 < int(filled.stdout.split()[0]) < 2048
    assert_works(neighbour)
    org.cli(f"ws stop {workspace.name}")
    org.cli(f"ws start {workspace.name}")
    workspace.run("rm /tmp/fill && sudo touch /usr/f")
    assert_works(workspace)


def test_as_the_pool_fills_creates_are_refused_and_the_heaviest_writer_is_paused_without_an_error(lab, org, workspace):
    neighbour, ballast = org.workspace(), "/var/lib/appliance/pool/ballast"
    free = json.loads(lab.run("sync; appliance status --json").stdout)["pool_free_bytes"]
    lab.run(f"fallocate -l {free - (1500 << 20)} {ballast}")
    try:
        assert "storage.pool_size" in org.cli("ws create late", check=False).stderr
        writer = workspace.spawn("head -c 1700M /dev/zero >~/fill && sync ~/fill && echo written")
        org.event("workspace.pause", workspace=workspace.name)
        assert {row["name"]: row["state"] for row in org.json("ws list")} == {
            workspace.name: "paused",
            neighbour.name: "running",
        }
        assert "paused" in workspace.run("true", check=False).stderr
        assert neighbour.run("echo small >~/f && sync ~/f && cat ~/f").stdout == "small\n"
    finally:
        lab.run(f"rm {ballast}")
    assert writer.communicate(timeout=60)[0] == b"written\n"
    org.event("workspace.resume", workspace=workspace.name)


def test_writing_over_what_a_snapshot_holds_counts_as_filling_the_pool(lab, org, workspace):
    workspace.run("head -c 300M /dev/zero >~/fill")
    org.cli(f"ws snapshot {workspace.name} full")
    ballast, free = "/var/lib/appliance/pool/ballast", json.loads(lab.run("appliance status --json").stdout)
    lab.run(f"fallocate -l {free['pool_free_bytes'] - (500 << 20)} {ballast}")
    try:
        assert "ws purge" in org.cli(f"ws snapshot {workspace.name} more", check=False).stderr
        rewrite = "dd if=/dev/zero of=fill bs=1M count=30 seek=$n conv=notrunc,fsync status=none"
        writer = workspace.spawn(f"sleep 1; for n in $(seq 0 30 270); do {rewrite} || exit; sleep 0.1; done; echo done")
        org.event("workspace.pause", workspace=workspace.name)
    finally:
        lab.run(f"rm {ballast}")
    assert writer.communicate(timeout=60)[0] == b"done\n"


@pytest.mark.parametrize(
    ("controller", "files"), [("memory", "memory.max memory.limit_in_bytes"), ("pids", "pids.max")]
)
def test_all_workspaces_together_stay_below_the_host(lab, workspace, controller, files):
    folders = f"/sys/fs/cgroup/appliance /sys/fs/cgroup/{controller}/appliance"
    limit = int(lab.run(f"for d in {folders}; do for f in {files}; do cat $d/$f; done; done", check=False).stdout)
    capacity = {"memory": "free -b | awk '/Mem/ {print $2}'", "pids": "cat /proc/sys/kernel/pid_max"}[controller]
    assert 0 < limit < int(lab.run(capacity).stdout)


def test_one_workspace_cannot_use_up_the_watches_of_all(lab, org, workspace):
    program = (
        "import ctypes; print(sum(ctypes.CDLL(None).inotify_init() >= 0 for _ in range(9000)), flush=True); input()"
    )
    hog = workspace.spawn(f"python3 -c '{program}'")
    assert int(hog.stdout.readline()) == int(lab.run("cat /proc/sys/user/max_inotify_instances").stdout) // 4
    assert org.workspace().python("import ctypes; print(ctypes.CDLL(None).inotify_init() >= 0)") == "True\n"
    hog.communicate(b"\n", 10)


def test_connections_over_the_limit_are_refused_with_a_reason_and_the_neighbour_is_served(org, workspace):
    hog = workspace.spawn("""python3 -c '
import socket
held = [socket.create_connection(("appliance.internal", 3128)) for _ in range(1024)]
print("held", flush=True)
input()'""")
    assert hog.stdout.readline() == b"held\n"
    assert "1024 connections open" in workspace.fetch("http://allowed.test/hello")
    assert org.workspace().fetch("http://allowed.test/hello") == "hello\n"
    org.event("egress.refuse", rule="workspaces.connections")
    hog.communicate(b"\n", 10)
    eventually(lambda: workspace.fetch("http://allowed.test/hello") == "hello\n")
