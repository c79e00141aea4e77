"""The collector of agents' telemetry, for an organisation that turns it on."""

import os
from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from zlib import crc32

import msgspec

from appliance.agent.telemetry import schema
from appliance.door.throttle import Limit, Throttle, neighbourhood
from appliance.errors import Invalid, NotFound, Throttled
from appliance.names import parse_name
from daemons.control.context import Context
from daemons.control.directory import Org

KEPT_DAYS = 90
MOST_INSTALLS = 20_000
MOST_VERSIONS = 50
"""Of one organisation in one day. They are the only names that the schema does not list."""
FROM_ONE_PLACE, FOR_ONE_ORG = Limit(120, 1), Limit(600, 0.2)
_PLACES = 1024


def _today() -> date:
    return datetime.now(UTC).date()


def _figures(batch: schema.Batch) -> Iterator[tuple[str, str, int]]:
    for part in ("surface", "os", "arch", "libc"):
        yield part, getattr(batch, part), 1
    yield "tty", str(batch.tty).lower(), 1
    for event in batch.events:
        match event:
            case schema.InstallOrUpgrade():
                yield "install_or_upgrade", event.kind, 1
            case schema.SessionStart():
                yield "source", event.source, 1
            case schema.Panic():
                yield "panic", event.site, 1
            case schema.SessionEnd():
                for part in ("duration_bucket", "exit_class", "cold_start_bucket"):
                    yield part, getattr(event, part), 1
                yield from (("providers", name, 1) for name in set(event.providers))
                for part in ("counters", "errors", "turn_wall"):
                    yield from ((part, *pair) for pair in msgspec.to_builtins(getattr(event, part)).items())


class Telemetry:
    def __init__(self, context: Context) -> None:
        self._context, self._store = context, context.store
        self.throttle, self.today = Throttle(), _today
        self._salt = os.urandom(16)
        self._expired: date | None = None

    def collects(self, org: Org) -> bool:
        return self._context.policies.layers(org).effective("telemetry.collect").value == "true"

    def admit(self, address: str) -> None:
        """Senders share a few places in the throttle, so that not even it holds an address."""
        self._charge(FROM_ONE_PLACE, crc32(self._salt + neighbourhood(address).encode()) % _PLACES)

    def _charge(self, limit: Limit, key: Hashable) -> None:
        if self.throttle.charge([(limit, key)]):
            raise Throttled("too many batches are arriving; this one is dropped")

    def _collecting(self, name: str) -> Org:
        with suppress(Invalid, NotFound):
            if self.collects(org := self._context.directory.org(parse_name(name, "organisation"))):
                return org
        raise NotFound("no organisation of that name collects telemetry here")

    def take(self, org_name: str, content: bytes) -> None:
        store, day = self._store, self.today().isoformat()
        with store.transaction():
            org, batch = self._collecting(org_name), schema.parse(content)
            self._charge(FOR_ONE_ORG, org.id)
            counts = Counter({("app_version", self._version(org, day, batch.app_version)): 1})
            for part, name, count in _figures(batch):
                counts[part, name] += count
            for (part, name), count in (+counts).items():
                store.execute(
                    "INSERT INTO telemetry_counts VALUES (?, ?, ?, ?, ?)"
                    " ON CONFLICT DO UPDATE SET count = count + excluded.count",
                    *(org.id, day, part, name, count),
                )
            store.execute(
                "REPLACE INTO telemetry_installs SELECT ?1, ?2, ?3"
                " WHERE EXISTS (SELECT 1 FROM telemetry_installs WHERE org_id = ?1 AND install_id = ?2)"
                " OR (SELECT count(*) FROM telemetry_installs WHERE org_id = ?1) < ?4",
                *(org.id, batch.install_id, day, MOST_INSTALLS),
            )

    def _version(self, org: Org, day: str, version: str) -> str:
        query = "SELECT name FROM telemetry_counts WHERE org_id = ? AND day = ? AND part = 'app_version'"
        seen = self._store.rows(str, query, org.id, day)
        return version if version in seen or len(seen) < MOST_VERSIONS else "other"

    def first_of(self, days: int) -> date:
        return self.today() - timedelta(days - 1)

    def installs(self, org: Org, since: date) -> int:
        query = "SELECT count(*) FROM telemetry_installs WHERE org_id = ? AND day >= ?"
        return int(self._store.value(query, org.id, since.isoformat()))

    def totals(self, org: Org, since: date) -> dict[str, dict[str, int]]:
        query = (
            "SELECT part, name, sum(count) FROM telemetry_counts WHERE org_id = ? AND day >= ?"
            " GROUP BY 1, 2 ORDER BY 1, 3 DESC, 2"
        )
        totals: dict[str, dict[str, int]] = {}
        for part, name, count in self._store.execute(query, org.id, since.isoformat()):
            totals.setdefault(part, {})[name] = count
        return totals

    def expire(self) -> None:
        if (oldest := self.first_of(KEPT_DAYS)) != self._expired:
            with self._store.transaction():
                for table in ("telemetry_counts", "telemetry_installs"):
                    self._store.execute(f"DELETE FROM {table} WHERE day < ?", oldest.isoformat())
            self._expired = oldest
