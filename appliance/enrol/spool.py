"""Reports that wait for the host. Each has a number, by which the host takes it once and sees what is missing."""

import os
import sqlite3
from collections import deque
from contextlib import suppress
from pathlib import Path

import msgspec

from appliance.errors import Conflict
from appliance.wire.computer import Interruption, Report

MOST_REPORTS = 50_000
"""Past this, the oldest are dropped."""
_SCHEMA = """
PRAGMA secure_delete = ON; PRAGMA cache_size = -256; PRAGMA journal_mode = TRUNCATE;
BEGIN EXCLUSIVE;
PRAGMA locking_mode = EXCLUSIVE;
CREATE TABLE IF NOT EXISTS reports (number INTEGER PRIMARY KEY, report BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS spool (id TEXT, added INTEGER, sent INTEGER, busy INTEGER);
INSERT INTO spool SELECT lower(hex(randomblob(8))), 0, 0, 0 WHERE NOT EXISTS (SELECT 1 FROM spool);
COMMIT;
"""
_decode = msgspec.json.Decoder(Report).decode


class InUse(Conflict):
    pass


class Spool:
    """One process at a time can hold it, which is also what keeps a computer to one agent."""

    def __init__(self, path: Path, most: int = MOST_REPORTS) -> None:
        self._most = most
        self._unwritten = deque[tuple[int, bytes]](maxlen=most)
        try:
            self._open(path)
        except (sqlite3.DatabaseError, ValueError, TypeError) as error:
            self.close()
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise InUse("the agent is running") from None
            if isinstance(error, sqlite3.OperationalError):
                raise
            # It is damaged. The host sees that the next has another id, and records a gap.
            path.unlink()
            self._open(path)
        if self._busy:
            self.add(Interruption())
            self.write(busy=False)

    def _open(self, path: Path) -> None:
        self._database = sqlite3.connect(path, timeout=0.2)
        self._database.executescript(_SCHEMA)
        self.id, self._added, self._sent, self._busy = self._database.execute("SELECT * FROM spool").fetchone()
        for (report,) in self._database.execute("SELECT report FROM reports"):
            _decode(report)

    def close(self) -> None:
        with suppress(AttributeError):
            self._database.close()

    def add(self, report: Report) -> None:
        self._added += 1
        self._unwritten.append((self._added, msgspec.json.encode(report)))

    def write(self, busy: bool) -> bool:
        """Return whether there were new reports. `busy` says that there is traffic which a crash would lose."""
        fresh = bool(self._unwritten)
        if fresh or busy != self._busy:
            with self._database as database:
                database.executemany("INSERT INTO reports VALUES (?, ?)", self._unwritten)
                database.execute("DELETE FROM reports WHERE number <= ?", [self._added - self._most])
                database.execute("UPDATE spool SET added = ?, busy = ?", [self._added, busy])
            self._unwritten.clear()
            self._busy = busy
        return fresh

    def mark_busy(self) -> None:
        if not self._busy:
            self.write(busy=True)

    def waiting(self) -> int:
        return int(self._database.execute("SELECT count(*) FROM reports").fetchone()[0]) + len(self._unwritten)

    def batch(self, size: int) -> tuple[int, list[Report]]:
        """The oldest that are on disk, with the number of the first."""
        rows = self._database.execute("SELECT * FROM reports ORDER BY number LIMIT ?", [max(size, 1)]).fetchall()
        first = rows[0][0] if rows else self._added - len(self._unwritten) + 1
        reports = [_decode(report) for _, report in rows[:size]]
        if (last := first + len(reports) - 1) > self._sent:
            with self._database as database:
                database.execute("UPDATE spool SET sent = ?", [last])
            self._sent = last
        return first, reports

    def settle(self, spool: str, last: int) -> None:
        """The host has everything up to `last`."""
        if spool == self.id and last > self._sent:
            self._number_afresh()
        elif spool == self.id:
            with self._database as database:
                database.execute("DELETE FROM reports WHERE number <= ?", [last])

    def _number_afresh(self) -> None:
        """This is an older copy, put back from a backup. The host would take its new reports for ones that it has."""
        self.write(self._busy)
        spool = os.urandom(8).hex()
        with self._database as database:
            reports = [report for (report,) in database.execute("SELECT report FROM reports ORDER BY number")]
            database.execute("DELETE FROM reports")
            database.executemany("INSERT INTO reports VALUES (?, ?)", enumerate(reports, 1))
            database.execute("UPDATE spool SET id = ?, added = ?, sent = 0", [spool, len(reports)])
        self.id, self._added, self._sent = spool, len(reports), 0
