"""A lock between processes that ends with its holder, on every system. SQLite already knows how to take one."""

import sqlite3
from contextlib import closing
from pathlib import Path

from appliance.errors import Unavailable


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


def changing_settings(home: Path, seconds: float) -> closing[sqlite3.Connection]:
    home.mkdir(0o700, parents=True, exist_ok=True)
    if not (lock := try_lock(home / "config.lock", seconds)):
        raise Unavailable(f"another process is changing {home / 'config.toml'}")
    return closing(lock)
