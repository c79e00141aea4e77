"""Watching and ending processes of the host."""

import os
import select
import signal
import subprocess
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from daemons.common.threads import in_background


class Incarnation(NamedTuple):
    """A pid with the moment that it started, which tells it from a later process with the same pid."""

    pid: int
    started: str

    @classmethod
    def of(cls, pid: int) -> "Incarnation":
        return cls(pid, _status_fields(pid)[19])

    def alive(self) -> bool:
        try:
            fields = _status_fields(self.pid)
        except (FileNotFoundError, ProcessLookupError):
            return False
        return fields[19] == self.started and fields[0] != "Z"


def _status_fields(pid: int) -> list[str]:
    return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()


def wait_for_exit(pid: int, seconds: float) -> bool:
    """Sleeps in the kernel, where a wait with a timeout in `subprocess` polls."""
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return True
    try:
        poller = select.poll()
        poller.register(handle, select.POLLIN)
        return bool(poller.poll(max(0, seconds) * 1000))
    finally:
        os.close(handle)


def signal_all(pids: Collection[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def reap(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, os.WNOHANG)


def kill_with_children(process: subprocess.Popen[bytes]) -> None:
    """They pass to hostd, and a workspace cannot end while one is unreaped. A frozen one dies only once thawed."""
    children = [child.pid for child in psutil.Process(process.pid).children()]
    process.kill()
    process.wait()
    signal_all(children, signal.SIGKILL)
    for pid in children:
        in_background(_reap_once_dead, pid)


def _reap_once_dead(pid: int) -> None:
    with suppress(ChildProcessError):
        os.waitpid(pid, 0)


def kill_daemon(name: str, uid: int) -> bool:
    """Return once it is gone. A container's process may have the same uid, so its command must match too."""
    pids = [
        found.pid
        for found in psutil.process_iter(["uids", "cmdline"])
        if found.info["uids"] and found.info["uids"].real == uid and f"daemons.{name}" in (found.info["cmdline"] or ())
    ]
    signal_all(pids, signal.SIGKILL)
    return all(wait_for_exit(pid, 2) for pid in pids)
