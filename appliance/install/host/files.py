"""File operations that leave either the old state or the new one, however they are interrupted."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def text_or_empty(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig", errors="replace")
    except OSError:
        return ""


def write_if_changed(path: Path, content: bytes, *, check: bool) -> bool:
    """Makes `path` a root-owned file that all can read, with this content. Says whether that is a change."""
    if path.exists() and path.read_bytes() == content:
        status = path.stat()
        if (status.st_mode & 0o7777, status.st_uid) == (0o644, os.geteuid()):
            return False
    if not check:
        aside = path.with_name(f".{path.name}.new")
        with aside.open("wb") as file:
            file.write(content)
            file.flush()
            os.fchmod(file.fileno(), 0o644)
            os.fsync(file.fileno())
        aside.replace(path)
    return True


def links_to(link: Path, target: str) -> bool:
    return link.is_symlink() and str(link.readlink()) == target


def point_link(link: Path, target: str) -> None:
    aside = link.with_name(f".{link.name}.new")
    aside.unlink(missing_ok=True)
    aside.symlink_to(target)
    aside.replace(link)


@contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Waits for any other install, or what an interrupted one left running, to finish with the directory."""
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)
