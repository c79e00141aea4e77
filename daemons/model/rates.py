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

    def _used(self, scope: str, unit: str, limit: float, now: float) -> float:
        owed, then = self._owed.get((scope, unit), (0, now))
        return max(0, owed - (now - then) * limit / 60)

    def admit(self, quotas: list[Quota], tokens: int) -> None:
        """A call may start while one token is left, so a long request is never locked out."""
        now, owed = self._clock(), {}
        for quota in quotas:
            for unit, limit in quota.rates.items():
                used = self._used(quota.scope, unit, limit, now)
                over = used + 1 - max(limit, 1)
                if over > 0 or not limit:
                    reason = f"{quota.whose} is over its limit of {limit:,.10g} model {unit} a minute"
                    wait = math.ceil(over * 60 / limit) if limit else None
                    raise Refused(429, reason, f"model.{unit}_per_minute", wait)
                owed[quota.scope, unit] = used + (tokens if unit == "tokens" else 1), now
        self._owed |= owed

    def correct(self, quotas: list[Quota], tokens: int) -> None:
        now = self._clock()
        for quota in quotas:
            if quota.tokens_per_minute is not None:
                used = self._used(quota.scope, "tokens", quota.tokens_per_minute, now)
                self._owed[quota.scope, "tokens"] = max(0, used + tokens), now
