"""Events that did not wait for the record, held until it can take them."""

from collections import Counter

from appliance.audit.events import AnyEvent
from appliance.audit.events.record import EventsLost

MOST_HELD_PER_CHAIN = 50_000
BATCH_EVENTS = 1000


class Backlog:
    def __init__(self, limit: int = MOST_HELD_PER_CHAIN) -> None:
        self._limit = limit
        self._held: dict[str, list[AnyEvent]] = {}
        self._lost: Counter[str] = Counter()

    def add(self, event: AnyEvent) -> None:
        held = self._held.setdefault(event.chain, [])
        if len(held) < self._limit:
            held.append(event)
        else:
            self._lost[event.chain] += event.count if isinstance(event, EventsLost) else 1

    def take_batch(self) -> list[AnyEvent]:
        """A whole backlog may be over the limit of one message, and would then never be written."""
        if sum(map(len, self._held.values())) <= BATCH_EVENTS:
            return self.take()
        share, events = max(1, BATCH_EVENTS // len(self._held)), []
        for held in self._held.values():
            events += held[:share]
            del held[:share]
        self._held = {chain: held for chain, held in self._held.items() if held}
        return events

    def take(self) -> list[AnyEvent]:
        events = [event for held in self._held.values() for event in held]
        reason = "the record was out of reach for too long to hold them all"
        events += (
            EventsLost(chain=chain, outcome="error", reason=reason, count=count) for chain, count in self._lost.items()
        )
        self._held, self._lost = {}, Counter()
        return events
