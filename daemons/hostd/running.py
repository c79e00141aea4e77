"""A running workspace, and what is done to its processes."""

import os
import signal
import time
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from appliance.config import Image
from appliance.wire.hostd import WorkspaceSpec
from daemons.hostd import cgroups, kernel, runc
from daemons.hostd.bundle import first_uid
from daemons.hostd.processes import Incarnation, signal_all, wait_for_exit
from daemons.hostd.programs import run

GRACE_SECONDS = 5
_SHARES_OF_KERNEL_COUNTS = 4


@dataclass
class Workspace:
    spec: WorkspaceSpec
    image: Image
    init: Incarnation
    paused: bool = False
    entries: int = field(default_factory=time.monotonic_ns)
    """Counts commands and connections, from a number that no earlier start had."""
    unattended: set[int] = field(default_factory=set)

    @property
    def identity(self) -> dict[str, Any]:
        return identity_of(self.spec)


def identity_of(spec: WorkspaceSpec) -> dict[str, Any]:
    return {"chain": spec.org.id, "org": spec.org.name, "workspace": spec.name, "workspace_id": spec.id}


def share_out_kernel_counts(init: int) -> None:
    """Watches and namespaces are counted against the host's root, which owns every workspace's user namespace."""
    limits = Path("/proc/sys/user").glob("max_*")
    script = "; ".join(f"echo {int(path.read_text()) // _SHARES_OF_KERNEL_COUNTS} >{path}" for path in limits)
    # These files show the writer's own namespace. /proc is mounted afresh, since a container's is read-only.
    run("unshare", "--mount-proc", "nsenter", "--user", "--target", str(init), "sh", "-ec", script)


def end_processes(workspace: Workspace, grace: float) -> None:
    """The init's end takes everything with it, so the others are first given time to save their work."""
    if grace and not workspace.paused:
        others = set(runc.processes(workspace.spec.id)) - {workspace.init.pid}
        signal_all(others, signal.SIGTERM)
        # Interactive shells ignore TERM, and end on a hang-up.
        signal_all([pid for pid in others if _leads_a_terminal(pid)], signal.SIGHUP)
        deadline = time.monotonic() + grace
        for pid in others:
            wait_for_exit(pid, deadline - time.monotonic())
    signal_all([workspace.init.pid], signal.SIGKILL)
    if workspace.paused:
        runc.resume(workspace.spec.id)
    cgroups.thaw_delegated(workspace.spec.id)
    wait_for_exit(workspace.init.pid, GRACE_SECONDS)


def _leads_a_terminal(pid: int) -> bool:
    with suppress(OSError):
        return os.getsid(pid) == pid and Path(f"/proc/{pid}/fd/0").readlink().is_relative_to("/dev/pts")
    return False


def permit_sudo(workspace: Workspace, permitted: bool) -> None:
    """Takes effect on running shells too: setuid stops working, and whatever is already privileged is ended."""
    init = workspace.init.pid
    kernel.within_mounts(Path(f"/proc/{init}/ns/mnt"), lambda: kernel.honour_setuid(Path("/"), permitted))
    if permitted:
        return
    user = first_uid(workspace.spec) + workspace.image.uid
    # Frozen, so that nothing forks between being listed and being killed.
    if not workspace.paused:
        runc.pause(workspace.spec.id)
    try:
        others = set(runc.processes(workspace.spec.id)) - {init}
        signal_all([pid for pid in others if _is_privileged(pid, user)], signal.SIGKILL)
    finally:
        if not workspace.paused:
            runc.resume(workspace.spec.id)


def _is_privileged(pid: int, user: int) -> bool:
    with suppress(OSError, psutil.NoSuchProcess):
        capable = "CapPrm:\t0000000000000000" not in Path(f"/proc/{pid}/status").read_text(errors="replace")
        return capable or set(psutil.Process(pid).uids()) != {user}
    return False
