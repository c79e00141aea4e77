"""Daily totals on disk. Every method blocks, and one runs at a time."""

import sqlite3
from collections.abc import Iterator, Mapping
from pathlib import Path

from appliance.errors import Unavailable
from appliance.policy.spend import Heading, Question, Row, Totals

FORMAT = 1
Sums = dict[Heading, tuple[Totals, float]]
"""With when the last of the calls ended."""

_KEY = ", ".join(Heading._fields)
_SCHEMA = f"""
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = FULL;
    CREATE TABLE IF NOT EXISTS usage (
        {", ".join(f"{name} TEXT NOT NULL" for name in Heading._fields)},
        {", ".join(f"{name} INTEGER NOT NULL" for name in Totals._fields)},
        ended REAL NOT NULL,
        PRIMARY KEY ({_KEY})
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX IF NOT EXISTS usage_by_workspace ON usage (workspace_id, ended);
    CREATE TABLE IF NOT EXISTS journals (first_needed INTEGER NOT NULL) STRICT;
    PRAGMA user_version = {FORMAT};
"""
_ADD = f"""
    INSERT INTO usage VALUES ({", ".join("?" * (len(Heading._fields) + len(Totals._fields) + 1))})
    ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in Totals._fields)},
        ended = max(ended, excluded.ended)
"""


class UsageStore:
    def __init__(self, path: Path) -> None:
        self._database = sqlite3.connect(path, check_same_thread=False)
        if self._database.execute("PRAGMA user_version").fetchone()[0] > FORMAT:
            raise Unavailable(f"{path} was written by a newer release; install that release")
        self._database.executescript(_SCHEMA)

    def first_needed_journal(self) -> int:
        return int(self._database.execute("SELECT coalesce(max(first_needed), 0) FROM journals").fetchone()[0])

    def add(self, sums: Mapping[Heading, tuple[Totals, float]], first_needed_journal: int) -> None:
        """Both change together, so that no call is counted twice or not at all."""
        with self._database:
            self._database.executemany(_ADD, [(*heading, *totals, ended) for heading, (totals, ended) in sums.items()])
            self._database.execute("DELETE FROM journals")
            self._database.execute("INSERT INTO journals VALUES (?)", [first_needed_journal])

    def spent_since(self, day: str) -> list[tuple[str, str, str, str, int]]:
        statement = """
            SELECT substr(day, 1, 7), org_id, member_id, workspace_id, sum(nanos) FROM usage WHERE day >= ?
            GROUP BY 1, 2, 3, 4
        """
        return self._database.execute(statement, [day]).fetchall()

    def rows(self, org_id: str, question: Question) -> Iterator[Row]:
        statement, split = "SELECT * FROM usage WHERE org_id = ? AND day BETWEEN ? AND ?", len(Heading._fields)
        for row in self._database.execute(statement, [org_id, question.first_day, question.last_day]):
            yield Heading(*row[:split]), Totals(*row[split:-1])

    def totals(self, headings: list[Heading]) -> list[Totals]:
        statement = (
            f"SELECT {', '.join(Totals._fields)} FROM usage WHERE ({_KEY}) = ({', '.join('?' * len(Heading._fields))})"
        )
        return [Totals(*self._database.execute(statement, heading).fetchone() or ()) for heading in headings]

    def models_used(self, org_id: str, workspace_id: str, since: float) -> set[str]:
        statement = (
            "SELECT model FROM usage INDEXED BY usage_by_workspace WHERE workspace_id = ? AND ended >= ? AND org_id = ?"
        )
        return {model for (model,) in self._database.execute(statement, [workspace_id, since, org_id])}
