"""What a model costs, in billionths of a dollar."""

import msgspec

from appliance.providers.anthropic import US_ONLY_FACTOR
from appliance.providers.requests import Request
from appliance.providers.usage import Usage

ADDED_INPUT = 4096
"""More tokens than a provider adds to a request of its own accord."""
LONGEST_INPUT = 2_000_000
LONGEST_OUTPUT = 256_000
"""Taken where a request sets no limit."""
PROVIDER_TURNS = 10
"""How often a provider that runs tools itself is taken to read its whole context."""
SEARCHED_INPUT = 100_000
"""What searches are taken to have added to the context, on average over those turns."""
_LOOPING = frozenset(["search", "fetch", "mcp", "code", "models", "other"])


class Rates(msgspec.Struct, frozen=True, gc=False):
    """For each token, or each search."""

    input: float
    output: float
    cache_read: float
    cache_write: float
    long_cache_write: float
    input_audio: float
    output_audio: float
    output_image: float
    search: float
    above: int = -1
    """They apply to the whole of a call whose input is longer than this."""


class Card(msgspec.Struct, frozen=True):
    variants: dict[str, list[Rates]]
    """The standard rates are under the empty name. Each list has the longest tier first."""
    context_window: int | None = None
    by_time_of_day: bool = False

    def _rates(self, variant: str, size: int) -> Rates:
        for rates in self.variants.get(variant) or self.variants[""]:
            if size > rates.above:
                break
        return rates

    def cost(self, usage: Usage) -> int:
        rates = self._rates(usage.variant, usage.input)
        long_write = min(usage.long_cache_write, usage.cache_write)
        cost = (
            max(0, usage.input - usage.cache_read - usage.cache_write - usage.input_audio) * rates.input
            + usage.cache_read * rates.cache_read
            + (usage.cache_write - long_write) * rates.cache_write
            + long_write * rates.long_cache_write
            + usage.input_audio * rates.input_audio
            + max(0, usage.output - usage.output_audio - usage.output_image) * rates.output
            + usage.output_audio * rates.output_audio
            + usage.output_image * rates.output_image
            + usage.searches * rates.search
        )
        return round(cost * usage.factor)

    def most_cost(self, request: Request, size: int) -> int:
        """No token of text is shorter than a byte. Other content could fill the context."""
        taken = size + ADDED_INPUT
        if request.reach.keys() == {"search"} and not request.media:
            taken += SEARCHED_INPUT
        elif request.media or request.reach:
            taken = max(taken, self.context_window or LONGEST_INPUT)
        given = request.most_output
        if given is None:
            given = min(self.context_window or LONGEST_OUTPUT, LONGEST_OUTPUT)
        turns = 1 if _LOOPING.isdisjoint(request.reach) else PROVIDER_TURNS
        most = 0.0
        for rates in (self._rates("", taken), self._rates(request.variant, taken)):
            inward = max(rates.input, rates.cache_write, rates.long_cache_write, rates.input_audio)
            outward = max(rates.output, rates.output_audio, rates.output_image)
            reading = turns * (taken * inward + rates.search * ("search" in request.reach))
            most = max(most, reading + min(given, LONGEST_INPUT) * request.choices * outward)
        return round(most * US_ONLY_FACTOR)


def rates_of(per_million: dict[str, float], search_per_thousand: float = 0, above: int = -1) -> Rates:
    """From dollars. What has no price of its own costs the same as the rest of its kind."""
    each = {name: dollars * 1e3 for name, dollars in per_million.items()}
    taken, given = each.get("input", 0), each.get("output", 0)
    defaults = dict.fromkeys(["input", "cache_read", "cache_write", "input_audio"], taken)
    defaults |= dict.fromkeys(["output", "output_audio", "output_image"], given)
    defaults["long_cache_write"] = each.get("cache_write", taken)
    return Rates(**defaults | each, search=search_per_thousand * 1e6, above=above)


def overridden(per_million: dict[str, float], search_per_thousand: float | None, listed: Card | None) -> Card:
    """A kind that the override leaves out keeps the proportion to input or output that the listed price gives it."""
    if listed is None:
        return Card({"": [rates_of(per_million, search_per_thousand or 0)]})
    base, in_proportion = listed.variants[""][-1], {}
    for kind in ("cache_read", "cache_write", "long_cache_write", "input_audio", "output_audio", "output_image"):
        whole = "output" if kind.startswith("output") else "input"
        if getattr(base, whole):
            in_proportion[kind] = per_million[whole] * getattr(base, kind) / getattr(base, whole)
    search = base.search / 1e6 if search_per_thousand is None else search_per_thousand
    return Card({"": [rates_of(in_proportion | per_million, search)]}, listed.context_window)
