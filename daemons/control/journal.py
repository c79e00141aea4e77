"""Tying each change of state to its events."""

import threading
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate

import msgspec

from appliance.audit.events import AnyEvent
from appliance.errors import Unavailable
from appliance.wire.audit import Append
from daemons.control.store import Store

COURTESY_SECONDS = 0.3
"""How long a change that need not wait still lets a healthy record catch up before it replies."""
_BATCH = 5000
_BATCH_BYTES = 4 << 20
"""Well within a message. A batch that could not be sent would hold up every later event, for good."""

_decode = msgspec.msgpack.Decoder(AnyEvent).decode


class Journal:
    def __init__(self, store: Store, ask_audit: Callable[[Append], dict[str, str]]) -> None:
        self.wake = threading.Event()
        self._store = store
        self._ask_audit = ask_audit
        self._flushing = threading.Lock()
        self._flushed = threading.Condition()

    @contextmanager
    def change(self, events: Sequence[AnyEvent], waits: bool) -> Iterator[None]:
        """A transaction. One that grants something waits for its events; one that takes away never does."""
        if waits:
            self.record(events)
        with self._store.transaction():
            yield
            for event in () if waits else events:
                self._store.put("outbox", (None, msgspec.msgpack.encode(event)))
        if not waits:
            self.wake.set()

    def note(self, event: AnyEvent) -> None:
        """For what has already happened."""
        with self.change([event], waits=False):
            pass

    def record(self, events: Sequence[AnyEvent]) -> None:
        try:
            self.flush()
            for reason in self._ask_audit(Append(list(events))).values() if events else ():
                raise Unavailable(reason)
        except Unavailable as error:
            raise Unavailable(f"refused, because it cannot be recorded: {error}") from error

    def held(self) -> int:
        return int(self._store.value("SELECT count(*) FROM outbox"))

    def settle(self) -> None:
        with self._flushed:
            self._flushed.wait_for(lambda: not self.held(), COURTESY_SECONDS)

    def flush(self) -> None:
        with self._flushing:
            after = 0
            while rows := self._store.execute("SELECT * FROM outbox WHERE id > ? ORDER BY id LIMIT ?", after, _BATCH):
                rows = rows[: 1 + bisect(list(accumulate(len(encoded) for _, encoded in rows)), _BATCH_BYTES)]
                events = {number: _decode(encoded) for number, encoded in rows}
                refused = self._ask_audit(Append(list(events.values())))
                with self._store.transaction():
                    for number, event in events.items():
                        if event.chain not in refused:
                            self._store.execute("DELETE FROM outbox WHERE id = ?", number)
                after = rows[-1][0]
        with self._flushed:
            self._flushed.notify_all()
