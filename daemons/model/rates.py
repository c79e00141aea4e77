"""Limits on calls and tokens a minute. A whole minute's worth may be used at once."""

import math
from collections.abc import Callable

from appliance.policy.models import Quota
from appliance.providers.refusal import Refused


class Rates:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._owed: dict[tuple[str, str], tuple[float, float]] = {}
        """By scope and unit: how much has been used and not yet earned back, and when that was so."""

    def _used(self, scope: str, unit: str, limit: float) -> float:
        owed, then = self._owed.get((scope, unit), (0, 0))
        return max(0, owed - (self._clock() - then) * limit / 60) if owed else 0

    def _use(self, scope: str, unit: str, limit: float, amount: float) -> None:
        self._owed[scope, unit] = max(0, self._used(scope, unit, limit) + amount), self._clock()

    def admit(self, quotas: list[Quota], tokens: int) -> None:
        """A call may start while one token is left, so a long request is never locked out."""
        limits = [
            (quota, unit, limit, amount)
            for quota in quotas
            for unit, limit, amount in (
                ("calls", quota.calls_per_minute, 1),
                ("tokens", quota.tokens_per_minute, tokens),
            )
            if limit is not None
        ]
        for quota, unit, limit, _ in limits:
            over = self._used(quota.scope, unit, limit) + 1 - max(limit, 1)
            if over > 0 or not limit:
                reason = f"{quota.whose} is over its limit of {limit:,.10g} model {unit} a minute"
                raise Refused(429, reason, f"model.{unit}_per_minute", math.ceil(over * 60 / limit) if limit else None)
        for quota, unit, limit, amount in limits:
            self._use(quota.scope, unit, limit, amount)

    def correct(self, quotas: list[Quota], tokens: int) -> None:
        for quota in quotas:
            if quota.tokens_per_minute is not None:
                self._use(quota.scope, "tokens", quota.tokens_per_minute, tokens)
