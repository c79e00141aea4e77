"""This process's terminal and input, on Linux and macOS. tty_windows has the same names."""

import os
import select
import signal
import termios
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress

PASSED_ON = {
    signal.SIGHUP: 1, signal.SIGINT: 2, signal.SIGQUIT: 3, signal.SIGUSR1: 10, signal.SIGUSR2: 12, signal.SIGTERM: 15,
}  # fmt: skip
"""With each one's number in a workspace."""
TERM = "xterm"


def size() -> tuple[int, int]:
    rows, columns = termios.tcgetwinsize(0) if os.isatty(0) else (0, 0)
    return rows or 24, columns or 80


def read(most: int, raw: bool) -> bytes:
    # Whoever gave us this descriptor may have left it non-blocking.
    select.select([0], [], [])
    return os.read(0, most)


@contextmanager
def prepared(raw: bool) -> Iterator[None]:
    if not (raw and os.isatty(0)):
        yield
        return
    before = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, before)
