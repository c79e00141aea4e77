"""What each organisation's registries have said lately. It is lost at a restart, and asked for again."""

from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from appliance.packages.listings import Listing
from appliance.packages.locations import Location, parse_location
from daemons.common.errands import Errands

MOST_LISTED = 400_000
MOST_SEEN = 16
"""Indexes of one registry that an organisation uses beside the image's."""


class Remembered(NamedTuple):
    listing: Listing
    source: Location
    """What its links are relative to."""
    time: float


class Memory:
    def __init__(self, monotonic: Callable[[], float], indexes: Mapping[str, list[str]]) -> None:
        self.asking: Errands[Remembered] = Errands()
        self._monotonic = monotonic
        self._configured = {registry: list(map(parse_location, each)) for registry, each in indexes.items()}
        self._seen: dict[tuple[str, str], list[Location]] = {}
        self._listings: OrderedDict[tuple[str, ...], Remembered] = OrderedDict()
        self._listed = 0

    def indexes(self, org_id: str, registry: str) -> list[Location]:
        return list(dict.fromkeys([*self._configured.get(registry, []), *self._seen.get((org_id, registry), [])]))

    def saw_index(self, org_id: str, registry: str, index: Location) -> None:
        others = [each for each in self._seen.get((org_id, registry), []) if each != index]
        self._seen[org_id, registry] = [index, *others][:MOST_SEEN]

    def recall(self, key: tuple[str, ...]) -> Remembered | None:
        if key in self._listings:
            self._listings.move_to_end(key)
        return self._listings.get(key)

    def forget(self, org_id: str) -> None:
        for key in [each for each in self._listings if each[0] == org_id]:
            self._listed -= 1 + len(self._listings.pop(key).listing)

    def remember(self, key: tuple[str, ...], listing: Listing, source: Location) -> Remembered:
        if replaced := self._listings.pop(key, None):
            self._listed -= 1 + len(replaced.listing)
        remembered = self._listings[key] = Remembered(listing, source, self._monotonic())
        self._listed += 1 + len(listing)
        while self._listed > MOST_LISTED:
            self._listed -= 1 + len(self._listings.popitem(last=False)[1].listing)
        return remembered
