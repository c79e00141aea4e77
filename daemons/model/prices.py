"""Each model's rates: the inventory's, or else the price library's."""

import time
from collections.abc import Mapping
from functools import partial

from appliance.config import Price
from appliance.policy.model_names import closest
from appliance.providers.catalogue import Provider
from appliance.providers.prices import Card, overridden
from daemons.common.errands import Errands
from daemons.model import helper
from daemons.model.helpers import Helper

MOST_REMEMBERED = 4096


class Prices:
    def __init__(self, overrides: Mapping[str, Price], library: Helper) -> None:
        self.library = library
        self._overrides = overrides
        self._asking: Errands[Card | None] = Errands()
        self._remembered: dict[tuple[Provider, str], tuple[Card | None, float]] = {}

    async def cards(self, provider: Provider, models: list[str]) -> dict[str, Card | None]:
        cards = {}
        for model in models:
            card, until = self._remembered.get((provider, model), (None, 0))
            if time.time() >= until:
                card = await self._asking.run((provider, model), partial(self._look_up, provider, model))
            cards[model] = card
        return cards

    async def _look_up(self, provider: Provider, model: str) -> Card | None:
        card = None
        if provider.priced_as:
            card = (await self.library.ask(helper.LookUp(provider.priced_as, model))).card
        if pattern := closest(self._overrides, f"{provider.name}/{model}"):
            price = self._overrides[pattern]
            card = overridden(price.per_million_tokens, price.per_thousand_searches, card)
        if len(self._remembered) >= MOST_REMEMBERED:
            self._remembered.clear()
        # The library knows from which day, and in some cases which half hour, a price applies.
        period = 1800 if card and card.by_time_of_day else 86400
        self._remembered[provider, model] = card, (time.time() // period + 1) * period
        return card
