"""The lab's own promises. Other tests' evidence is only as good as these."""

import signal
import subprocess
from pathlib import Path

import pytest

from tests.lab import CommandFailed, Lab, cache, cgroups, checkout
from tests.lab.commands import call, wait_for

RUN = checkout.ROOT / "tests/lab/run"


@pytest.fixture(scope="module", params=[True, False], ids=["systemd", "plain"])
def blank(request):
    with Lab(installed=False, systemd=request.param) as lab:
        yield lab


def test_a_script_gets_its_input_and_returns_its_output_and_status(blank):
    done = blank.run("cat; echo oops >&2; exit 3", stdin=b"given", check=False)
    assert (done.stdout, done.stderr, done.returncode) == ("given", "oops\n", 3)
    with pytest.raises(CommandFailed, match="oops"):
        blank.run("echo oo''ps >&2; false")


def test_a_signal_reaches_a_spawned_script(blank):
    with blank.spawn("trap 'exit 7' TERM; echo ready; while sleep 0.1; do :; done") as process:
        process.stdout.readline()
        process.terminate()
        process.communicate()
    assert process.returncode == 7


def test_a_script_that_is_stopped_and_continued_still_ends(blank):
    assert blank.run("(sleep 0.2; kill -CONT $$) & kill -STOP $$; echo on", timeout=10).stdout == "on\n"


def test_a_blank_host_lacks_what_the_installer_must_fetch(blank):
    assert blank.run("type -p runc gcc mmdebstrap mkfs.xfs iptables", check=False).stdout == ""
    assert blank.run("cat /proc/1/comm").stdout == ("systemd\n" if blank.systemd else "lab-init\n")


def test_the_outside_world_has_one_link_and_no_route_beyond_it(blank):
    routes = call(*blank.outside_command("ip", "route")).splitlines()
    assert [route.split()[:3] for route in routes] == [["10.77.1.0/24", "dev", "to-host"]]


def test_only_the_network_settings_of_the_kernel_are_writable(blank):
    assert blank.run("find /proc/sys -path /proc/sys/net -prune -o -type f -writable -print").stdout == ""
    blank.run("unshare --net sysctl net.ipv4.ip_forward=1")


def test_a_nested_container_can_mount_proc_and_sysfs(blank):
    blank.run("unshare -Urmpnf sh -c 'mount -t proc proc /mnt && mount -t sysfs -o ro sysfs /srv'")


def test_the_outside_world_notes_all_that_it_receives(blank):
    assert blank.run("curl -sS -d sent https://any.name.unlisted.test/echo").stdout == "sent"
    about_it = [entry for entry in blank.seen() if "any.name.unlisted.test" in entry.values()]
    assert {entry["kind"] for entry in about_it} == {"dns", "tls", "http"}
    assert about_it[-1]["body"] == "sent"
    assert len(blank.run("lab-seen").stdout.splitlines()) == len(blank.seen())


def test_the_sites_send_the_bytes_asked_for_over_one_connection(blank):
    urls = "http://allowed.test/bytes/3000000 -o /dev/null http://allowed.test/bytes/0 -o /dev/null"
    assert blank.run(f"curl -sS -w '%{{size_download}}:%{{num_connects}} ' {urls}").stdout == "3000000:1 0:0 "


def test_the_echo_service_speaks_first_and_last(blank):
    client = blank.outside_command("socat", "-", f"TCP:{blank.outside_address}:7007")
    assert call(*client, input="mine\n") == "hello\nmine\nbye\n"


def test_ssh_reaches_the_host_from_the_outside_world(blank):
    connection = call("ssh", "-F", blank.ssh_config, blank.ssh_host, "echo $SSH_CONNECTION").split()
    assert (connection[0], connection[2]) == (blank.outside_address, blank.host_address)


@pytest.mark.parametrize("clean", [True, False])
def test_a_reboot_keeps_only_the_disk_and_only_a_clean_one_gives_warning(blank, clean):
    blank.put("/etc/kept", "on disk")
    blank.run("rm -f /etc/warned; touch /run/lost; ip link add lost type bridge")
    with blank.spawn("trap 'echo >/etc/warned; exit' TERM; echo ready; sleep 60 & wait") as process:
        process.stdout.readline()
        blank.reboot(clean)
    assert blank.run("cat /etc/kept; ls /run/lost /sys/class/net/lost", check=False).stdout == "on disk"
    assert (blank.run("test -e /etc/warned", check=False).returncode == 0) == clean


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_is_left_however_the_run_ends(ending, tmp_path):
    image = f"{tmp_path.name}.img"
    script = f"truncate -s 1M {image}; losetup -f {image}; grep -o 'labs/[^/]*' /proc/1/mountinfo; sleep 60"
    with subprocess.Popen([RUN, "--blank", "-c", script], stdout=subprocess.PIPE, text=True) as run:
        name = Path(run.stdout.readline().strip()).name
        groups = cgroups.Cgroups(f"appliance-lab-{name}").directories
        assert all(group.exists() for group in groups)
        assert image in call("losetup", "--list")
        run.send_signal(ending)
    wait_for(lambda: not (cache.LABS / name).exists(), "the lab to be removed")
    assert not any(group.exists() for group in groups)
    assert image not in call("losetup", "--list")
