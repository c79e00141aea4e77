"""Reads the inventory's `record` section."""

import math
from functools import partial
from typing import Any

from appliance.audit.collectors import parse_collector
from appliance.config import MIB, Record
from appliance.document import Value
from appliance.durations import parse_duration
from appliance.errors import Invalid
from appliance.install import values
from appliance.names import PROXY_CREDENTIAL, parse_name

SHORTEST_RETENTION_DAYS = 32


def _parse_retention(text: str) -> int:
    days = math.ceil(parse_duration(text) / 86400)
    if days < SHORTEST_RETENTION_DAYS:
        raise Invalid(
            f"{text} is too short: give at least {SHORTEST_RETENTION_DAYS}d, "
            "so that the month's model spend can always be rebuilt from the record"
        )
    return days


def _parse_name(text: str) -> str:
    if (name := parse_name(text, "collector")) == PROXY_CREDENTIAL:
        raise Invalid(f"{name} is the name of the forwarder's login to the company proxy: choose another")
    return name


def settings(section: Value) -> Record:
    fields = section.fields("reserve", "retention", "forward")
    stated: dict[str, Any] = {}
    if "reserve" in fields:
        stated["reserve_bytes"] = fields["reserve"].parse(partial(values.parse_size, least=MIB))
    if "retention" in fields:
        stated["retention_days"] = fields["retention"].parse(_parse_retention)
    if "forward" in fields:
        stated["forward"] = {
            name.parse(_parse_name): str(address.parse(parse_collector))
            for name, address in fields["forward"].entries()
        }
    return Record(**stated)
