"""Sending policy to the daemons that enforce it, and knowing when they have applied it."""

import logging
import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from appliance.errors import Unavailable
from appliance.wire.codec import Channel, decoder_for
from appliance.wire.policy import (
    CONFIRM_SECONDS,
    ENFORCERS,
    Applied,
    Confirm,
    FromControl,
    Refusal,
    Snapshot,
    ToControl,
    Why,
)
from daemons.common.threads import in_background
from daemons.control.directory import KEPT, Directory
from daemons.control.policies import Policies
from daemons.control.store import Store

log = logging.getLogger(__name__)

APPLY_SECONDS = 1.5
_MOST_UNREAD_REPORTS = 2000
_FROM_DAEMONS = decoder_for(ToControl)


class _Subscriber:
    def __init__(self, channel: Channel) -> None:
        self.channel = channel
        self.outgoing: queue.SimpleQueue[FromControl | None] = queue.SimpleQueue()
        self.applied = Applied(0, False)
        self.heard = time.monotonic()

    def send_all(self) -> None:
        """On a thread of its own, so that a daemon that has stopped reading holds up nobody."""
        with suppress(OSError):
            while (message := self.outgoing.get()) is not None:
                self.channel.send(message)


class Publisher:
    def __init__(self, store: Store, directory: Directory, policies: Policies, kill: Callable[[str], object]) -> None:
        self.reports: queue.Queue[Refusal | Why] = queue.Queue(_MOST_UNREAD_REPORTS)
        self._store = store
        self._directory = directory
        self._policies = policies
        self._kill = kill
        self._publishing = threading.Lock()
        self._changed = threading.Condition()
        self._subscribers: dict[str, _Subscriber] = {}
        self._snapshot = Snapshot(0, [])
        # From the clock, so that it still grows after a restart.
        self.revision = time.monotonic_ns()

    def publish(self, revised: bool = False) -> int:
        """Send the current state, and return its version."""
        with self._publishing:
            if revised:
                self.revision = time.monotonic_ns()
            with self._store.transaction():
                orgs = [self._policies.for_daemons(org) for org in self._directory.orgs()]
                releasing = bool(self._store.value(f"SELECT 1 FROM workspaces WHERE state = 'removed' AND NOT {KEPT}"))
            with self._changed:
                self._snapshot = Snapshot(self._snapshot.version + 1, orgs, releasing, self.revision)
                for subscriber in self._subscribers.values():
                    subscriber.outgoing.put(self._snapshot)
                return self._snapshot.version

    def confirm(self) -> None:
        for name in ENFORCERS:
            self.send(name, Confirm())

    def send(self, daemon: str, message: FromControl) -> bool:
        with self._changed:
            if subscriber := self._subscribers.get(daemon):
                subscriber.outgoing.put(message)
            return subscriber is not None

    def wait(self, version: int, drained: bool = False, seconds: float = APPLY_SECONDS) -> list[str]:
        """Return the daemons that have not applied the version in time."""

        def behind() -> list[str]:
            applied = {name: subscriber.applied for name, subscriber in self._subscribers.items()}
            return [
                name
                for name in ENFORCERS
                if name not in applied or applied[name].version < version or applied[name].drained < drained
            ]

        with self._changed:
            self._changed.wait_for(lambda: not behind(), seconds)
            return behind()

    def enforce(self) -> None:
        """Publish, and return once every daemon has applied the change or been stopped."""
        for name in self.wait(self.publish(revised=True)):
            log.warning("%s has not applied a change in time, and is being stopped", name)
            try:
                self._kill(name)
            except Unavailable as error:
                raise Unavailable(f"the change is saved, but {name} has not confirmed it and {error}") from error

    def health(self) -> dict[str, str | None]:
        """What is wrong with each enforcing daemon, or None."""
        with self._changed:
            subscribers = dict(self._subscribers)
        return {name: _trouble(subscribers.get(name)) for name in ENFORCERS}

    def serve(self, connection: socket.socket, daemon: str) -> None:
        with Channel(connection, _FROM_DAEMONS) as channel, suppress(OSError):
            subscriber = _Subscriber(channel)
            with self._changed:
                self._subscribers[daemon] = subscriber
                subscriber.outgoing.put(self._snapshot)
            in_background(subscriber.send_all)
            try:
                while True:
                    self._hear(subscriber, channel.receive())
            finally:
                subscriber.outgoing.put(None)
                with self._changed:
                    if self._subscribers.get(daemon) is subscriber:
                        del self._subscribers[daemon]

    def _hear(self, subscriber: _Subscriber, message: ToControl) -> None:
        if isinstance(message, Applied):
            with self._changed:
                subscriber.applied, subscriber.heard = message, time.monotonic()
                self._changed.notify_all()
        else:
            # Read elsewhere, so that a flood of refusals cannot delay a confirmation. The record has them anyway.
            with suppress(queue.Full):
                self.reports.put_nowait(message)


def _trouble(subscriber: _Subscriber | None) -> str | None:
    if subscriber is None:
        return "not running"
    if time.monotonic() - subscriber.heard > 2 * CONFIRM_SECONDS:
        return "not answering"
    return None if subscriber.applied.drained else "waiting for its listeners"
