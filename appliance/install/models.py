"""Reads the inventory's model endpoints and prices."""

import re

from appliance.config import Endpoint, Price
from appliance.document import Value
from appliance.errors import Invalid
from appliance.install.values import parse_dollars
from appliance.policy.endpoints import parse_endpoint_name, parse_endpoint_url
from appliance.policy.model_names import parse_model_pattern

_TOKENS = (
    *("input", "output", "cache_read", "cache_write", "long_cache_write"),
    *("input_audio", "output_audio", "output_image"),
)


def _parse_price_list(text: str) -> str:
    if not re.fullmatch(r"[a-z0-9_-]{1,40}", text.lower()):
        raise Invalid(f"{text[:80]!r} is not a provider in the price library: write it like openrouter or groq")
    return text.lower()


def endpoints(mapping: Value) -> list[Endpoint]:
    found = []
    for name, value in mapping.entries():
        fields = value.fields("url", "priced_as", required="url") if value.is_mapping else {"url": value}
        priced_as = fields["priced_as"].parse(_parse_price_list) if "priced_as" in fields else None
        found.append(Endpoint(name.parse(parse_endpoint_name), fields["url"].parse(parse_endpoint_url), priced_as))
    return found


def prices(mapping: Value) -> dict[str, Price]:
    found = {}
    for model, value in mapping.entries():
        pattern, fields = model.parse(parse_model_pattern), value.fields(*_TOKENS, "search", required="input")
        if "output" not in fields:
            raise value.error("`output` is missing")
        if pattern in found:
            raise model.error(f"{pattern} is given twice: keep one")
        dollars = {kind: price.parse(parse_dollars) for kind, price in fields.items()}
        found[pattern] = Price(per_thousand_searches=dollars.pop("search", None), per_million_tokens=dollars)
    return found
