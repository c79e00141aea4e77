"""How the operator's pins, the organisation's choices and a member's combine into one policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from appliance.errors import Forbidden
from appliance.policy.egress import INVENTORY
from appliance.policy.settings import SETTINGS, Setting

ORGANISATION = "the organisation"
MEMBER = "the member's policy"
DEFAULT = "the default"

# What each profile fixes. Each trait's values run from loosest to strictest.
TRAITS = {
    "github_token": ("read-only", "never"),
    "model_budget": ("optional", "required"),
    "provider_tools": ("allowed", "by type", "never"),
    "push": ("gate, if on", "gate, then a second person"),
    "loosest_posture": ("full access", "ask"),
    "attach_transfer_docker": ("organisation's rule", "off"),
    "sudo": ("yes", "no"),
}
_PROFILES = {
    "open": {},
    "metered": {"model_budget": "required"},
    "guarded": {"github_token": "never", "provider_tools": "by type"},
    "strict": {trait: values[-1] for trait, values in TRAITS.items()},
}
_UNDER_STRICT = {"egress.mode": "deny", "gate.enabled": "true"}


class Value(NamedTuple):
    value: str
    layer: str


@dataclass(frozen=True)
class Layers:
    pinned: Mapping[str, str] = field(default_factory=dict)
    organisation: Mapping[str, str] = field(default_factory=dict)
    member: Mapping[str, str] = field(default_factory=dict)

    def _stated(self, key: str) -> list[Value]:
        """Each layer's say. A default is no ceiling: it stands in only where neither upper layer speaks."""
        upper = [(self.pinned, INVENTORY), (self.organisation, ORGANISATION)]
        stated = [Value(values[key], layer) for values, layer in upper if key in values]
        stated = stated or [Value(SETTINGS[key].default, DEFAULT)]
        return [*stated, Value(self.member[key], MEMBER)] if key in self.member else stated

    def effective(self, key: str) -> Value:
        strictest = max(self._stated(key), key=lambda stated: SETTINGS[key].strictness(stated.value))
        if strictest.value != _UNDER_STRICT.get(key, strictest.value):
            profile = self.effective("profile")
            if profile.value == "strict":
                return Value(_UNDER_STRICT[key], f"the strict profile, set by {profile.layer}")
        return strictest

    def trait(self, name: str) -> str:
        """The strictest that any layer's profile asks for: guarded under metered still needs a budget."""
        values = TRAITS[name]
        return max(
            (_PROFILES[stated.value].get(name, values[0]) for stated in self._stated("profile")), key=values.index
        )

    def looser_than(self, other: "Layers") -> bool:
        """Whether any setting that is in force has moved toward its loose end."""
        return any(
            setting.strictness(self.effective(key).value) < setting.strictness(other.effective(key).value)
            for key, setting in SETTINGS.items()
        )

    def check_within_ceiling(self, setting: Setting, value: str, for_member: bool) -> None:
        """Raise, naming the layer, if the value would have no effect because a layer above is stricter."""
        if for_member:
            chosen = Layers(self.pinned, self.organisation, {**self.member, setting.key: value})
        else:
            chosen = Layers(self.pinned, {**self.organisation, setting.key: value})
        ceiling = chosen.effective(setting.key)
        if ceiling.value == value:
            return
        layer = ORGANISATION if ceiling.layer == DEFAULT else ceiling.layer
        mend = {
            INVENTORY: "change it there and run `appliance install`",
            ORGANISATION: "a member's policy can only be stricter than the organisation's",
        }.get(layer, "choose another profile first")
        raise Forbidden(f"{setting.key} cannot be {value}: {layer} holds it at {ceiling.value}; {mend}")
