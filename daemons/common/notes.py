"""Events that nothing waits on, for the daemons that block."""

import threading

from appliance.audit.backlog import BATCH_EVENTS, Backlog
from appliance.audit.events import AnyEvent
from appliance.errors import Unavailable
from appliance.wire import audit
from daemons.common.threads import repeat


class Notes:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._backlog = Backlog()
        self._flushing = threading.Lock()
        self._wake = threading.Event()
        self._stuck = False

    def start(self) -> None:
        repeat(self.flush, 1, self._wake)

    def add(self, event: AnyEvent) -> None:
        with self._lock:
            self._backlog.add(event)
        if not self._stuck:
            self._wake.set()

    def flush(self) -> None:
        """One at a time, so that a daemon's last flush also waits for the one that is under way."""
        with self._flushing:
            self._write()

    def _write(self) -> None:
        with self._lock:
            events = self._backlog.take()
        unwritten: list[AnyEvent] = []
        for at in range(0, len(events), BATCH_EVENTS):
            batch = events[at : at + BATCH_EVENTS]
            try:
                refused = audit.ask(audit.Append(batch), patience=0)
            except Unavailable:
                unwritten += events[at:]
                break
            unwritten += (event for event in batch if event.chain in refused)
        self._stuck = bool(unwritten)
        with self._lock:
            for event in unwritten + self._backlog.take():
                self._backlog.add(event)
