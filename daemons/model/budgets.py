"""Hard monthly budgets.

A call holds the most that it could cost. It starts once all the holds but the largest fit in what is left, so spend
ends at most one call past a limit, and one call always has room while anything is left. The others wait their turn.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache

from twisted.internet.defer import Deferred

from appliance.policy.models import Quota
from appliance.policy.spend import in_dollars
from appliance.providers.refusal import Refused

WAIT_SECONDS = 240
"""Less than clients wait for a reply's first byte."""


@dataclass(eq=False, slots=True)
class Hold:
    scopes: tuple[str, ...]
    """The organisation first. Spend is counted for each, whether or not it has a budget."""
    quotas: list[Quota]
    nanos: int
    day: str = ""
    """Set once it is placed. The call counts toward that day, however long it runs."""


@dataclass(slots=True)
class _Account:
    spent: int = 0
    held: int = 0
    holds: set[Hold] = field(default_factory=set)

    def has_room(self, limit: int, nanos: int) -> bool:
        taken = self.spent + self.held
        return taken < limit or (bool(self.holds) and taken + nanos - max(each.nanos for each in self.holds) < limit)


@lru_cache(2)
def _day(number: int) -> str:
    return (date(1970, 1, 1) + timedelta(number)).isoformat()


class Budgets:
    def __init__(self, spent: Mapping[tuple[str, str], int], clock: Callable[[], float] = time.time) -> None:
        """`spent` is by month and scope."""
        self._clock = clock
        self._accounts = defaultdict(_Account, {key: _Account(nanos) for key, nanos in spent.items()})
        self._waiting: dict[str, dict[Hold, tuple[Deferred[None], float]]] = defaultdict(dict)

    def today(self) -> str:
        return _day(int(self._clock() // 86400))

    def require_some_left(self, hold: Hold) -> None:
        today = self.today()
        for quota in hold.quotas:
            self._require_some_left(quota, today)

    def _require_some_left(self, quota: Quota, today: str) -> None:
        spent, limit = self._accounts[today[:7], quota.scope].spent, quota.budget
        if limit is not None and spent >= limit:
            resets = (date.fromisoformat(today).replace(day=1) + timedelta(31)).replace(day=1)
            reason = (
                f"the monthly model budget of {quota.whose} is used up: {in_dollars(spent)} of {in_dollars(limit)}. "
                f"It resets on {resets} at 00:00 UTC; an admin can raise it with "
                f"`appliance policy set model.budget_usd DOLLARS {quota.options}`"
            )
            raise Refused(402, reason, "model.budget_usd")

    def _without_room(self, hold: Hold, month: str) -> Quota | None:
        for quota in hold.quotas:
            account = self._accounts[month, quota.scope]
            if quota.budget is not None and not account.has_room(quota.budget, hold.nanos):
                return quota
        return None

    def place(self, hold: Hold) -> bool:
        today = self.today()
        if self._without_room(hold, today[:7]):
            return False
        hold.day = today
        for scope in hold.scopes:
            account = self._accounts[today[:7], scope]
            account.held += hold.nanos
            account.holds.add(hold)
        return True

    def wait(self, hold: Hold) -> Deferred[None]:
        """Fires once the hold is placed."""
        placed: Deferred[None] = Deferred()
        self._waiting[hold.scopes[0]][hold] = placed, self._clock() + WAIT_SECONDS
        return placed

    def revise(self, hold: Hold, quotas: list[Quota]) -> None:
        """Raise if a budget has been lowered to below what is spent."""
        before = {quota.scope: quota.budget_usd for quota in hold.quotas}
        hold.quotas = quotas
        for quota in quotas:
            earlier = before.get(quota.scope)
            if earlier is None or (quota.budget_usd or 0) < earlier:
                self._require_some_left(quota, self.today())

    def settle(self, hold: Hold, nanos: int) -> None:
        waiting = self._waiting[hold.scopes[0]]
        waiting.pop(hold, None)
        if hold.day:
            self.add_spent(hold.day, hold.scopes, nanos)
            for scope in hold.scopes:
                account = self._accounts[hold.day[:7], scope]
                account.held -= hold.nanos
                account.holds.remove(hold)
            if waiting:
                self._serve(waiting)

    def add_spent(self, day: str, scopes: Iterable[str], nanos: int) -> None:
        for scope in scopes:
            self._accounts[day[:7], scope].spent += nanos

    def tick(self) -> None:
        for waiting in list(self._waiting.values()):
            self._serve(waiting)

    def _serve(self, waiting: dict[Hold, tuple[Deferred[None], float]]) -> None:
        """All are decided before any is told, since telling one can end it and so lead back here."""
        decided: list[tuple[Deferred[None], Refused | None]] = []
        for hold, (placed, deadline) in list(waiting.items()):
            try:
                self.require_some_left(hold)
                if not self.place(hold):
                    self._require_patience(hold, deadline)
                    continue
                decided.append((placed, None))
            except Refused as refusal:
                decided.append((placed, refusal))
            del waiting[hold]
        for placed, problem in decided:
            if problem:
                placed.errback(problem)
            else:
                placed.callback(None)

    def _require_patience(self, hold: Hold, deadline: float) -> None:
        if self._clock() > deadline and (quota := self._without_room(hold, self.today()[:7])):
            reason = f"calls that are under way could use what is left of the model budget of {quota.whose}; try again"
            raise Refused(429, reason, "model.budget_usd", 1)
