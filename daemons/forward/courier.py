"""Keeping one collector supplied. Its cursor moves only past what the collector has confirmed."""

import logging
import time
from collections.abc import Iterator
from contextlib import suppress

from appliance.audit.onward import Cursor
from appliance.errors import ApplianceError
from appliance.wire.archive import ARCHIVE, NoteDelivery, Onward, ReadOnward
from appliance.wire.calls import Daemon, Done
from appliance.wire.codec import Channel
from daemons.forward.carriers import Carrier

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
LONGEST_WAIT_SECONDS = 15
ARCHIVE_SECONDS = 60


class Courier:
    def __init__(self, name: str, carrier: Carrier, archive: Daemon = ARCHIVE) -> None:
        self._name = name
        self._carrier = carrier
        self._archive = archive
        self._cursor: Cursor | None = None
        self._confirmed: Cursor | None = None
        """Ahead of the stored one only while that cannot be written, as on a full disk."""
        self._problem: str | None = None

    def run(self) -> None:
        wait = POLL_SECONDS
        while True:
            try:
                with self._archive.connect(Onward | Done, ARCHIVE_SECONDS) as channel:
                    while True:
                        if not self.deliver(channel):
                            time.sleep(POLL_SECONDS)
                        wait = POLL_SECONDS
            except Exception as error:
                self._failed(error)
            time.sleep(wait := min(wait * 2, LONGEST_WAIT_SECONDS))

    def deliver(self, channel: Channel) -> bool:
        """Returns whether there was anything to send. After a failure, all that was not confirmed is sent again."""
        self._cursor = self._confirmed
        first = self._read(channel)
        if first:
            self._carrier.carry(self._batches(channel, first))
        self._confirmed = self._cursor
        if first or self._problem:
            self._archive.request(channel, NoteDelivery(self._name, self._cursor))
        self._problem = None
        return bool(first)

    def _read(self, channel: Channel) -> list[bytes]:
        onward: Onward = self._archive.request(channel, ReadOnward(self._name, self._cursor))
        self._cursor = onward.cursor
        return onward.lines

    def _batches(self, channel: Channel, lines: list[bytes]) -> Iterator[list[bytes]]:
        """The cursor is at the end of the last batch that was taken."""
        # What was sent is still to be confirmed. The next delivery meets the failure again, and reports it.
        with suppress(ApplianceError):
            while lines:
                yield lines
                lines = self._read(channel)

    def _failed(self, error: Exception) -> None:
        expected = isinstance(error, ApplianceError)
        problem = str(error) if expected else "the forwarder failed unexpectedly; its log has the details"
        if problem != self._problem:
            log.error("%s: %s", self._name, problem, exc_info=not expected)
            with suppress(ApplianceError):
                self._archive.ask(NoteDelivery(self._name, None, problem), Done, ARCHIVE_SECONDS)
            self._problem = problem
