"""What a command in a workspace is given of this process's input and terminal, on any system."""

import os
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress

from appliance.cli.common import inert
from appliance.errors import Invalid
from appliance.wire.commands import READ_BYTES, write_all

if sys.platform == "win32":
    from appliance.cli import tty_windows as system
else:
    from appliance.cli import tty_posix as system

__all__ = ["ended", "pass_on_signals", "system", "typed", "variables"]

_END_OF_INPUT = b"\x04"


def typed(terminal: bool) -> Iterator[bytes]:
    last = b"\n"
    with suppress(OSError):
        while data := system.read(READ_BYTES, terminal):
            yield (last := data)
    if terminal:
        yield _END_OF_INPUT * (1 if last.endswith(b"\n") else 2)


def variables(command: list[str], env: dict[str, str], terminal: bool) -> dict[str, str]:
    if terminal:
        env = {"TERM": os.environ.get("TERM", system.TERM)} | env
    try:
        "".join([*command, *env, *env.values()]).encode()
    except UnicodeEncodeError:
        raise Invalid("an argument is not valid UTF-8; pass such bytes on standard input") from None
    return env


def pass_on_signals(send: Callable[[int], object]) -> None:
    """One that was ignored, as under nohup, stays so."""
    for number in system.PASSED_ON:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda number, _: send(system.PASSED_ON[signal.Signals(number)]))


def ended(status: int, problem: str) -> int:
    if problem:
        write_all(2, f"Error: {inert(problem)}\n".encode())
    return status
