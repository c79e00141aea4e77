"""What each model call used, and reports of it."""

from collections import defaultdict
from datetime import UTC, datetime
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from appliance.agent.conversation import Usage
from appliance.agent.records import Turn, now
from appliance.agent.store.database import Database
from appliance.providers import usage as metered

if TYPE_CHECKING:
    from appliance.providers.prices import Card

Grouping = Literal["day", "model", "provider", "thread"]


class _Bucket:
    def __init__(self) -> None:
        self.usage, self.nanodollars, self.unpriced = Usage(), 0, 0
        self.turns: set[str] = set()

    def add(self, turn_id: str, usage: Usage, cost: int | None) -> None:
        self.usage += usage
        self.nanodollars += cost or 0
        self.unpriced += cost is None
        self.turns.add(turn_id)

    def shown(self) -> dict[str, Any]:
        figures = {"cost_usd": self.nanodollars / 1e9, "unpriced_calls": self.unpriced, "turns": len(self.turns)}
        return msgspec.structs.asdict(self.usage) | figures


class Spending:
    def __init__(self, db: Database) -> None:
        self._db = db

    def add(self, turn: Turn, usage: Usage) -> None:
        self._db.rows(
            "INSERT INTO calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(turn.thread_id, turn.id, now().timestamp(), turn.effective_provider),
            self._db.secrets.masked(turn.effective_model),
            *msgspec.structs.astuple(usage),
        )

    def tokens_of(self, thread_id: str) -> int:
        return int(
            self._db.value("SELECT total(input_tokens + output_tokens) FROM calls WHERE thread_id = ?", thread_id)
        )

    def report(self, since: datetime | None, until: datetime | None, group_by: Grouping) -> dict[str, Any]:
        totals, buckets = _Bucket(), defaultdict[str, _Bucket](_Bucket)
        query = "SELECT * FROM calls WHERE time >= coalesce(?, time) AND time <= coalesce(?, time)"
        for thread_id, turn_id, time, provider, model, *figures in self._db.each(
            query, since and since.timestamp(), until and until.timestamp()
        ):
            day, usage = f"{datetime.fromtimestamp(time, UTC):%F}", Usage(*figures)
            cost = _cost(_card(provider, model, day), usage)
            key = {"day": day, "model": model, "provider": provider, "thread": thread_id}[group_by]
            totals.add(turn_id, usage, cost)
            buckets[key].add(turn_id, usage, cost)
        shown = [{"key": key} | bucket.shown() for key, bucket in sorted(buckets.items())]
        return {"since": since, "until": until, "group_by": group_by, "totals": totals.shown(), "buckets": shown}


@lru_cache(256)
def _card(provider: str, model: str, day: str) -> "Card | None":
    from appliance.providers.price_library import look_up

    return look_up(provider, model, datetime.fromisoformat(day).replace(tzinfo=UTC))


def _cost(card: "Card | None", usage: Usage) -> int | None:
    counted = metered.Usage(usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cache_write_tokens)
    return card.cost(counted) if card else None
