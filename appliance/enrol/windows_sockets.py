"""Unix sockets on Windows, which has had them since 2018 though Python does not know their addresses there."""

import ctypes
import socket
import struct
import sys
import threading
from collections.abc import Callable
from pathlib import Path

assert sys.platform == "win32"

_AF_UNIX = 1
_winsock = ctypes.WinDLL("ws2_32", use_last_error=True)
_winsock.accept.restype = ctypes.c_ssize_t


def serve(path: Path, take: Callable[[socket.socket], object]) -> None:
    """`take` is called on another thread."""
    listener, address = socket.socket(_AF_UNIX), struct.pack("H108s", _AF_UNIX, str(path).encode())
    if _winsock.bind(ctypes.c_size_t(listener.fileno()), address, len(address)):
        raise ctypes.WinError(ctypes.get_last_error())
    listener.listen()

    def accept() -> None:
        while (handle := _winsock.accept(ctypes.c_size_t(listener.fileno()), None, None)) != -1:
            take(socket.socket(_AF_UNIX, socket.SOCK_STREAM, 0, handle))

    threading.Thread(target=accept, daemon=True).start()
