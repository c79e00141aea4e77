"""Joining this process's streams, terminal and signals to a command in a workspace, as root on the host."""

import signal
import sys
import termios
from contextlib import suppress
from functools import partial

from appliance.cli.keyboard import ended, pass_on_signals, system, typed, variables
from appliance.names import OPERATOR
from appliance.wire import hostd
from appliance.wire.commands import Command, write_all


def run_attached(workspace_id: str, command: list[str], env: dict[str, str], terminal: bool) -> int:
    env = variables(command, env, terminal)
    request = hostd.Exec(workspace_id, OPERATOR, command, env, system.size() if terminal else None)
    # Held back until there is a command to pass them to.
    signal.pthread_sigmask(signal.SIG_BLOCK, system.PASSED_ON)
    with Command(request) as running, system.prepared(terminal and bool(running.streams)):
        if terminal and running.streams:
            signal.signal(signal.SIGWINCH, lambda *_: _resize(running.streams[0]))
        running.feed(typed(terminal))
        pass_on_signals(lambda number: running.signal(number) or sys.exit(128 + number))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, system.PASSED_ON)
        exited = running.follow([partial(write_all, 1), partial(write_all, 2)])
    return ended(exited.status, exited.problem)


def _resize(master: int) -> None:
    with suppress(termios.error):
        termios.tcsetwinsize(master, system.size())
