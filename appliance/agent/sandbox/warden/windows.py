"""On Windows the warden joins a job, in which all that it starts ends when it does."""

import _thread
import ctypes
import os
import struct
import subprocess
import sys
from typing import Any

_EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000


def run(plan: dict[str, Any], started: bytes) -> int:
    if sys.platform == "win32":
        system = ctypes.windll.kernel32
        job = ctypes.c_void_p(system.CreateJobObjectW(None, None))
        limits = struct.pack("qqINNINII6Q4N", 0, 0, _KILL_ON_CLOSE, *[0] * 16)
        if not (
            system.SetInformationJobObject(job, _EXTENDED_LIMITS, limits, len(limits))
            and system.AssignProcessToJobObject(job, ctypes.c_void_p(-1))
        ):
            raise ctypes.WinError()
    os.write(1, started)
    child = subprocess.Popen(plan["argv"], stdin=subprocess.PIPE, cwd=plan["root"], env=plan["env"])
    _thread.start_new_thread(_await_cancel, ())
    child.communicate(plan["stdin"])
    return child.returncode


def _await_cancel() -> None:
    os.read(0, 1)
    os._exit(137)
