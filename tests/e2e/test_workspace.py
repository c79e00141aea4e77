"""The main job, and a workspace's life."""

import json
import shlex
import signal

import pytest

from tests.e2e.driving import eventually


def test_real_package_managers_work_and_all_of_it_is_on_the_record(lab, org, workspace):
    installed = workspace.run("pip install six && npm install is-number && sudo apt-get install -y hello && hello")
    assert "Successfully installed six" in installed.stdout
    assert installed.stdout.endswith("Hello, world!\n")
    assert workspace.run("node -p 'require(\"is-number\")(5)'").stdout == "true\n"
    refused = workspace.run("pip install --retries 1 -i https://unlisted.test/simple nothing", check=False)
    assert "unlisted.test:443 is not on the allowlist" in refused.stderr

    org.event("egress.refuse", host="unlisted.test", workspace=workspace.name)
    reached = {event["host"] for event in org.events("egress.open", outcome="allow", workspace=workspace.name)}
    assert reached == {"pypi.lab.test", "files.lab.test", "npm.lab.test", "apt.lab.test"}
    assert "host=files.lab.test" in lab.run("appliance audit tail").stdout
    assert f"{org.name} ({org.id}): ok" in lab.run("appliance audit verify").stdout


def test_exec_passes_on_input_both_outputs_and_the_exit_status(workspace):
    done = workspace.run("tr a-z A-Z; echo oops >/dev/stderr; exit 42", stdin=b"quiet\n", check=False)
    assert (done.stdout, done.stderr, done.returncode) == ("QUIET\n", "oops\n", 42)


def test_exec_carries_large_binary_streams_whole(lab, workspace):
    script = (
        f"head -c 60M /dev/urandom >/tmp/sent; {workspace.command('cat')} </tmp/sent | cmp - /tmp/sent; rm /tmp/sent"
    )
    assert lab.run(f"set -eo pipefail; {script}").returncode == 0


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_exec_passes_on_signals(workspace, number):
    running = workspace.spawn(f"trap 'echo caught; exit 7' {number.name}; echo ready; while :; do sleep 0.1; done")
    assert running.stdout.readline() == b"ready\n"
    running.send_signal(number)
    assert (running.stdout.read(), running.wait(10)) == (b"caught\n", 7)


def test_exec_ends_as_a_local_command_would(lab, org, workspace):
    assert workspace.run("kill -KILL $$", check=False).returncode == 137
    missing = lab.run(f"appliance ws exec {workspace.name} --org {org.name} -- no-such-program", check=False)
    assert (missing.returncode, "not found" in missing.stderr) == (127, True)
    assert lab.run(f"{workspace.command('yes')} | head -n 1", timeout=20).stdout == "y\n"
    assert lab.run(f"{workspace.command('exit 3')} <&-", check=False).returncode == 3
    assert lab.run(f"{workspace.command('echo')} >/dev/full", check=False).stderr.startswith("Error: cannot write")
    assert workspace.run("sleep 300 & echo left", timeout=20).stdout == "left\n"


def test_a_command_is_hung_up_when_its_caller_dies(lab, workspace):
    lab.run(f"{workspace.command('exec sleep 987')} & until pgrep -fx 'sleep 987'; do sleep 0.1; done; kill -KILL $!")
    eventually(lambda: lab.run("pgrep -fx 'sleep 987'", check=False).returncode == 1)


def test_the_record_names_the_program_and_never_its_arguments(lab, org, workspace):
    workspace.run("true sk-in-an-argument")
    assert org.event("workspace.exec")["program"] == "bash"
    lab.run(f"appliance ws exec {workspace.name} --org {org.name} -- KEY=sk-in-an-argument true", check=False)
    assert (
        lab.run("grep -rl sk-in-an-argument /var/lib/appliance/audit /var/log/appliance", check=False).returncode == 1
    )


def test_the_shell_has_a_terminal_that_follows_the_window(lab, org, workspace):
    program = f"""
import os, pty, termios
pid, master = pty.fork()
if not pid:
    os.execvp("appliance", ["appliance", "ws", "shell", "{workspace.name}", "--org", "{org.name}"])
def until(text, seen=b""):
    while text not in seen:
        seen += os.read(master, 4096)
until(b"dev@{workspace.name}")
termios.tcsetwinsize(master, (33, 111))
os.write(master, b"sleep 0.3; sh -c 'stty size; exec sleep 600'\\n")
until(b"33 111")
os.write(master, b"\\x03")
until(b"$ ")
os.write(master, b"sudo id -un; exit 9\\n")
until(b"root\\r")
print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
"""
    assert lab.run(f"python3 -c {shlex.quote(program)}", timeout=30).stdout == "9\n"


def test_everything_written_survives_a_stop_and_a_start(org, workspace):
    workspace.run("echo home >~/f; echo tmp >/tmp/f; sudo sh -c 'echo system >/usr/f; rm /usr/bin/tmux'")
    workspace.run(
        "setsid -f bash -c 'trap \"echo saved >~/g; exit\" TERM; while :; do sleep 0.1; done' >/dev/null 2>&1"
    )
    org.cli(f"ws stop {workspace.name}")
    assert org.json("ws list")[0]["state"] == "stopped"
    org.cli(f"ws start {workspace.name}")
    assert workspace.run("cat ~/f /tmp/f /usr/f ~/g; test ! -e /usr/bin/tmux").stdout.split() == [
        "home",
        "tmp",
        "system",
        "saved",
    ]
    assert workspace.fetch("https://allowed.test/hello") == "hello\n"
    assert org.workspace().run("test -e /usr/bin/tmux && test ! -e /usr/f").returncode == 0


