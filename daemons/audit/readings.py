"""Events that say who read the record. A page that refreshes itself must not fill the record with them."""

import logging
from collections.abc import Sequence

import msgspec

from appliance import paths
from appliance.audit.events import Event
from appliance.audit.events.record import FOLD_SECONDS, RecordRead
from appliance.wire.audit import HELD_READINGS
from daemons.audit.chains import Chains
from daemons.common.links import Reactor

log = logging.getLogger(__name__)


def _key(event: Event) -> tuple[str, ...] | None:
    return (event.chain, event.actor, event.what, event.filter) if isinstance(event, RecordRead) else None


class Readings:
    def __init__(self, clock: Reactor, chains: Chains) -> None:
        self._clock = clock
        self._chains = chains
        self._written: dict[tuple[str, ...] | None, float] = {}

    def are_repeats(self, events: Sequence[Event]) -> bool:
        return all(_key(event) in self._written for event in events)

    def written(self, events: Sequence[Event], refused: dict[str, str]) -> None:
        for event in events:
            if (key := _key(event)) and event.chain not in refused:
                self._written[key] = self._clock.seconds()

    def tidy(self) -> None:
        """Forget old readings, and take in those that root made while they could not be written."""
        recent = self._clock.seconds() - FOLD_SECONDS
        self._written = {key: when for key, when in self._written.items() if when > recent}
        for path in paths.CHAINS.glob(HELD_READINGS):
            try:
                event = msgspec.json.decode(path.read_bytes(), type=RecordRead)
            except (OSError, ValueError) as error:
                if path.lstat().st_mtime < recent:
                    log.error("%s is unreadable, and is removed: %s", path, error)
                    path.unlink()
                continue
            if self._chains.closed or (not self.are_repeats([event]) and self._chains.append([event], "hostd")):
                return
            self.written([event], {})
            path.unlink()
