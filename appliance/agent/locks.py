"""A lock between processes that ends with its holder, on every system. SQLite already knows how to take one."""

import sqlite3
from pathlib import Path


def try_lock(path: Path, seconds: float = 0) -> sqlite3.Connection | None:
    """Closing the result lets go."""
    lock = sqlite3.connect(path, timeout=seconds, isolation_level=None, check_same_thread=False)
    try:
        lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        lock.close()
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return None
    return lock
