"""Rates from the genai-prices library, as installed. It takes most of a second to import."""

from datetime import datetime

from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelPrice, TieredPrices, TimeOfDateConstraint

from appliance.providers.prices import Card, Rates, rates_of

_PER_MILLION = {
    "input_mtok": "input",
    "output_mtok": "output",
    "cache_read_mtok": "cache_read",
    "cache_write_mtok": "cache_write",
    "cache_write_1h_mtok": "long_cache_write",
    "input_audio_mtok": "input_audio",
    "output_audio_mtok": "output_audio",
    "output_image_mtok": "output_image",
}


def price_lists() -> list[str]:
    return [provider.id for provider in get_snapshot().providers]


def look_up(price_list: str, name: str, when: datetime) -> Card | None:
    snapshot = get_snapshot()
    provider = next((each for each in snapshot.providers if each.id == price_list), None)
    model = provider and provider.find_model(name.lower(), all_providers=snapshot.providers)
    if not model:
        return None
    standard = model.get_prices(when)
    if standard != ModelPrice() and standard.input_mtok is None:
        return None  # It is charged by something other than tokens.
    variants = {"": _tiers(standard)}
    for variant in model.price_variants or ():
        for key, value in variant.when.items():
            variants[f"{key}={value}"] = _tiers(model.get_prices(when, {key: value}))
    conditions = [each.constraint for each in model.prices] if isinstance(model.prices, list) else []
    return Card(variants, model.context_window, any(isinstance(each, TimeOfDateConstraint) for each in conditions))


def _tiers(prices: ModelPrice) -> list[Rates]:
    tiered = [price for price in vars(prices).values() if isinstance(price, TieredPrices)]

    def at(key: str, above: int) -> float:
        price = getattr(prices, key)
        if isinstance(price, TieredPrices):
            price = next((tier.price for tier in reversed(price.tiers) if tier.start <= above), price.base)
        return float(price or 0)

    return [
        rates_of(
            {name: at(key, above) for key, name in _PER_MILLION.items() if getattr(prices, key) is not None},
            at("web_searches_kcount", above),
            above,
        )
        for above in sorted({-1, *(tier.start for price in tiered for tier in price.tiers)}, reverse=True)
    ]
