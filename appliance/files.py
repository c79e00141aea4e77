"""Writing files so that a crash leaves either the old content or the new."""

import contextlib
import os
import sys
import time
from pathlib import Path

# Windows refuses to replace a file while a reader, such as a virus scanner, has it open.
_WAITS_FOR_READERS = (0.01, 0.05, 0.2, 0.5, 1.0) if sys.platform == "win32" else ()


def sync_directory(directory: Path) -> None:
    if sys.platform == "win32":  # A folder cannot be opened there, and NTFS journals a rename.
        return
    descriptor = os.open(directory, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """On Windows `mode` means nothing: the file is as private as its folder."""
    draft = path.with_name(f".{path.name}.new")
    with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
        if sys.platform != "win32":
            os.fchmod(file.fileno(), mode)
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    _replace(draft, path)
    sync_directory(path.parent)


def _replace(draft: Path, path: Path) -> None:
    for seconds in _WAITS_FOR_READERS:
        with contextlib.suppress(PermissionError):
            draft.replace(path)
            return
        time.sleep(seconds)
    draft.replace(path)
