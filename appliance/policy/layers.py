"""How the operator's pins, the organisation's choices, a member's and a workspace's combine into one policy."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import reduce
from itertools import chain
from typing import NamedTuple

from appliance.errors import Forbidden
from appliance.names import REGISTRIES
from appliance.policy.egress import INVENTORY
from appliance.policy.settings import EVERYTHING, NOTHING, SETTINGS, Setting

ORGANISATION = "the organisation"
MEMBER = "the member's policy"
WORKSPACE = "the workspace's policy"
DEFAULT = "the default"
UNGRANTED = "the lack of the operator's grant"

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
_UNDER_STRICT = {
    "egress.mode": "deny",
    "gate.enabled": "true",
    "model.provider_tools": NOTHING,
    "file_transfer": "false",
    "attach.enabled": "false",
    "docker": "off",
    "computers.enabled": "false",
    **{f"packages.{name}": "read-only" for name in REGISTRIES},
}


class Value(NamedTuple):
    value: str
    layer: str


@dataclass(frozen=True)
class Layers:
    pinned: Mapping[str, str] = field(default_factory=dict)
    organisation: Mapping[str, str] = field(default_factory=dict)
    member: Mapping[str, str] = field(default_factory=dict)
    workspace: Mapping[str, str] = field(default_factory=dict)

    def _default(self, key: str) -> str:
        if key == "model.provider_tools" and self.trait("provider_tools") == "allowed":
            return EVERYTHING
        return SETTINGS[key].default

    def _stated(self, key: str) -> list[Value]:
        """Each layer's say. A default is no ceiling: it stands in only where neither upper layer speaks."""
        upper = [(self.pinned, INVENTORY), (self.organisation, ORGANISATION)]
        lower = [(self.member, MEMBER), (self.workspace, WORKSPACE)]
        above, below = ([Value(values[key], name) for values, name in part if key in values] for part in (upper, lower))
        return (above or [Value(self._default(key), DEFAULT)]) + below

    def effective(self, key: str) -> Value:
        stated, setting = self._stated(key), SETTINGS[key]
        value = reduce(setting.stricter, (each.value for each in stated))
        if value != _UNDER_STRICT.get(key, value):
            profile = self.effective("profile")
            if profile.value == "strict":
                return Value(_UNDER_STRICT[key], f"the strict profile, set by {profile.layer}")
        if (key, value) == ("computers.enabled", "true") and self.effective("computers.granted").value != "true":
            return Value("false", UNGRANTED)
        # Where lists overlap, no one layer states the result.
        narrowing = (each for each in stated if setting.stricter(each.value, stated[-1].value) != stated[-1].value)
        exact = (each for each in stated if each.value == value)
        return Value(value, next(chain(exact, narrowing, stated)).layer)

    def trait(self, name: str) -> str:
        """The strictest that any layer's profile asks for: guarded under metered still needs a budget."""
        values = TRAITS[name]
        return max(
            (_PROFILES[stated.value].get(name, values[0]) for stated in self._stated("profile")), key=values.index
        )

    def looser_than(self, other: "Layers") -> bool:
        """Whether any setting that is in force has moved toward its loose end."""
        values = ((setting, self.effective(key).value, other.effective(key).value) for key, setting in SETTINGS.items())
        return any(setting.stricter(own, others) != own for setting, own, others in values)

    def check_within_ceiling(self, setting: Setting, value: str, for_member: bool, for_workspace: bool = False) -> None:
        """Raise, naming the layer, if the value would have no effect because a layer above is stricter."""
        if for_workspace:
            chosen = replace(self, workspace={**self.workspace, setting.key: value})
        elif for_member:
            chosen = Layers(self.pinned, self.organisation, {**self.member, setting.key: value})
        else:
            chosen = Layers(self.pinned, {**self.organisation, setting.key: value})
        ceiling = chosen.effective(setting.key)
        if ceiling.value == value:
            return
        layer = ORGANISATION if ceiling.layer == DEFAULT else ceiling.layer
        whose = "workspace" if for_workspace else "member"
        mend = {
            INVENTORY: "change it there and run `appliance install`",
            ORGANISATION: f"a {whose}'s policy can only be stricter than the organisation's",
            UNGRANTED: "the operator gives it with `appliance policy set computers.granted true`",
            MEMBER: "a workspace's policy can only be stricter than its owner's",
        }.get(layer, "choose another profile first")
        raise Forbidden(f"{setting.key} cannot be {value}: {layer} holds it at {ceiling.value}; {mend}")
