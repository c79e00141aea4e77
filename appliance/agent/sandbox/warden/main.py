"""Runs one command. The plan comes on standard input, whose end says that the agent has cancelled, or is dead."""

import _signal  # type: ignore[import-not-found]
import _thread
import marshal
import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

STARTED = b"\0"
"""The first byte of output, once the command is confined. Without it, the launch failed and nothing ran."""
MARK = "APPLIANCE_COMMAND"
_SIGNALS = ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGPIPE", "SIGXFSZ")
_LAST_WORDS_SECONDS, _KILLING_SECONDS = 0.1, 3


def main() -> "NoReturn":
    if sys.platform == "linux":
        from . import kernel

        kernel.prctl(36)  # Orphans become children of this process, so none can get away.
    plan = marshal.loads(sys.stdin.buffer.read(int(sys.stdin.buffer.readline())))
    if sys.platform == "win32":
        from .windows import run

        os._exit(run(plan, STARTED))
    for name in _SIGNALS:
        _signal.signal(getattr(_signal, name), _signal.SIG_IGN)
    child = _start(plan)
    _thread.start_new_thread(_await_cancel, (child,))
    while (ended := os.wait())[0] != child:
        pass
    # What a process substitution has yet to print is worth a moment.
    deadline = time.monotonic() + _LAST_WORDS_SECONDS
    while _has_children() and time.monotonic() < deadline:
        time.sleep(0.005)
    _end_all(child, plan)
    status = os.waitstatus_to_exitcode(ended[1])
    os._exit(status if status >= 0 else 128 - status)


def _start(plan: "dict[str, Any]") -> int:
    reading, writing = os.pipe()
    if confined := plan.get("landlock"):
        from . import confining

        handover = confining.Handover(confined)
    if not (child := os.fork()):
        try:
            os.setsid()
            os.dup2(reading, 0)
            os.chdir(plan["root"])
            for name in _SIGNALS:
                _signal.signal(getattr(_signal, name), _signal.SIG_DFL)
            if confined:
                handover.confine()
            if not plan.get("says_started"):
                os.write(1, STARTED)
            os.execve(plan["argv"][0], plan["argv"], plan["env"])
        except BaseException as error:
            os.write(2, f"cannot start the command: {error}\n".encode())
        os._exit(126)
    os.close(reading)
    if confined:
        handover.start_broker(child)
    _thread.start_new_thread(_feed, (writing, plan["stdin"]))
    return child


def _feed(descriptor: int, content: bytes) -> None:
    try:
        with open(descriptor, "wb") as pipe:
            pipe.write(content)
    except BrokenPipeError:
        pass


def _await_cancel(child: int) -> None:
    os.read(0, 1)
    # First politely, so that git, for one, takes its locks away.
    _send(_signal.SIGTERM, [-child, child])
    time.sleep(0.2)
    _send(_signal.SIGKILL, [-child, child])


def _has_children() -> bool:
    try:
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
    except ChildProcessError:
        return False
    return True


def _send(signal: int, processes: list[int]) -> None:
    for process in processes:
        try:
            os.kill(process, signal)
        except OSError:
            continue


def _end_all(child: int, plan: "dict[str, Any]") -> None:
    if sys.platform != "linux":
        _send(_signal.SIGKILL, [-child, *_marked(plan["env"][MARK])])
        return
    deadline = time.monotonic() + _KILLING_SECONDS
    while _has_children() and time.monotonic() < deadline:
        # Second in a namespace of its own, where -1 reaches the command's processes and no others.
        alone = plan.get("own_pids") and os.getpid() == 2
        _send(_signal.SIGKILL, [-1] if alone else [-child, *_children()])
        time.sleep(0.002)


def _children() -> list[int]:
    """With the groups that they lead. Theirs become ours as they die."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{name}/stat", "rb") as file:
                if int(file.read().rpartition(b")")[2].split()[1]) == os.getpid():
                    found += [-int(name), int(name)]
        except (OSError, IndexError):
            continue
    return found


def _marked(mark: str) -> list[int]:
    """macOS gives orphans to launchd, so they are known by a variable that they inherited."""
    import subprocess

    listed = subprocess.run(["/bin/ps", "-xEww", "-o", "pid=,command="], capture_output=True, check=False).stdout
    return [int(line.split()[0]) for line in listed.splitlines() if f" {MARK}={mark}".encode() in line]
