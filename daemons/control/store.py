"""The state database: SQLite in WAL mode, brought up to date by numbered migrations."""

import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any, TypeVar

from appliance.errors import Unavailable

R = TypeVar("R")


class Store:
    def __init__(self, path: Path) -> None:
        self._lock = threading.RLock()
        self._database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA foreign_keys = ON")
        self._migrate(path)

    def _migrate(self, path: Path) -> None:
        scripts = sorted((files(__package__) / "migrations").iterdir(), key=lambda script: script.name)
        version = self.value("PRAGMA user_version")
        if version > len(scripts):
            raise Unavailable(f"{path} was written by a newer release (format {version}); install that release")
        for number, script in enumerate(scripts[version:], version + 1):
            self._database.executescript(f"BEGIN; {script.read_text()}; PRAGMA user_version = {number}; COMMIT")

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._lock:
            if self._database.in_transaction:
                yield
                return
            self._database.execute("BEGIN")
            try:
                yield
                self._database.execute("COMMIT")
            finally:
                self._database.rollback()

    def execute(self, statement: str, *values: object) -> list[Any]:
        with self._lock:
            return self._database.execute(statement, values).fetchall()

    def value(self, statement: str, *values: object) -> Any:
        rows = self.execute(statement, *values)
        return rows[0][0] if rows else None

    def rows(self, kind: Callable[..., R], statement: str, *values: object) -> list[R]:
        return [kind(*row) for row in self.execute(statement, *values)]

    def put(self, table: str, row: tuple[object, ...], verb: str = "INSERT") -> None:
        self.execute(f"{verb} INTO {table} VALUES ({', '.join('?' * len(row))})", *row)
