"""What every daemon does for its own process: logging, limits, knowing its peers, and dying when hung."""

import ctypes
import faulthandler
import logging
import os
import pwd
import resource
import signal
import socket
import struct
import time
from pathlib import Path

from appliance.wire.codec import peer_uid

HANG_SECONDS = 20
HEARTBEAT_SECONDS = 2
_PR_SET_PDEATHSIG = 1
_USER_PREFIX = "appliance-"


def begin(name: str) -> None:
    logging.Formatter.converter = time.gmtime
    logging.basicConfig(level=logging.INFO, format=f"%(asctime)s {name} %(levelname)s %(message)s")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    os.umask(0o077)
    # A daemon that outlived its supervisord would run beside the one that the next supervisord starts.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGTERM))


def uid_of(daemon: str) -> int:
    return pwd.getpwnam(_USER_PREFIX + daemon).pw_uid


def peer_name(connection: socket.socket) -> str | None:
    """`root`, the name of a daemon, or None for anyone else."""
    uid = peer_uid(connection)
    if uid == 0:
        return "root"
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:
        return None
    return user.removeprefix(_USER_PREFIX) if user.startswith(_USER_PREFIX) else None


def listen(path: Path, mode: int) -> socket.socket:
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(str(path))
    path.chmod(mode)
    listener.listen(1024)
    return listener


class Watchdog:
    """A kernel timer that kills this process unless it is fed. It fires even if the process is stopped."""

    def __init__(self, seconds: int = HANG_SECONDS) -> None:
        self._seconds = seconds
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._timer = ctypes.c_void_p()
        send_kill = struct.pack("Pii", 0, signal.SIGKILL, 0).ljust(64, b"\0")
        if self._libc.timer_create(time.CLOCK_MONOTONIC, send_kill, ctypes.byref(self._timer)):
            raise OSError(ctypes.get_errno(), "timer_create failed")
        self.feed()

    def feed(self) -> None:
        self._libc.timer_settime(self._timer, 0, struct.pack("llll", 0, 0, self._seconds, 0), None)
        # Leaves in the log where each thread was stuck.
        faulthandler.dump_traceback_later(self._seconds * 0.9)
