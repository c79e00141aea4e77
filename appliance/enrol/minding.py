"""The command line's side of the agent: asking it, starting it and stopping it."""

import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

import msgspec

from appliance import __version__
from appliance.enrol.home import Home, Running, Standing
from appliance.enrol.ports import LOOPBACK
from appliance.errors import ApplianceError, Unavailable
from appliance.wire.computer import MOST_REPORTS_AT_ONCE

T = TypeVar("T")

ANSWER_SECONDS = 10
STARTER_SECONDS = 3
START_SECONDS = 30


def ask(home: Home, verb: str = "standing") -> tuple[Running, Standing] | None:
    """None if no agent of this member's answers."""
    if running := home.read(Running):
        address = (LOOPBACK, running.ports["control"])
        with suppress(OSError, ValueError), socket.create_connection(address, ANSWER_SECONDS) as connection:
            connection.sendall(f"{running.password} {verb}\r\n\r\n".encode())
            with connection.makefile("rb") as answer:
                standing = msgspec.json.decode(answer.read(1 << 16), type=Standing)
            if standing.countersign == running.countersign:
                return running, standing
    return None


def _within(seconds: float, look: Callable[[], T | None]) -> T | None:
    deadline = time.monotonic() + seconds
    while (found := look()) is None and time.monotonic() < deadline:
        time.sleep(0.05)
    return found


def _start(home: Home) -> tuple[Running, Standing]:
    from appliance.enrol.autostart import agent_command, starter

    if starter(home).start() and (found := _within(STARTER_SECONDS, lambda: ask(home))):
        return found
    # As over SSH, or in a container. If two start, the second ends at once.
    detached, nowhere = 0, subprocess.DEVNULL
    if sys.platform == "win32":
        detached = subprocess.DETACHED_PROCESS | subprocess.CREATE_NEW_PROCESS_GROUP
    agent = subprocess.Popen(
        agent_command(home),
        stdin=nowhere,
        stdout=nowhere,
        stderr=nowhere,
        cwd=home.folder.anchor,
        start_new_session=True,
        creationflags=detached,
    )
    if isinstance(answer := _within(START_SECONDS, lambda: ask(home) or agent.poll() or None), tuple):
        return answer
    _kill(home)  # If one hangs, the next try then works.
    said = home.log.read_text("utf-8", "replace").strip().rpartition("\n")[2] if home.log.exists() else ""
    why = said.partition(" ERROR ")[2]
    raise Unavailable(f"the agent did not start{f' ({why})' * bool(why)}; its log is {home.log}")


def ensure(home: Home) -> tuple[Running, Standing]:
    """An agent of this version."""
    home.remember_network()
    found = ask(home)
    if found and found[1].version != __version__:
        stop(home)
        return _start(home)
    return found or _start(home)


def stop(home: Home) -> int:
    """Return how many reports are left waiting."""
    from appliance.enrol.spool import InUse, Spool

    def waiting() -> int | None:
        ask(home, "stop")
        with suppress(InUse):
            spool = Spool(home.spool)
            try:
                return spool.waiting()
            finally:
                spool.close()
        return None

    if not home.spool.exists():
        return 0
    if (left := _within(ANSWER_SECONDS, waiting)) is None:
        _kill(home)
        left = _within(ANSWER_SECONDS, waiting)
    if left is None:
        raise Unavailable(f"the agent does not stop; end the process that has {home.spool} open")
    return left


def drain(home: Home) -> int:
    """Stop the agent, after starting it for as long as that gets reports through. Return how many are left."""
    left = stop(home)
    while left:
        try:
            ensure(home)
        except ApplianceError:
            break
        before, left = left, stop(home)
        if before - left < MOST_REPORTS_AT_ONCE:
            break
    return left


def _kill(home: Home) -> None:
    import psutil

    with suppress(psutil.Error):
        if running := home.read(Running):
            process = psutil.Process(running.pid)
            if process.cmdline()[-2:] == ["appliance.enrol", str(home.folder)]:
                process.kill()


def remove_folder(home: Home) -> None:
    def removed() -> bool | None:
        shutil.rmtree(home.folder, ignore_errors=True)
        return not home.folder.exists() or None

    # On Windows, an agent that is ending holds its files for a moment longer.
    if not _within(STARTER_SECONDS, removed):
        shutil.rmtree(home.folder)
