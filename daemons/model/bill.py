"""One call's cost: held against its budgets beforehand, and recorded when it is known."""

import time
from typing import TYPE_CHECKING

from twisted.internet.defer import Deferred

from appliance.audit.events import Outcome
from appliance.audit.events.model import ModelClosed, ModelOpened
from appliance.names import new_id
from appliance.policy.spend import NANOS, to_nanos
from appliance.providers.catalogue import Provider
from appliance.providers.meters import Meter
from appliance.providers.prices import Card
from appliance.providers.refusal import Refused
from appliance.providers.requests import Request
from appliance.providers.routes import Route
from appliance.providers.usage import Usage, estimate
from daemons.model.budgets import Hold
from daemons.model.ledger import INTERRUPTED

if TYPE_CHECKING:
    from daemons.model.guest import Guest

UNSEEN_TOKENS_PER_SECOND = 50
"""What a model is taken to write while a call that is not streamed waits. Giving up on it does not make it free."""


class Bill:
    def __init__(
        self,
        guest: "Guest",
        provider: Provider,
        route: Route,
        request: Request,
        size: int,
        cards: dict[str, Card | None],
    ) -> None:
        self.provider = provider
        self.request = request
        self.meter: Meter | None = None
        """Set while the provider may be charging for the call."""
        self.status: int | None = None
        self.request_id: str | None = None
        self._guest = guest
        self._route = route
        self._size = size
        self._text_size = max(0, size - request.bulk)
        self._cards = cards
        self._id = new_id("call")
        self._model = request.models[0] if request.models else None
        self._hold: Hold | None = None
        self._opened = self._billed = False
        self._started = time.monotonic()

    def check(self) -> None:
        guest = self._guest
        for model, card in self._cards.items():
            if card is None and guest.terms.budgeted:
                name = f"{self.provider.name}/{model}"
                reason = (
                    f"{name} has no known price, so a budget cannot count it; the operator gives it one under "
                    f"models.prices in the inventory, as `{name}: {{input: DOLLARS, output: DOLLARS}}` for a million "
                    "tokens, and runs `appliance install`"
                )
                raise Refused(403, reason, "models.prices")
        if self._hold:
            guest.proxy.budgets.revise(self._hold, guest.terms.quotas)

    async def open(self) -> None:
        guest, proxy = self._guest, self._guest.proxy
        if self._route.billed:
            most = sum(card.most_cost(self.request, self._size) for card in self._cards.values() if card)
            hold = Hold(guest.scopes, guest.terms.quotas, most)
            proxy.budgets.require_some_left(hold)
            proxy.rates.admit(guest.terms.quotas, estimate(self._text_size))
            self._hold = hold
            if not proxy.budgets.place(hold):
                await proxy.budgets.wait(hold)
        else:
            proxy.rates.admit(guest.terms.quotas, 0)
        event = ModelOpened(
            **guest.identity,
            outcome="allow",
            call=self._id,
            provider=self.provider.name,
            model=self._model,
            operation=self._route.operation,
            provider_tools=sorted(self.request.reach),
        )
        written: Deferred[str | None] = Deferred()
        self._opened, self._started = True, time.monotonic()
        guest.office.recorder.record(event, written.callback)
        if problem := await written:
            self._opened = False
            raise Refused(503, f"refused, because it cannot be recorded: {problem}", "the record", 5)

    def begin(self) -> None:
        """From here on, a crash cannot lose the call."""
        if self._route.billed and self._route.form:
            self.meter, self._billed = self._route.form.meter(self._text_size), True
        try:
            self._guest.proxy.ledger.open(self._id, self._so_far)
        except OSError as error:
            self.void()
            raise Refused(503, f"the model proxy cannot keep count of spend: {error.strerror}", "ledger", 5) from error

    def void(self) -> None:
        """The provider never had the request."""
        self.meter, self._billed = None, False

    def _so_far(self) -> ModelClosed:
        return self._event("error", INTERRUPTED)

    def _event(self, outcome: Outcome, reason: str) -> ModelClosed:
        guest, meter, cards = self._guest, self.meter, self._cards
        total, nanos, card = Usage(), 0, cards.get(self._model or "")
        for part in meter.used() if meter else ():
            if meter and not meter.reported:
                part.variant = part.variant or self.request.variant
                if self.status is None and not self.request.stream:
                    part.output = int(time.monotonic() - self._started) * UNSEEN_TOKENS_PER_SECOND
                if self.request.most_output is not None:
                    part.output = min(part.output, self.request.most_output * self.request.choices)
            total.add(part)
            if priced_by := cards.get(part.model) or card:
                nanos += priced_by.cost(part)
        return ModelClosed(
            **guest.identity,
            outcome=outcome,
            reason=reason,
            call=self._id,
            provider=self.provider.name,
            model=self._model,
            operation=self._route.operation,
            member_id=guest.subject.member_id,
            day=(self._hold and self._hold.day) or guest.proxy.budgets.today(),
            billed=self._billed,
            status=self.status,
            request_id=self.request_id,
            input_tokens=total.input,
            output_tokens=total.output,
            cache_read_tokens=total.cache_read,
            cache_write_tokens=total.cache_write,
            reasoning_tokens=total.reasoning,
            searches=total.searches,
            cost_usd=nanos / NANOS if card or not meter else None,
            estimated=bool(meter and not meter.reported),
            duration_ms=round((time.monotonic() - self._started) * 1000),
        )

    def close(self, outcome: Outcome, reason: str) -> bool:
        """Return whether the call had been opened in the record."""
        proxy, nanos, tokens = self._guest.proxy, 0, 0
        if self._opened:
            event = self._event(outcome, reason)
            nanos, tokens = to_nanos(event.cost_usd), event.input_tokens + event.output_tokens
            proxy.ledger.close(event)
        if self._hold:
            proxy.rates.correct(self._hold.quotas, tokens - estimate(self._text_size))
            proxy.budgets.settle(self._hold, nanos)
        return self._opened
