"""The policy settings, each with its values in order from loosest to strictest."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from difflib import get_close_matches
from itertools import product

from appliance.durations import parse_duration
from appliance.errors import Invalid
from appliance.names import PROVIDER_CREDENTIALS, REGISTRIES
from appliance.policy.model_names import EVERY_MODEL, covers, overlap, parse_model_pattern
from appliance.providers.reach import KINDS


@dataclass(frozen=True)
class Setting:
    key: str
    values: tuple[str, ...]
    default: str

    def strictness(self, value: str) -> float:
        return self.values.index(value)

    def stricter(self, first: str, second: str) -> str:
        """The loosest value that is no looser than either."""
        return max(first, second, key=self.strictness)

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


class Period(Limit):
    def parse(self, text: str) -> str:
        if (value := super().parse(text)) == "0":
            raise Invalid(f"{self.key} cannot be 0; to turn it off, give {NO_LIMIT}")
        return value


class Age(Setting):
    """A length of time, where longer is stricter, or `none`. Its `values` are examples."""

    def strictness(self, value: str) -> float:
        return 0 if value == NO_LIMIT else parse_duration(value)

    def parse(self, text: str) -> str:
        if text.strip().lower() in (NO_LIMIT, "0"):
            return NO_LIMIT
        seconds = round(parse_duration(text))
        unit, size = next(each for each in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if seconds % each[1] == 0)
        return f"{seconds // size}{unit}"


class Selection(Setting):
    """Some of its `values`, or `all`, or `none`. Two layers leave what both have."""

    def item(self, text: str) -> str:
        return Setting.parse(self, text)

    def common(self, first: str, second: str) -> str | None:
        return first if first == second else None

    def join(self, items: set[str]) -> str:
        return ",".join(sorted(items)) or NOTHING

    def stricter(self, first: str, second: str) -> str:
        if EVERYTHING in (first, second) or first == second:
            return second if first == EVERYTHING else first
        pairs = product(selected(first), selected(second))
        return self.join({shared for pair in pairs if (shared := self.common(*pair))})

    def parse(self, text: str) -> str:
        words = text.lower().replace(",", " ").split()
        if words in ([EVERYTHING], [NOTHING]):
            return words[0]
        if not 0 < len(words) <= MOST_SELECTED or EVERYTHING in words or NOTHING in words:
            raise Invalid(
                f"{self.key} takes {EVERYTHING}, {NOTHING}, or a list of up to {MOST_SELECTED} "
                f"like {','.join(self.values[:2])}"
            )
        return self.join(set(map(self.item, words)))


class Models(Selection):
    """Its `values` are examples."""

    def item(self, text: str) -> str:
        return parse_model_pattern(f"{text}/*" if text in PROVIDER_CREDENTIALS else text)

    def common(self, first: str, second: str) -> str | None:
        return overlap(first, second)

    def join(self, items: set[str]) -> str:
        if EVERY_MODEL in items:
            return EVERYTHING
        wildcards = [item for item in items if "*" in item]
        return super().join({item for item in items if not any(w != item and covers(w, item) for w in wildcards)})


def selected(value: str) -> list[str]:
    return [] if value == NOTHING else value.split(",")


NO_LIMIT = NOTHING = "none"
EVERYTHING = "all"
MOST_SELECTED = 200
GATE_ACTIONS = ("off", "warn", "hold", "block")

SETTINGS = {
    setting.key: setting
    for setting in [
        Setting("profile", ("open", "metered", "guarded", "strict"), "guarded"),
        Setting("egress.mode", ("observe", "deny"), "deny"),
        Setting("file_transfer", ("true", "false"), "true"),
        Setting("attach.enabled", ("true", "false"), "false"),
        Setting("docker", ("privileged", "rootless", "off"), "off"),
        Setting("computers.granted", ("true", "false"), "false"),
        Setting("computers.enabled", ("true", "false"), "false"),
        Setting("telemetry.collect", ("true", "false"), "false"),
        Period("idle_minutes", (NO_LIMIT, "120"), "120"),
        Limit("quota.workspaces", (NO_LIMIT, "20"), NO_LIMIT),
        Limit("quota.cpus", (NO_LIMIT, "16"), NO_LIMIT),
        Limit("quota.memory_gb", (NO_LIMIT, "64"), NO_LIMIT),
        Limit("quota.disk_gb", (NO_LIMIT, "500"), NO_LIMIT),
        Limit("quota.snapshots", (NO_LIMIT, "20"), "20"),
        Limit("quota.images_gb", (NO_LIMIT, "50"), "50"),
        Selection("chat.readers", ("admin", "auditor"), NOTHING),
        Setting("gate.enabled", ("false", "true"), "false"),
        Setting("gate.secrets", GATE_ACTIONS, "block"),
        Setting("gate.branches", GATE_ACTIONS, "hold"),
        Setting("gate.force", GATE_ACTIONS, "warn"),
        Setting("gate.paths", GATE_ACTIONS, "hold"),
        Setting("gate.size", GATE_ACTIONS, "block"),
        Setting("gate.commands", GATE_ACTIONS, "block"),
        Limit("gate.max_file_mb", (NO_LIMIT, "50", "2.5"), "50"),
        *(Setting(f"packages.{name}", ("tunnel", "publish", "read-only"), "read-only") for name in REGISTRIES),
        Age("packages.min_age", (NO_LIMIT, "7d"), NO_LIMIT),
        Models("model.allow", ("anthropic/claude-sonnet-*", "openai/gpt-5"), EVERYTHING),
        Selection("model.provider_tools", tuple(KINDS), NOTHING),
        Limit("model.budget_usd", (NO_LIMIT, "250"), NO_LIMIT),
        Limit("model.calls_per_minute", (NO_LIMIT, "60"), NO_LIMIT),
        Limit("model.tokens_per_minute", (NO_LIMIT, "2000000"), NO_LIMIT),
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
