"""Daily totals of egress, kept in the index so that a chart never reads events."""

import json
import sqlite3
from collections import Counter, defaultdict
from datetime import date, timedelta

import msgspec

from appliance.audit.selection import Facts

TYPES = frozenset(["egress.open", "egress.close", "egress.refuse", "egress.flood"])
_FIGURES = ("bytes_out", "bytes_in", "connections", "refusals")
_SUMS = ", ".join(f"sum({name})" for name in _FIGURES)
_RANKS = {"hosts": "bytes_out + bytes_in", "refused_hosts": "refusals"}
_ALL_HOSTS = ""
_CANDIDATES = 1500
SCHEMA = f"""
CREATE TABLE traffic (chain, host, day, {", ".join(_FIGURES)}, PRIMARY KEY (chain, host, day)) WITHOUT ROWID;
{"".join(f"CREATE INDEX traffic_{name} ON traffic (chain, day, {rank});" for name, rank in _RANKS.items())}
"""
_ADD = f"""
INSERT INTO traffic VALUES (?, ?, ?, ?, ?, ?, ?)
ON CONFLICT DO UPDATE SET {", ".join(f"{name} = {name} + excluded.{name}" for name in _FIGURES)}
"""
_WITHIN = "chain IN (SELECT value FROM json_each(?)) AND host = ? AND day BETWEEN ? AND ?"


class DayTraffic(msgspec.Struct):
    day: str
    bytes_out: int = 0
    bytes_in: int = 0
    connections: int = 0
    refusals: int = 0


class HostTraffic(msgspec.Struct):
    host: str
    bytes_out: int
    bytes_in: int
    connections: int
    refusals: int


class Traffic(msgspec.Struct):
    days: list[DayTraffic]
    hosts: list[HostTraffic]
    refused_hosts: list[HostTraffic]


class Totals:
    def __init__(self) -> None:
        self._sums: defaultdict[tuple[str, date], list[int]] = defaultdict(lambda: [0, 0, 0, 0])

    def add(self, facts: Facts) -> None:
        """Bytes count on the day that their connection closed."""
        if not type(facts.bytes_out) is type(facts.bytes_in) is type(facts.count) is int:
            return
        day = facts.time.date()
        for host in {_ALL_HOSTS, str(facts.host or _ALL_HOSTS)}:
            sums = self._sums[host, day]
            if facts.type == "egress.close":
                sums[0] += facts.bytes_out
                sums[1] += facts.bytes_in
            else:
                sums[2 if facts.type == "egress.open" else 3] += facts.count

    def store(self, database: sqlite3.Connection, chain: str) -> None:
        database.executemany(_ADD, ((chain, host, day.isoformat(), *sums) for (host, day), sums in self._sums.items()))


def forget(database: sqlite3.Connection, chain: str, last_day: str) -> None:
    database.execute("DELETE FROM traffic WHERE chain = ? AND day <= ?", (chain, last_day))


def report(database: sqlite3.Connection, chains: list[str], first: date, last: date, top: int) -> Traffic:
    days = [(first + timedelta(later)).isoformat() for later in range((last - first).days + 1)]
    listed = json.dumps(chains)
    by_day = f"SELECT day, {_SUMS} FROM traffic WHERE {_WITHIN} GROUP BY day"
    found = {row[0]: DayTraffic(*row) for row in database.execute(by_day, (listed, _ALL_HOSTS, days[0], days[-1]))}

    # One more, for the row of all hosts.
    each_day = max(top, _CANDIDATES // len(days)) + 1

    def leaders(name: str) -> list[HostTraffic]:
        """Only each day's busiest hosts are candidates, so a flood of different names costs nothing here."""
        rank, scores = _RANKS[name], Counter[str]()
        busiest = f"SELECT host, {rank} FROM traffic WHERE chain = ? AND day = ? AND {rank} > 0 ORDER BY 2 DESC LIMIT ?"
        for chain in chains:
            for day in found:
                scores.update(dict(database.execute(busiest, (chain, day, each_day))))
        del scores[_ALL_HOSTS]
        exact = f"SELECT sum({rank}), host, {_SUMS} FROM traffic WHERE {_WITHIN}"
        rows = [
            database.execute(exact, (listed, host, days[0], days[-1])).fetchone()
            for host, _ in scores.most_common(3 * top)
        ]
        return [HostTraffic(*row[1:]) for row in sorted(rows, key=lambda row: (-row[0], row[1]))[:top]]

    return Traffic([found.get(day, DayTraffic(day)) for day in days], *map(leaders, _RANKS))
