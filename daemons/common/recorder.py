"""A data-path daemon's way to the record. One batch is in flight at a time, so batches grow with the load."""

from collections.abc import Callable
from typing import Any

from twisted.internet.defer import Deferred
from twisted.internet.task import deferLater

from appliance import paths
from appliance.audit.backlog import Backlog
from appliance.audit.events import AnyEvent
from appliance.wire import audit
from daemons.common.links import MessageProtocol, Reactor, every, stay_connected

WAIT_SECONDS = 4
NOTE_DELAY_SECONDS = 0.02
_TICK_SECONDS = 0.5

Then = Callable[[str | None], None]
"""Called with None once the event is written, or with why it could not be."""

_Waiter = tuple[AnyEvent, Then, float]


class Recorder:
    def __init__(self, clock: Reactor) -> None:
        self._clock = clock
        self._send: Callable[[audit.Append], None] | None = None
        self._waiters: list[_Waiter] = []
        self._notes = Backlog()
        self._notes_for_damaged_chains = Backlog()
        self._in_flight: tuple[list[_Waiter], list[AnyEvent]] | None = None
        self._notes_due = False
        every(clock, _TICK_SECONDS, self._give_up_on_late)
        every(clock, WAIT_SECONDS, self._retry_damaged)

    def connect(self) -> None:
        stay_connected(self._clock, paths.AUDIT_SOCKET, lambda: _AuditLink(self))

    def record(self, event: AnyEvent, then: Then) -> None:
        """For an event that an action waits on."""
        self._waiters.append((event, then, self._clock.seconds() + WAIT_SECONDS))
        self._flush()

    def note(self, event: AnyEvent) -> None:
        """For an event that nothing waits on. It is held for as long as the record is out of reach."""
        self._notes.add(event)
        if not self._notes_due:
            self._notes_due = True
            self._clock.callLater(NOTE_DELAY_SECONDS, self._flush_notes)

    def settle(self) -> Deferred[None]:
        """Give what is held a moment to reach the record before the process ends."""
        self._flush()
        return deferLater(self._clock, 0.2)

    def _flush_notes(self) -> None:
        self._notes_due = False
        self._flush()

    def _flush(self) -> None:
        if self._in_flight is None and self._send:
            waiters, notes = self._waiters, self._notes.take_batch()
            if waiters or notes:
                self._waiters, self._in_flight = [], (waiters, notes)
                self._send(audit.Append(notes + [event for event, _, _ in waiters]))

    def link_up(self, send: Callable[[audit.Append], None]) -> None:
        self._send = send
        self._flush()

    def link_down(self) -> None:
        """What was in flight may have been written. Writing it twice is the lesser fault."""
        self._send = None
        if self._in_flight:
            (waiters, notes), self._in_flight = self._in_flight, None
            self._waiters[:0] = waiters
            for note in notes + self._notes.take():
                self._notes.add(note)

    def written(self, refused: dict[str, str]) -> None:
        assert self._in_flight
        (waiters, notes), self._in_flight = self._in_flight, None
        if refused:
            for note in notes:
                if note.chain in refused:
                    self._notes_for_damaged_chains.add(note)
        if self._waiters or not self._notes_due:
            self._flush()
        for event, then, _ in waiters:
            then(refused.get(event.chain))

    def _give_up_on_late(self) -> None:
        now = self._clock.seconds()
        for waiters in (self._in_flight[0] if self._in_flight else [], self._waiters):
            late = [then for _, then, deadline in waiters if deadline <= now]
            del waiters[: len(late)]
            for then in late:
                then("the audit daemon is not answering")

    def _retry_damaged(self) -> None:
        for note in self._notes_for_damaged_chains.take():
            self.note(note)


class _AuditLink(MessageProtocol):
    decoder = audit.REPLIES

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder

    def connectionMade(self) -> None:
        self._recorder.link_up(self.send)

    def connectionLost(self, reason: Any = None) -> None:
        self._recorder.link_down()

    def receive(self, message: audit.Appended) -> None:
        self._recorder.written(message.refused)
