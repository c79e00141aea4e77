"""Joining this process's streams, terminal and signals to a command in a workspace."""

import os
import select
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from functools import partial

from appliance.cli.common import inert
from appliance.errors import Invalid
from appliance.names import OPERATOR
from appliance.wire import hostd
from appliance.wire.commands import READ_BYTES, Command, write_all

PASSED_ON = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2)
_END_OF_INPUT = b"\x04"


def _input(terminal: bool) -> Iterator[bytes]:
    last = b"\n"
    # Whoever gave us this descriptor may have left it non-blocking.
    while select.select([0], [], []) and (data := os.read(0, READ_BYTES)):
        yield (last := data)
    if terminal:
        yield _END_OF_INPUT * (1 if last.endswith(b"\n") else 2)


def _size() -> tuple[int, int]:
    rows, columns = termios.tcgetwinsize(0) if os.isatty(0) else (0, 0)
    return rows or 24, columns or 80


def run_attached(workspace_id: str, command: list[str], env: dict[str, str], terminal: bool) -> int:
    if terminal:
        env = {"TERM": os.environ.get("TERM", "xterm")} | env
    try:
        "".join([*command, *env, *env.values()]).encode()
    except UnicodeEncodeError:
        raise Invalid("an argument is not valid UTF-8; pass such bytes on standard input") from None
    request = hostd.Exec(workspace_id, OPERATOR, command, env, _size() if terminal else None)
    # Held back until there is a command to pass them to.
    signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)
    with Command(request) as running, ExitStack() as undo:
        if terminal and running.streams and os.isatty(0):
            undo.callback(termios.tcsetattr, 0, termios.TCSADRAIN, termios.tcgetattr(0))
            tty.setraw(0, termios.TCSADRAIN)
            signal.signal(signal.SIGWINCH, lambda *_: _resize(running.streams[0]))
        running.feed(_input(terminal))
        for number in PASSED_ON:
            if signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, lambda number, _: running.signal(number) or sys.exit(128 + number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, PASSED_ON)
        exited = running.follow([partial(write_all, 1), partial(write_all, 2)])
    if exited.problem:
        write_all(2, f"Error: {inert(exited.problem)}\n".encode())
    return exited.status


def _resize(master: int) -> None:
    with suppress(termios.error):
        termios.tcsetwinsize(master, _size())
