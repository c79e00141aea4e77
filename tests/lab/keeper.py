"""The process that owns one lab: `python -m tests.lab.keeper NAME tied|free`.

It runs in new mount and network namespaces, the latter being the outside world, so none of the lab's mounts
or links ever appear on this machine. It removes the lab when it is signalled or, if tied, when its standard
input closes, as it does even when its creator is killed outright.
"""

import ctypes
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.lab import addresses, disk, git_host
from tests.lab.commands import LabError, call
from tests.lab.host import Host
from tests.lab.plan import Plan

CLONE_NEWNS = 0x20000
CLONE_NEWNET = 0x40000000


def main(name, lifetime):
    plan = Plan.load(name)
    reasons_to_end = [_pipe_for_signals(), *([sys.stdin] if lifetime == "tied" else [])]
    plan.note_pid("keeper", os.getpid())
    with ExitStack() as cleanup:
        cleanup.callback(shutil.rmtree, plan.directory)
        _enter_new_namespaces()
        call("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", "/run")
        requests = socket.create_server("/run/keeper.sock", family=socket.AF_UNIX)
        world = cleanup.enter_context(_start_outside_world(plan))
        root = disk.mount(plan)
        cleanup.callback(call, "umount", "--lazy", root)
        git_host.give_app_key(plan, root)
        if not world.stdout.readline():
            raise LabError("the outside world did not start")
        host = Host(plan, root)
        cleanup.callback(host.kill)
        host.boot()
        _serve(requests, host, reasons_to_end)


def _enter_new_namespaces():
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWNS | CLONE_NEWNET):
        raise LabError(f"cannot make namespaces: {os.strerror(ctypes.get_errno())}")
    call("mount", "--make-rprivate", "/")


def _pipe_for_signals():
    """Signals arrive as data, so that none interrupts a boot or the clean-up half-way."""
    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(writable)
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    return readable


def _start_outside_world(plan):
    call("ip", "link", "set", "lo", "up")
    call("ip", "address", "add", f"{addresses.OUTSIDE}/32", "dev", "lo")
    # As a router with no routes, it answers "unreachable" at once instead of leaving a client to time out.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    # It ends when its input closes and, as the first process of a namespace, takes along all that it started.
    contained = ["setpriv", "--pdeathsig=KILL", "unshare", "--pid", "--fork", "--kill-child"]
    command = [*contained, sys.executable, "-m", "tests.lab.outside", plan.name]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _serve(requests, host, reasons_to_end):
    actions = {"boot": host.boot, "shut-down": host.shut_down, "kill": host.kill}
    while True:
        ready, _, _ = select.select([requests, *reasons_to_end], [], [], 0.2)
        if any(reason in ready for reason in reasons_to_end):
            return
        if host.asks_for_reboot():
            host.kill()
            host.boot()
        if ready:
            with requests.accept()[0] as connection, suppress(ConnectionError):
                connection.sendall(_attempt(actions[connection.recv(64).decode()]).encode())


def _attempt(action):
    try:
        action()
    except (LabError, OSError, subprocess.SubprocessError):
        return traceback.format_exc()
    return "done"


if __name__ == "__main__":
    main(*sys.argv[1:])
