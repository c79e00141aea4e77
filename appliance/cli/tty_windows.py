"""This process's console and input, on Windows. tty_posix has the same names."""

import codecs
import ctypes
import msvcrt
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from ctypes import wintypes

assert sys.platform == "win32"

PASSED_ON = {signal.SIGINT: 2, signal.SIGBREAK: 3, signal.SIGTERM: 15}
TERM = "xterm-256color"

_UTF8 = 65001
_COOKED_INPUT, _VT_INPUT = 0x7, 0x200
_VT_OUTPUT, _NO_AUTO_RETURN = 0x5, 0x8
_kernel = ctypes.WinDLL("kernel32")
# A character's two halves may come in two reads.
_decode = codecs.getincrementaldecoder("utf-16-le")("replace").decode


def _handle(descriptor: int) -> wintypes.HANDLE:
    return wintypes.HANDLE(msvcrt.get_osfhandle(descriptor))


def _mode(descriptor: int) -> int | None:
    """None for what is no console. `isatty` would take NUL for one."""
    mode = wintypes.DWORD()
    return mode.value if _kernel.GetConsoleMode(_handle(descriptor), ctypes.byref(mode)) else None


def size() -> tuple[int, int]:
    for descriptor in (1, 2):
        with suppress(OSError, ValueError):
            columns, rows = os.get_terminal_size(descriptor)
            return rows, columns
    return 24, 80


def read(most: int, raw: bool) -> bytes:
    if _mode(0) is None:
        return os.read(0, most)
    units, count, text = ctypes.create_string_buffer(8192), wintypes.DWORD(), ""
    # Ctrl-C ends a read with nothing in it.
    while not text:
        if not _kernel.ReadConsoleW(_handle(0), units, len(units) // 2, ctypes.byref(count), None):
            return b""
        text = _decode(units.raw[: 2 * count.value])
    if raw:
        return text.encode()
    return b"" if text.startswith("\x1a") else text.replace("\r\n", "\n").encode()


@contextmanager
def prepared(raw: bool) -> Iterator[None]:
    with ExitStack() as undo:
        undo.callback(_kernel.SetConsoleOutputCP, _kernel.GetConsoleOutputCP())
        _kernel.SetConsoleOutputCP(_UTF8)
        for descriptor in (0, 1, 2) if raw else (1, 2):
            if (mode := _mode(descriptor)) is not None:
                undo.callback(_kernel.SetConsoleMode, _handle(descriptor), mode)
                wanted = mode | _VT_OUTPUT | _NO_AUTO_RETURN * raw if descriptor else mode & ~_COOKED_INPUT | _VT_INPUT
                _kernel.SetConsoleMode(_handle(descriptor), wanted)
        yield
