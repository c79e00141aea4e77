"""The policy settings, each with its values in order from loosest to strictest."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches

from appliance.errors import Invalid


@dataclass(frozen=True)
class Setting:
    key: str
    values: tuple[str, ...]
    default: str

    def strictness(self, value: str) -> float:
        return self.values.index(value)

    def parse(self, text: str) -> str:
        value = text.strip().lower()
        if value not in self.values:
            raise Invalid(f"{text[:80]!r} is not a value of {self.key}: {nearest(value, list(self.values))}")
        return value


class Limit(Setting):
    """A number, where lower is stricter, or `none`. Its `values` are examples."""

    def strictness(self, value: str) -> float:
        return -math.inf if value == NO_LIMIT else -float(value)

    def parse(self, text: str) -> str:
        value = text.strip().lower()
        if value == NO_LIMIT:
            return value
        if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{1,6})?", value):
            raise Invalid(
                f"{text[:80]!r} is not a value of {self.key}: give a plain number like {self.values[-1]}, "
                f"with a point for decimals and no unit, or {NO_LIMIT}"
            )
        return f"{Decimal(value).normalize():f}"


NO_LIMIT = "none"
GATE_ACTIONS = ("off", "warn", "hold", "block")

SETTINGS = {
    setting.key: setting
    for setting in [
        Setting("profile", ("open", "metered", "guarded", "strict"), "guarded"),
        Setting("egress.mode", ("observe", "deny"), "deny"),
        Setting("gate.enabled", ("false", "true"), "false"),
        Setting("gate.secrets", GATE_ACTIONS, "block"),
        Setting("gate.branches", GATE_ACTIONS, "hold"),
        Setting("gate.force", GATE_ACTIONS, "warn"),
        Setting("gate.paths", GATE_ACTIONS, "hold"),
        Setting("gate.size", GATE_ACTIONS, "block"),
        Setting("gate.commands", GATE_ACTIONS, "block"),
        Limit("gate.max_file_mb", (NO_LIMIT, "50", "2.5"), "50"),
    ]
}


def nearest(word: str, choices: list[str]) -> str:
    close = get_close_matches(word[:80], choices, n=1, cutoff=0.5)
    return f"did you mean {close[0]}?" if close else f"use one of {', '.join(choices[:20]) or '(none)'}"


def parse_key(text: str) -> Setting:
    key = text.strip().lower()
    if key not in SETTINGS:
        raise Invalid(f"{text[:80]!r} is not a policy setting: {nearest(key, list(SETTINGS))}")
    return SETTINGS[key]
