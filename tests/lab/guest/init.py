#!/usr/bin/python3
"""The lab host's first process. It makes the host fit to run containers, then becomes its init.

Usage: lab-init systemd|plain MOUNT-POINT:CONTROLLERS...
"""

import os
import signal
import stat
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

HALT = signal.SIGRTMIN + 3
SECONDS_TO_STOP = 20


def mount(*arguments):
    subprocess.run(["mount", "--mkdir", *arguments], check=True)


def mount_sys(hierarchies):
    """Everything is read-only but the cgroups, whose roots here are the lab's own."""
    subprocess.run(["umount", "--lazy", "/sys"], check=True)
    mount("-t", "sysfs", "sysfs", "/sys")
    mount("-o", "remount,bind,ro", "/sys")
    if "/sys/fs/cgroup" not in hierarchies:
        mount("-t", "tmpfs", "-o", "mode=755", "tmpfs", "/sys/fs/cgroup")
    for mount_point, controllers in hierarchies.items():
        kind = ("cgroup", "-o", controllers) if controllers else ("cgroup2",)
        mount("-t", *kind, "cgroup", mount_point)


def mount_proc():
    """Of the kernel's settings only the network's are writable, for they belong to the writer's namespace."""
    whole = "/run/lab/whole/proc"
    # A user namespace may mount proc only if an uncovered copy is mounted already. It need not be reachable.
    mount("-t", "proc", "proc", whole)
    mount("--bind", f"{whole}/sys/net", "/proc/sys/net")
    mount("-t", "tmpfs", "-o", "ro", "tmpfs", "/run/lab/whole")


def make_devices():
    os.mknod("/dev/loop-control", stat.S_IFCHR | 0o600, os.makedev(10, 237))
    for number in range(256):
        os.mknod(f"/dev/loop{number}", stat.S_IFBLK | 0o600, os.makedev(7, number))


def reap():
    """Collect the children that have ended, and say whether any remain."""
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def be_plain_init():
    while signal.sigwait({signal.SIGCHLD, HALT}) != HALT:
        reap()
    with suppress(ProcessLookupError):
        os.kill(-1, signal.SIGTERM)
    deadline = time.monotonic() + SECONDS_TO_STOP
    while reap() and time.monotonic() < deadline:
        time.sleep(0.02)


def leave_root_cgroup(hierarchies):
    """Under cgroup v2, a group that holds processes cannot hand controllers to its children."""
    for mount_point, controllers in hierarchies.items():
        if not controllers:
            scope = Path(mount_point, "init.scope")
            scope.mkdir()
            (scope / "cgroup.procs").write_text("0")


def main(kind, *layout):
    hierarchies = dict(entry.split(":") for entry in layout)
    mount_sys(hierarchies)
    mount_proc()
    make_devices()
    if kind == "systemd":
        Path("/run/lab/booted").touch()
        os.execv("/lib/systemd/systemd", ["/lib/systemd/systemd"])

    leave_root_cgroup(hierarchies)
    Path("/run/sshd").mkdir()
    subprocess.run(["/usr/sbin/sshd"], check=True)
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD, HALT})
    Path("/run/lab/booted").touch()
    be_plain_init()


if __name__ == "__main__":
    main(*sys.argv[1:])
