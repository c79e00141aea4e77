"""The container engine. No other module knows that it is runc."""

import socket
import subprocess
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from appliance import paths
from appliance.errors import Unavailable
from daemons.hostd.processes import kill_with_children, wait_for_exit
from daemons.hostd.programs import ENVIRONMENT, run

LAUNCH_SECONDS = 30
_RUNC = ("runc", "--root", str(paths.RUNC_ROOT))
_NOTHING = (subprocess.DEVNULL,) * 3


def _launch(scratch: Path, arguments: list[str], workspace_id: str, stdio: Sequence[int]) -> int:
    """Start a detached process, which inherits the given streams and becomes our child. Return its pid."""
    log, pid_file = scratch / "log", scratch / "pid"
    command = [*_RUNC, "--log", str(log), "--log-format", "json", *arguments, "--detach", "--pid-file", str(pid_file)]
    with subprocess.Popen(
        [*command, workspace_id], env=ENVIRONMENT, stdin=stdio[0], stdout=stdio[1], stderr=stdio[2], umask=0o022
    ) as runc:
        if not wait_for_exit(runc.pid, LAUNCH_SECONDS):
            kill_with_children(runc)
            raise Unavailable(f"it did not start within {LAUNCH_SECONDS} seconds")
    if runc.returncode:
        said = [msgspec.json.decode(line)["msg"] for line in log.read_bytes().splitlines()] if log.exists() else []
        raise Unavailable(said[-1] if said else f"runc ended with status {runc.returncode}")
    return int(pid_file.read_text())


def start(workspace_id: str, folder: Path, container: dict[str, Any]) -> int:
    (folder / "config.json").write_bytes(msgspec.json.encode(container))
    with TemporaryDirectory(dir=folder) as scratch:
        return _launch(Path(scratch), ["run", "--bundle", str(folder)], workspace_id, _NOTHING)


def execute(workspace_id: str, process: dict[str, Any], stdio: Sequence[int]) -> int:
    with TemporaryDirectory(dir=paths.RUN) as scratch:
        return _launch(Path(scratch), _exec_arguments(Path(scratch), process), workspace_id, stdio)


def execute_on_terminal(workspace_id: str, process: dict[str, Any], rows: int, columns: int) -> tuple[int, int]:
    """Return the pid, and the master of a terminal that was made inside the workspace."""
    process = process | {"terminal": True, "consoleSize": {"height": rows, "width": columns}}
    with TemporaryDirectory(dir=paths.RUN) as scratch, socket.socket(socket.AF_UNIX) as console:
        console.bind(f"{scratch}/console")
        console.listen()
        arguments = [*_exec_arguments(Path(scratch), process), "--console-socket", f"{scratch}/console"]
        pid = _launch(Path(scratch), arguments, workspace_id, _NOTHING)
        with console.accept()[0] as connection:
            return pid, socket.recv_fds(connection, 4096, 1)[1][0]


def _exec_arguments(scratch: Path, process: dict[str, Any]) -> list[str]:
    (scratch / "process.json").write_bytes(msgspec.json.encode(process))
    return ["exec", "--process", str(scratch / "process.json")]


def processes(workspace_id: str) -> list[int]:
    return msgspec.json.decode(run(*_RUNC, "ps", "--format", "json", workspace_id), type=list[int] | None) or []


def is_paused(workspace_id: str) -> bool:
    return bool(msgspec.json.decode(run(*_RUNC, "state", workspace_id))["status"] == "paused")


def pause(workspace_id: str) -> None:
    run(*_RUNC, "pause", workspace_id)


def resume(workspace_id: str) -> None:
    run(*_RUNC, "resume", workspace_id)


def delete(workspace_id: str) -> None:
    """Kill whatever is left. Does nothing if there is no such container."""
    if (paths.RUNC_ROOT / workspace_id).exists():
        run(*_RUNC, "delete", "--force", workspace_id)
