import gzip
import os
import pwd
import subprocess

import pytest

from appliance.install.host import storage
from appliance.install.host.lockout import reasons_a_key_would_fail
from appliance.install.host.packages import missing_packages
from appliance.install.host.preflight import KERNEL_FEATURES, id_problems, kernel_problems, system_problems
from appliance.install.host.storage import GIB, Disk

READY = {
    "etc/os-release": "ID=linuxmint\nID_LIKE='ubuntu debian'\n",
    "proc/self/status": "CapEff:\t000001fffeffffff\n",
    "dev/loop-control": "",
    "proc/sys/user/max_user_namespaces": "1000\n",
}


@pytest.mark.parametrize(
    "cgroups",
    [
        {"sys/fs/cgroup/cgroup.controllers": "cpu io memory pids\n"},
        {f"sys/fs/cgroup/{name}/tasks": "" for name in ("cpu", "memory", "pids")},
    ],
)
def test_a_ready_machine_passes_with_either_cgroup_layout(machine, cgroups):
    assert list(system_problems(machine(READY | cgroups), "5.19.0-1-amd64")) == []


def test_everything_missing_is_named_at_once(machine):
    problems = list(system_problems(machine({"etc/os-release": "ID=fedora\n"}), "5.4.0"))
    causes = ["not Debian", "5.4.0", "CAP_SYS_ADMIN", "loop-control", "User namespaces", "cpu", "memory", "pids"]
    assert all(cause in problem for cause, problem in zip(causes, problems, strict=True))


def test_a_kernel_feature_may_be_built_in_loadable_or_loaded(machine):
    others = [option for module, option in KERNEL_FEATURES.items() if module not in ("xfs", "veth", "xt_bpf")]
    options = "".join(f"\nCONFIG_{option}=y" for option in others) + "\nCONFIG_VETH=m"
    root = machine({"proc/config.gz": gzip.compress(options.encode()), "lib/modules/6/modules.dep": "fs/xfs.ko.xz:"})
    [problem] = kernel_problems(root, "6")
    assert "lacks veth, xt_bpf:" in problem
    assert list(kernel_problems(machine({"sys/module/veth/x": "", "sys/module/xt_bpf/x": ""}), "6")) == []


@pytest.mark.parametrize(
    ("file", "line", "clashes"),
    [
        ("subuid", "ada:100000:65536", False),
        ("subuid", f"ada:{2**30 - 10}:10", False),
        ("subuid", f"ada:{2**30 - 10}:11", True),
        ("subgid", "ada:1:4294967294", True),
        ("subgid", f"ada:{2**31}:65536", False),
        ("passwd", f"ada:x:{2**31 - 1}:100::/:/bin/sh", True),
        ("passwd", "ada:x:1000:1000::/:/bin/sh\n\n+::::::", False),
    ],
)
def test_host_ids_must_be_clear_of_the_workspaces(machine, file, line, clashes):
    assert bool(list(id_problems(machine({f"etc/{file}": line})))) is clashes


@pytest.mark.parametrize(
    ("disk", "stated", "size"),
    [
        (Disk("ext4", 61 * GIB), None, 30 * GIB),
        (Disk("ext4", 9000 * GIB), None, 200 * GIB),
        (Disk("ext4", 7 * GIB), None, 4 * GIB),
        (Disk("ext4", 0, has_image=True, pool_file=30 * GIB), None, 30 * GIB),
        (Disk("ext4", 10 * GIB, has_image=True, pool_file=30 * GIB), 40 * GIB, 40 * GIB),
        (Disk("ext4", 3 * GIB, own_pool=("xfs", 500 * GIB)), 40 * GIB, 500 * GIB),
    ],
)
def test_pools_that_fit(disk, stated, size):
    assert (storage.pool_size(disk, stated), list(storage.problems(disk, stated))) == (size, [])


@pytest.mark.parametrize(
    ("disk", "stated", "words"),
    [
        (Disk("ext4", 5 * GIB), None, "needs 6.0G and has 5.0G free"),
        (Disk("ext4", 50 * GIB, pool_file=30 * GIB), 20 * GIB, "cannot shrink"),
        (Disk("overlay", 50 * GIB), None, "is on overlay"),
        (Disk("ext4", 50 * GIB, own_pool=("ext4", 50 * GIB)), None, "cannot clone"),
    ],
)
def test_pools_that_do_not(disk, stated, words):
    [problem] = storage.problems(disk, stated)
    assert words in problem


def test_dockers_runc_is_used_and_a_half_installed_package_is_not():
    wanted, listing = ["gcc", "kmod", "runc"], "installed gcc\nunpacked kmod\n"
    assert missing_packages(wanted, listing, has_runc=True) == ["kmod"]
    assert missing_packages(wanted, listing, has_runc=False) == ["kmod", "runc"]


SSHD = {
    "pubkeyauthentication": ["yes"],
    "authenticationmethods": ["any"],
    "permitrootlogin": ["without-password"],
    "authorizedkeysfile": ["%h/keys-%u", "other"],
    "strictmodes": ["yes"],
}


@pytest.fixture
def operator(tmp_path):
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", tmp_path / "key"], check=True)
    (tmp_path / "key.pub").rename(tmp_path / "keys-ada")
    return pwd.struct_passwd(("ada", "x", os.getuid(), os.getgid(), "", str(tmp_path), "/bin/sh"))


@pytest.mark.parametrize(
    ("settings", "prefix", "mode", "words"),
    [
        ({"pubkeyauthentication": ["no"]}, "", 0o600, "takes no keys"),
        ({"authenticationmethods": ["publickey,password"]}, "", 0o600, "more than a key"),
        ({"authorizedkeysfile": ["none"]}, "", 0o600, "no ssh key"),
        ({}, "# ", 0o600, "no ssh key"),
        ({}, 'command="echo log in as admin" ', 0o600, "no ssh key"),
        ({}, "", 0o666, "others can write"),
    ],
)
def test_harden_needs_a_key_that_sshd_would_take(operator, tmp_path, settings, prefix, mode, words):
    assert list(reasons_a_key_would_fail(operator, SSHD)) == []
    keys = tmp_path / "keys-ada"
    keys.write_text(prefix + keys.read_text())
    keys.chmod(mode)
    [reason] = reasons_a_key_would_fail(operator, SSHD | settings)
    assert words in reason