def test_a_new_workspace_inherits_nothing_from_a_removed_one_of_the_same_name_and_address(lab, org):
    first = org.workspace("twin")
    org.cli("egress allow unlisted.test --ws twin")
    first.run("echo secret | sudo tee ~/f /usr/f /tmp/f")
    first.fetch("https://other.unlisted.test/")
    eventually(lambda: org.json("approvals list"))
    download = first.drip("unlisted.test")
    first.fetch("https://allowed.test/hello", proxy=False)
    tracked = f"grep 'src={first.address} ' /proc/net/nf_conntrack || true"
    assert org.in_network(tracked).stdout != ""

    org.cli("ws rm twin --purge --yes")
    assert download.wait(5) != 0
    assert org.in_network(tracked).stdout == ""
    assert lab.run(f"find /run/appliance /var/lib/appliance/pool /sys/fs/cgroup -name '*{first.id}*'").stdout == ""
    second = org.workspace("twin")
    assert (second.address, second.id != first.id) == (first.address, True)
    assert second.run("cat ~/f /usr/f /tmp/f", check=False).stdout == ""
    assert org.json("approvals list") == []
    assert "unlisted.test" not in second.run("appliance why").stdout
    assert "403" in second.fetch("https://unlisted.test/hello")
    assert org.event("egress.refuse", host="unlisted.test")["workspace_id"] == second.id


def test_creates_at_once_each_get_their_own_address_and_one_name_wins_once(lab, org):
    lab.run(f"for n in a b c d d d; do appliance ws create $n --org {org.name} & done; wait")
    rows = org.json("ws list")
    assert [(row["name"], row["state"]) for row in rows] == [(name, "running") for name in "abcd"]
    assert len({row["address"] for row in rows}) == 4


def test_a_damaged_volume_blocks_only_its_own_workspace(lab, org, workspace):
    neighbour = org.workspace()
    org.cli(f"ws stop {workspace.name}")
    lab.run(f"dd if=/dev/zero of=/var/lib/appliance/pool/volumes/{workspace.id}.img bs=4k count=1 conv=notrunc")
    assert "xfs_repair" in org.cli(f"ws start {workspace.name}", check=False).stderr
    org.event("workspace.start", outcome="error")
    assert workspace.name in lab.run("appliance status").stdout
    assert neighbour.fetch("https://allowed.test/hello") == "hello\n"


def test_an_unknown_volume_is_kept_and_reported(lab):
    stray = "/var/lib/appliance/pool/volumes/ws_00000000000000000000.img"
    lab.put(stray, "someone's data")
    assert "ws_00000000000000000000" in lab.run("sleep 1.5; appliance status").stdout
    lab.run(f"rm {stray}")


def test_the_api_runs_commands_within_its_limits(lab, org, workspace):
    def post(body):
        url = f"http://api/v1/orgs/{org.name}/workspaces/{workspace.name}/exec"
        curl = f"curl -s --unix-socket /run/appliance/control/operator.sock --json @- {url}"
        return json.loads(lab.run(curl, stdin=json.dumps(body).encode()).stdout)

    assert post({"command": ["sh", "-c", "cat; echo $A >&2; exit 3"], "stdin": "é", "env": {"A": "b"}}) == {
        "exit_status": 3, "stdout": "é", "stderr": "b\n"
    }  # fmt: skip
    assert "killed after 0.5 seconds" in post({"command": ["sleep", "986"], "timeout": 0.5})["error"]
    assert "over 16 MB" in post({"command": ["yes"]})["error"]
    assert "over the limit" in post({"command": ["cat"], "stdin": "x" * (17 << 20)})["error"]
    assert "NUL" in post({"command": ["a\0b"]})["error"]
    eventually(lambda: workspace.run("pgrep -x 'sleep|yes'", check=False).returncode == 1)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ws create 'my app' --org acme", "not a valid workspace name"),
        ("ws create demo", "choose one with --org"),
        ("ws create demo --org acne", "did you mean acme"),
        ("ws create demo --owner nobody@acme.test", "no member nobody@acme.test"),
        ("ws exec nothing -- true", "no workspace named nothing"),
        ("org rm acme", "inventory"),
        ("member add not-an-address --org acme", "not an email address"),
        ("credential set key --org acme", "has 0"),
        ("credential set key sk-123 --org acme", "standard input"),
        ("egress allow '*.com' --org acme", "public suffix"),
        ("egress allow a.test --for 5 --org acme", "with a unit"),
        ("egress revoke x.allowed.test --org acme", "allow *.allowed.test"),
        ("policy set egress.mode obsrve --org acme", "did you mean observe"),
        ("approvals allow req_1", "no request"),
    ],
)
def test_a_mistake_gets_its_cause_and_no_traceback(lab, arguments, cause):
    failed = lab.run(f"appliance {arguments}", check=False)
    assert (failed.returncode, failed.stderr.count("\n")) == (1, 1)
    assert cause in failed.stderr


def test_removing_asks_first(org, workspace):
    assert "--yes" in org.cli(f"ws rm {workspace.name}", check=False).stderr
    assert workspace.run("echo here").stdout == "here\n"
