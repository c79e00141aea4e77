"""The control group above all workspaces, which keeps them together below the host's capacity."""

import os
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from appliance.config import GIB
from appliance.errors import Unavailable

PARENT = "appliance"
_ROOT = Path("/sys/fs/cgroup")


@cache
def unified() -> bool:
    return (_ROOT / "cgroup.controllers").exists()


def _folder(controller: str) -> Path:
    return _ROOT / PARENT if unified() else _ROOT / controller / PARENT


def can_limit_swap() -> bool:
    return (_folder("memory") / ("memory.swap.max" if unified() else "memory.memsw.limit_in_bytes")).exists()


def limit_all_workspaces() -> None:
    memory = psutil.virtual_memory().total
    memory -= min(memory // 2, max(GIB, memory // 10))
    processes = min(int(Path(f"/proc/sys/kernel/{name}").read_text()) for name in ("pid_max", "threads-max")) * 3 // 4
    if unified():
        try:
            (_ROOT / "cgroup.subtree_control").write_text("+cpu +io +memory +pids")
        except OSError as error:
            raise Unavailable(
                f"cannot enable the cpu, io, memory and pids controllers in {_ROOT} ({error.strerror}); in a "
                "container, delegate all four and keep processes out of its root control group"
            ) from error
        limits = {"memory.max": memory, "pids.max": processes, "cpu.weight": 25}
    else:
        limits = {"memory.limit_in_bytes": memory, "pids.max": processes, "cpu.shares": 256}
    for name, value in limits.items():
        folder = _folder(name.partition(".")[0])
        folder.mkdir(exist_ok=True)
        folder.chmod(0o755)
        (folder / name).write_text(str(value))


def delegate(workspace_id: str, uid: int) -> None:
    """Let the workspace make groups below its own. The files that hold its own limits stay the host's."""
    for folder in [_ROOT / PARENT / workspace_id] if unified() else _ROOT.glob(f"*/{PARENT}/{workspace_id}"):
        for name in (".", "cgroup.procs", "cgroup.subtree_control", "cgroup.threads", "tasks"):
            with suppress(FileNotFoundError):
                os.chown(folder / name, uid, uid)


def thaw_delegated(workspace_id: str) -> None:
    """Under cgroup v1, a process in a group that the workspace has frozen outlasts even SIGKILL."""
    for state in (_ROOT / "freezer" / PARENT / workspace_id).glob("*/**/freezer.state"):
        with suppress(OSError):
            state.write_text("THAWED")


def use_of(workspace_id: str) -> tuple[float, int, int]:
    """CPU seconds, bytes of memory that cannot simply be dropped, and processes."""

    def read(controller: str, name: str) -> str:
        return (_folder(controller) / workspace_id / f"{controller}.{name}").read_text()

    def table(controller: str) -> dict[str, str]:
        return dict(line.split() for line in read(controller, "stat").splitlines())

    if unified():
        seconds = int(table("cpu")["usage_usec"]) / 1e6
        memory = int(read("memory", "current")) - int(table("memory")["inactive_file"])
    else:
        seconds = int(read("cpuacct", "usage")) / 1e9
        memory = int(read("memory", "usage_in_bytes")) - int(table("memory")["total_inactive_file"])
    return seconds, max(0, memory), int(read("pids", "current"))


def processes(workspace_id: str) -> set[int]:
    lists = (_folder("pids") / workspace_id).glob("**/cgroup.procs")
    return {int(pid) for listed in lists for pid in listed.read_text().split()}


def unwritten_bytes(workspace_id: str = "") -> int:
    """What one workspace has written, or all have, that has not reached the pool yet."""
    figures = dict(line.split() for line in (_folder("memory") / workspace_id / "memory.stat").read_text().splitlines())
    prefix = "file" if unified() else "total"
    return int(figures[f"{prefix}_dirty"]) + int(figures[f"{prefix}_writeback"])
