"""Which model calls a workspace may make."""

from collections.abc import Mapping
from functools import cached_property, lru_cache

import msgspec

from appliance.config import Endpoint
from appliance.policy.layers import Layers
from appliance.policy.model_names import covers
from appliance.policy.settings import EVERYTHING, NO_LIMIT, selected
from appliance.policy.spend import to_nanos
from appliance.providers.catalogue import BUILT_IN, Provider
from appliance.providers.reach import KINDS
from appliance.providers.refusal import Refused

QUOTA_KEYS = ("model.budget_usd", "model.calls_per_minute", "model.tokens_per_minute")


class Quota(msgspec.Struct, frozen=True, dict=True):
    """The limits on what an organisation, a member or a workspace uses in all."""

    scope: str
    """Its id."""
    whose: str
    options: str
    """What names it to `appliance policy set`."""
    budget_usd: float | None
    calls_per_minute: float | None
    tokens_per_minute: float | None

    @cached_property
    def budget(self) -> int | None:
        return None if self.budget_usd is None else to_nanos(self.budget_usd)

    @cached_property
    def rates(self) -> dict[str, float]:
        limits = {"calls": self.calls_per_minute, "tokens": self.tokens_per_minute}
        return {unit: limit for unit, limit in limits.items() if limit is not None}


class Terms(msgspec.Struct, frozen=True, dict=True):
    models: tuple[str, str]
    """The value of `model.allow`, and the layer that sets it."""
    provider_tools: tuple[str, str]
    needs_budget: bool
    quotas: list[Quota]

    @cached_property
    def budgeted(self) -> bool:
        return any(quota.budget_usd is not None for quota in self.quotas)

    @cached_property
    def allows_state(self) -> bool:
        return self.provider_tools[0] == EVERYTHING or "state" in selected(self.provider_tools[0])

    def objection(self, provider: str, models: list[str], reach: Mapping[str, str], billed: bool) -> Refused | None:
        allowed, layer = self.models
        for model in models:
            if not _is_listed(allowed, name := f"{provider}/{model}"):
                reason = f"{name} is not an allowed model: model.allow is {_shortened(allowed)}, set by {layer}"
                return Refused(403, reason, "model.allow")
        allowed, layer = self.provider_tools
        for kind, where in reach.items():
            if allowed != EVERYTHING and kind not in selected(allowed):
                reason = (
                    f"this request asks for {KINDS[kind]} ({where}), which needs `{kind}` in model.provider_tools; "
                    f"that is {allowed}, set by {layer}"
                )
                return Refused(403, reason, "model.provider_tools")
        if billed and self.needs_budget and not self.budgeted:
            reason = (
                "this workspace's profile needs a model budget, and it has none; "
                "an admin sets one with `appliance policy set model.budget_usd DOLLARS`"
            )
            return Refused(402, reason, "profile")
        return None


class ModelPolicy(msgspec.Struct, frozen=True, dict=True):
    """One organisation's."""

    keys: dict[str, str]
    """By workspace id. A workspace with none has no model access."""
    terms: dict[str, Terms]
    """By a workspace's id if it has settings of its own, or else its owner's, which is empty for the operator."""
    endpoints: list[Endpoint]

    @cached_property
    def providers(self) -> dict[str, Provider]:
        return BUILT_IN | {each.name: Provider(each.name, each.url, each.priced_as) for each in self.endpoints}


@lru_cache(1024)
def _is_listed(allowed: str, name: str) -> bool:
    return allowed == EVERYTHING or any(covers(pattern, name.lower()) for pattern in selected(allowed))


def _shortened(value: str) -> str:
    return value if len(value) <= 300 else value[:300].rpartition(",")[0] + " and more"


def quota_of(scope: str, whose: str, options: str, stated: Mapping[str, str]) -> list[Quota]:
    limits = [None if stated.get(key, NO_LIMIT) == NO_LIMIT else float(stated[key]) for key in QUOTA_KEYS]
    return [] if limits == [None] * len(limits) else [Quota(scope, whose, options, *limits)]


def terms_of(layers: Layers, quotas: list[Quota]) -> Terms:
    return Terms(
        models=layers.effective("model.allow"),
        provider_tools=layers.effective("model.provider_tools"),
        needs_budget=layers.trait("model_budget") == "required",
        quotas=quotas,
    )
