"""The file itself: opening it, its transactions, and which process runs a thread."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from appliance.agent.locks import try_lock
from appliance.agent.secrets import Secrets
from appliance.errors import Invalid, Unavailable

FORMAT = 1
_BUSY_SECONDS = 20


class Database:
    def __init__(self, folder: Path | None, secrets: Secrets) -> None:
        """With no folder, nothing is saved."""
        self._folder, self.secrets = folder, secrets
        self._name = folder / "threads.db" if folder else ":memory:"
        with self._failures():
            if folder:
                folder.parent.mkdir(0o700, parents=True, exist_ok=True)
                folder.mkdir(0o700, exist_ok=True)
                (folder / "locks").mkdir(exist_ok=True)
            self._db = sqlite3.connect(self._name, _BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            self._db.executescript("PRAGMA foreign_keys = ON; PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL")
            if not self.value("PRAGMA user_version"):
                self._create()
            if self.value("PRAGMA user_version") > FORMAT:
                raise Unavailable(f"{self._name} was written by a newer release; upgrade appliance")

    def _create(self) -> None:
        # Changing the journal's mode does not wait for another process that is doing the same.
        lock = self._folder and try_lock(self._folder / "locks" / "schema", _BUSY_SECONDS)
        with closing(lock) if lock else nullcontext():
            if not self.value("PRAGMA user_version"):
                schema = Path(__file__).with_name("schema.sql").read_text()
                self._db.executescript(
                    "PRAGMA auto_vacuum = FULL; PRAGMA journal_mode = WAL;"
                    f" BEGIN; {schema} PRAGMA user_version = {FORMAT}; COMMIT"
                )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.DatabaseError, OSError) as error:
            raise Unavailable(f"cannot keep threads in {self._name}: {error}") from None
        except UnicodeEncodeError as error:
            raise Invalid(f"{self.secrets.masked(error.object)[:200]!r} is not UTF-8 text") from None

    @contextmanager
    def transaction(self, writing: bool = True) -> Iterator[None]:
        """Nothing inside may await."""
        if self._db.in_transaction:
            yield
            return
        with self._failures(), self._db:
            self._db.execute("BEGIN IMMEDIATE" if writing else "BEGIN")
            yield

    def rows(self, query: str, *values: object) -> list[Any]:
        with self._failures():
            return self._db.execute(query, values).fetchall()

    def each(self, query: str, *values: object) -> Iterator[Any]:
        with self._failures():
            yield from self._db.execute(query, values)

    def value(self, query: str, *values: object) -> Any:
        rows = self.rows(query, *values)
        return rows[0][0] if rows else None

    def claim(self, thread_id: str) -> sqlite3.Connection | None:
        """The right to run a turn of this thread, until the result is closed. None if someone has it."""
        with self._failures():
            return try_lock(self._folder / "locks" / thread_id) if self._folder else sqlite3.connect(":memory:")

    def erase(self, thread_id: str) -> None:
        """The caller has claimed it."""
        self.rows("DELETE FROM threads WHERE id = ?", thread_id)
        # Or its text would stay in the write-ahead log.
        self.rows("PRAGMA wal_checkpoint(TRUNCATE)")

    def drop_lock(self, thread_id: str) -> None:
        if self._folder:
            (self._folder / "locks" / thread_id).unlink(missing_ok=True)

    def close(self) -> None:
        self._db.close()
