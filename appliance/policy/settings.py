"""The policy settings, each with its values in order from loosest to strictest."""

from dataclasses import dataclass
from difflib import get_close_matches

from appliance.errors import Invalid


@dataclass(frozen=True)
class Setting:
    key: str
    values: tuple[str, ...]
    default: str

    def strictness(self, value: str) -> int:
        return self.values.index(value)


SETTINGS = {
    setting.key: setting
    for setting in [
        Setting("profile", ("open", "metered", "guarded", "strict"), "guarded"),
        Setting("egress.mode", ("observe", "deny"), "deny"),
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


def parse_value(setting: Setting, text: str) -> str:
    value = text.strip().lower()
    if value not in setting.values:
        raise Invalid(f"{text[:80]!r} is not a value of {setting.key}: {nearest(value, list(setting.values))}")
    return value
