"""What other daemons may ask the model proxy."""

from twisted.internet import defer
from twisted.internet.defer import Deferred

from appliance.audit.events.model import ModelKeyTried
from appliance.errors import Invalid, Unavailable
from appliance.providers.catalogue import BUILT_IN, Provider
from appliance.providers.refusal import Refused
from appliance.providers.routes import route_to_check_key
from appliance.wire import model as wire
from appliance.wire.calls import Done
from daemons.common.calls import Handlers
from daemons.common.sockets import Poller
from daemons.common.tenants import Tenants
from daemons.model import helper
from daemons.model.guest import Guest, Proxy
from daemons.model.pool import Pool
from daemons.model.upstream import Headers, request_head

TRY_SECONDS = 10
_ENOUGH = 1 << 16


class _Answer:
    def __init__(self) -> None:
        self.status, self.body = 0, b""
        self.arrived: Deferred[None] = Deferred()

    def request_sent(self) -> None:
        pass

    def head_arrived(self, status: int, headers: Headers) -> None:
        self.status = status

    def data_arrived(self, data: bytes, last: bool) -> None:
        self.body += data
        if last or len(self.body) > _ENOUGH:
            self.arrived.callback(None)

    def link_lost(self) -> None:
        self.arrived.errback(Unavailable("the provider hung up"))


class Desk:
    def __init__(self, proxy: Proxy, tenants: Tenants[Guest]) -> None:
        self._proxy = proxy
        self._tenants = tenants
        self._pool = Pool(proxy.reactor, Poller(proxy.reactor), proxy.outbound, proxy.trust)

    def handlers(self) -> Handlers:
        return {
            "git": {wire.ListModelsUsed: self.models_used},
            "control": {
                wire.ListModelsUsed: self.models_used,
                wire.TryKey: self.try_key,
                wire.KeyChanged: self.key_changed,
                wire.ListPriceLists: self.price_lists,
                wire.ReportUsage: self.report_usage,
                wire.RestoreUsage: self.restore_usage,
            },
        }

    async def models_used(self, asked: wire.ListModelsUsed) -> wire.ModelsUsed:
        return wire.ModelsUsed(
            sorted(await self._proxy.ledger.models_used(asked.org_id, asked.workspace_id, asked.since))
        )

    async def report_usage(self, asked: wire.ReportUsage) -> wire.UsageReport:
        return wire.UsageReport(await self._proxy.ledger.report(asked.org_id, asked.question))

    async def restore_usage(self, told: wire.RestoreUsage) -> wire.Restored:
        missing = await self._proxy.ledger.restore(told.rows)
        for heading, totals in missing:
            scopes = heading.org_id, heading.member_id, heading.workspace_id
            self._proxy.budgets.add_spent(heading.day, filter(None, scopes), totals.nanos)
        return wire.Restored(sum(totals.calls for _, totals in missing))

    async def price_lists(self, _: wire.ListPriceLists) -> wire.PriceLists:
        return wire.PriceLists((await self._proxy.prices.library.ask(helper.ListPriceLists())).names)

    async def key_changed(self, told: wire.KeyChanged) -> Done:
        """A call that was sent with a key that has since been replaced may finish."""
        self._proxy.keys.forget(told.org_id, told.credential)
        for guest in self._tenants.all():
            if told.removed and guest.gateway.id == told.org_id:
                guest.cut(Refused(424, f"the {told.credential} key has been removed", "credential"), told.credential)
        return Done()

    async def try_key(self, asked: wire.TryKey) -> wire.KeyTried:
        provider = BUILT_IN.get(asked.provider.name) or Provider(asked.provider.name, asked.provider.url)
        written: Deferred[str | None] = Deferred()
        event = ModelKeyTried(chain=asked.org.id, org=asked.org.name, actor=asked.actor, provider=provider.name)
        self._proxy.office.recorder.record(event, written.callback)
        if problem := await written:
            raise Unavailable(f"refused, because it cannot be recorded: {problem}")
        try:
            trying = Deferred.fromCoroutine(self._list_models(asked.org.id, provider, asked.key))
            answer = await trying.addTimeout(TRY_SECONDS, self._proxy.reactor)
        except Unavailable as error:
            return wire.KeyTried(str(error))
        except defer.TimeoutError:
            return wire.KeyTried(f"{provider.address.hostname} did not answer in {TRY_SECONDS} seconds")
        if route_to_check_key(provider).api.rejects_key(answer.status, answer.body):
            raise Invalid(f"{provider.name} rejects this key (status {answer.status}), so it was not stored")
        return wire.KeyTried(None if answer.status == 200 else f"{provider.name} answered {answer.status}")

    async def _list_models(self, org_id: str, provider: Provider, key: bytes) -> _Answer:
        route, answer = route_to_check_key(provider), _Answer()
        link = await self._pool.take(org_id, provider)
        try:
            link.send(request_head(provider, route, key, route.api.own_headers, 0), b"", answer)
            await answer.arrived
        finally:
            link.close()
        return answer
