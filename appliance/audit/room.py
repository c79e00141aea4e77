"""Disk space for one chain: a reserve that is its own, and a fair share of what is free.

The reserve is allocated past the end of the newest segment, where nothing else can take it.
"""

import ctypes
import errno
import os
import shutil
import time
from contextlib import suppress
from pathlib import Path

from appliance.config import MIB

MOST_LEFT_FOR_OTHERS = 128 * MIB
"""For the state database, checkpoints and logs."""
SHARE = 9
"""A chain stops growing at this many times the free space, so no chain takes the last tenth."""
_KEEP_SIZE = 1
_RECHECK_SECONDS = 0.5

_fallocate = ctypes.CDLL(None, use_errno=True).fallocate64
_fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


class Full(Exception):
    """The chain has no room for these events."""


def allocate(descriptor: int, start: int, size: int) -> bool:
    """Claim blocks without lengthening the file. On a filesystem that cannot, there is nothing to wait for."""
    return _fallocate(descriptor, _KEEP_SIZE, start, size) == 0 or ctypes.get_errno() == errno.EOPNOTSUPP


class Room:
    def __init__(self, folder: Path, reserve_bytes: int) -> None:
        # A small disk must not be all reserve.
        self.reserve = min(reserve_bytes, shutil.disk_usage(folder if folder.exists() else folder.parent).total // 16)
        self.step = self.reserve // 16
        self.for_the_operator = self.reserve // 8
        self._folder = folder
        self._refused = (0.0, "")

    def objection(self, more: int) -> str | None:
        """Why the chain may not take that much more of the disk."""
        if time.monotonic() < self._refused[0]:
            return self._refused[1]
        free = shutil.disk_usage(self._folder).free - more - min(2 * self.reserve, MOST_LEFT_FOR_OTHERS)
        if free < 0:
            objection = "the record's disk is full"
        elif self._stored_bytes() > SHARE * free:
            objection = "it has taken its share of the record's disk"
        else:
            return None
        self._refused = (time.monotonic() + _RECHECK_SECONDS, objection)
        return objection

    def _stored_bytes(self) -> int:
        total = 0
        for entry in os.scandir(self._folder):
            with suppress(FileNotFoundError):
                total += entry.stat().st_size
        return total
