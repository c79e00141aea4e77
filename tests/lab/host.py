"""Booting and halting the lab host, and entering it. Booting happens in the keeper's namespaces."""

import os
import resource
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

from tests.lab import addresses, cgroups, loops
from tests.lab.commands import LabError, call, wait_for

PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
# Each of these acts on the whole machine, whatever the namespace.
WITHHELD = ["sys_module", "sys_time", "sys_rawio", "mac_admin", "mac_override", "syslog", "wake_alarm"]
WITHHOLDING = ["setpriv", "--bounding-set", ",".join(f"-{name}" for name in WITHHELD)]
EXTRA_SYSTEM_CALLS = "@keyring bpf landlock_create_ruleset landlock_add_rule landlock_restrict_self"
# nsenter's own fork will not do: it stops itself for good when systemd's shutdown briefly stops its child.
FORK_AND_WAIT = 'exec 3>&2 2>/dev/null; (exec "$@" 2>&3 3>&-); exit $?'
HALT = signal.SIGRTMIN + 3
NSPAWN_ASKS_FOR_REBOOT = 133


def entering(init):
    """A prefix that runs a command in the host's namespaces and cgroups, with a clean environment.

    Its parent stays behind and ignores signals, so that signalling the process group reaches only the
    command, and the exit status is the command's own.
    """
    return [
        *cgroups.joining(hierarchy.directory for hierarchy in cgroups.of_process(init)),
        *("env", "--ignore-signal=HUP,INT,QUIT,TERM,USR1,USR2", "nsenter", "--all", f"--target={init}"),
        *("--no-fork", "/bin/sh", "-c", FORK_AND_WAIT, "enter-lab"),
        *("/usr/bin/env", "--ignore-environment", "--default-signal", "--chdir=/root"),
        *(f"PATH={PATH}", "HOME=/root", "USER=root", "LOGNAME=root", "SHELL=/bin/bash", "LANG=C.UTF-8"),
        *(f"TERM={os.environ.get('TERM', 'dumb')}", *WITHHOLDING),
    ]


class Host:
    def __init__(self, plan, root):
        self.plan = plan
        self.root = root
        self.cgroups = cgroups.Cgroups(f"appliance-lab-{plan.name}")
        self.launcher = None

    def boot(self):
        self.cgroups.create()
        _plug_in()
        layout = [f"{each.mount_point}:{each.controllers}" for each in self.cgroups.hierarchies]
        init = ["/usr/local/sbin/lab-init", "systemd" if self.plan.systemd else "plain", *layout]
        container = self._nspawn() if self.plan.systemd else self._plain_namespaces()
        self.launcher = subprocess.Popen(
            [*cgroups.joining(self.cgroups.directories), *container, *WITHHOLDING, *init],
            stdin=subprocess.DEVNULL,
            env={"PATH": PATH, "SYSTEMD_NSPAWN_TMPFS_TMP": "0"},
        )
        pid = wait_for(self._booted_init, "the host to boot")
        if self.plan.systemd:
            wait_for(Path(f"/proc/{pid}/root/run/systemd/private").exists, "systemd to start")
            # A failed unit is for the tests to judge, so the answer does not matter.
            subprocess.run([*entering(pid), "systemctl", "is-system-running", "--wait"], timeout=120)
        self.plan.note_pid("init", pid)

    def shut_down(self):
        if self.launcher.poll() is None:
            os.kill(self.plan.pid("init"), HALT)
            self.launcher.wait(timeout=120)
        self.kill()

    def kill(self):
        (self.plan.directory / "init.pid").unlink(missing_ok=True)
        # The kernel ends all of a PID namespace with its init, so nothing sees its neighbours die.
        for pid in self._children_of_launcher():
            os.kill(pid, signal.SIGKILL)
        self.cgroups.destroy()
        if self.launcher:
            self.launcher.wait()
            self.launcher = None
            _unplug()
        loops.release(self.plan.disk)

    def asks_for_reboot(self):
        return self.launcher is not None and self.launcher.poll() == NSPAWN_ASKS_FOR_REBOOT

    def _nspawn(self):
        _, open_files = resource.getrlimit(resource.RLIMIT_NOFILE)
        return [
            *("systemd-nspawn", "--quiet", f"--directory={self.root}", f"--machine={addresses.HOSTNAME}"),
            *("--register=no", "--keep-unit", "--console=pipe", "--link-journal=no", "--settings=no"),
            *("--resolv-conf=off", "--timezone=off", "--network-namespace-path=/run/netns/host"),
            *("--capability=all", f"--system-call-filter={EXTRA_SYSTEM_CALLS}"),
            f"--rlimit=NOFILE=1024:{open_files}",
        ]

    def _plain_namespaces(self):
        return [
            *("nsenter", "--net=/run/netns/host"),
            *("unshare", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork"),
            *(Path(__file__).with_name("boot-plain"), self.root),
        ]

    def _booted_init(self):
        if self.launcher.poll() is not None:
            raise LabError(f"the host's launcher ended with status {self.launcher.returncode}")
        for pid in self._children_of_launcher():
            if Path(f"/proc/{pid}/root/run/lab/booted").exists():
                return pid
        return None

    def _children_of_launcher(self):
        for pid in self.cgroups.processes():
            with suppress(OSError):  # It ended meanwhile.
                if f"\nPPid:\t{self.launcher.pid}\n" in Path(f"/proc/{pid}/status").read_text():
                    yield pid


def _plug_in():
    """Give the host a new network namespace, as a reboot would, whose one link leads to the keeper's."""
    _ip(
        "netns add host",
        "link add to-host type veth peer name eth0 netns host",
        f"address add {addresses.ROUTER}/{addresses.LINK_PREFIX} dev to-host",
        "link set to-host up",
    )
    _ip(
        "link set lo up",
        f"address add {addresses.HOST}/{addresses.LINK_PREFIX} dev eth0",
        "link set eth0 up",
        f"route add default via {addresses.ROUTER}",
        options=("-netns", "host"),
    )


def _unplug():
    _ip("link delete to-host", "netns delete host")


def _ip(*commands, options=()):
    call("ip", *options, "-batch", "-", input="\n".join(commands))
