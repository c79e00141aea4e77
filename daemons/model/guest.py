"""What the proxy keeps for one workspace: its connections, its terms and its share of the reactor."""

import ctypes
import math
import socket
import ssl
from dataclasses import dataclass
from functools import cached_property

from twisted.internet.defer import DeferredLock

from appliance.audit.events.model import ModelFlood, ModelRefused
from appliance.config import Limits
from appliance.policy.egress import Subject
from appliance.policy.models import ModelPolicy, Terms
from appliance.providers.catalogue import Provider
from appliance.providers.refusal import Refused
from appliance.providers.requests import Request, inspect, skim
from appliance.providers.routes import Route
from appliance.rates import Allowance
from daemons.common.brokers import Caller
from daemons.common.links import Reactor
from daemons.common.outbound import Outbound
from daemons.common.sockets import Endpoint, Poller
from daemons.common.tenants import UNCONFIRMED, Gateway, Office
from daemons.model import helper
from daemons.model.budgets import Budgets
from daemons.model.call import FAILED
from daemons.model.connection import Connection
from daemons.model.helpers import Helper
from daemons.model.keys import Keys
from daemons.model.ledger import Ledger
from daemons.model.pool import Pool
from daemons.model.prices import Prices
from daemons.model.rates import Rates

BURST_SECONDS = 1000
"""A workspace may spend this many seconds' worth of calls at once."""
ASSURED_CONNECTIONS = 32
"""What a workspace can still open when the proxy as a whole is nearly full. So many more are told why they cannot."""
MOST_BUFFERED = 192 << 20
ASSURED_BUFFERED = 4 << 20
MOST_BUFFERED_IN_ALL = 1 << 30
WORTH_RETURNING = 8 << 20
LARGEST_READ_HERE = 1 << 18
MOST_VALUES_HERE = 10_000
"""A larger or more intricate request is read by the helper."""


@dataclass
class Proxy:
    """What all workspaces share."""

    reactor: Reactor
    office: Office
    outbound: Outbound
    trust: ssl.SSLContext
    limits: Limits
    capacity: int
    keys: Keys
    prices: Prices
    reader: Helper
    ledger: Ledger
    budgets: Budgets
    rates: Rates
    connections: int = 0
    buffered: int = 0
    most_buffered: int = 0

    def return_memory(self) -> None:
        """After a burst of requests, the heap has holes that glibc would keep for as long as their streams last."""
        self.most_buffered = max(self.most_buffered, self.buffered)
        if self.most_buffered - self.buffered > WORTH_RETURNING:
            self.most_buffered = self.buffered
            ctypes.CDLL(None).malloc_trim(0)


class Guest(Caller):
    flood = ModelFlood

    def __init__(self, proxy: Proxy, gateway: Gateway, subject: Subject) -> None:
        super().__init__(proxy.office, gateway, subject)
        self.proxy = proxy
        self.scopes = tuple(filter(None, (gateway.id, subject.member_id, subject.workspace_id)))
        self.connections: set[Connection] = set()
        self._buffered = 0
        self._reading = DeferredLock()
        rate = proxy.limits.connections_per_second
        self._calls = Allowance(rate * BURST_SECONDS, rate, self.office.monotonic())

    @cached_property
    def poller(self) -> Poller:
        return Poller(self.proxy.reactor, lambda: len(self.connections) == self.proxy.connections, self._abandon)

    @cached_property
    def pool(self) -> Pool:
        return Pool(self.proxy.reactor, self.poller, self.proxy.outbound, self.proxy.trust)

    def _abandon(self, endpoint: Endpoint) -> None:
        for connection in list(self.connections):
            if connection.endpoint is endpoint:
                connection.close()
            elif connection.call and connection.call.relay and connection.call.relay.endpoint is endpoint:
                connection.call.cut(FAILED)

    def take(self, listener: str, connection: socket.socket) -> None:
        proxy, held = self.proxy, len(self.connections)
        room = min(
            proxy.limits.connections - held,
            int(proxy.capacity * (1 if held < ASSURED_CONNECTIONS else 0.75)) - proxy.connections,
        )
        if room <= -ASSURED_CONNECTIONS:
            connection.close()
            return
        reason = "this workspace, or the model proxy as a whole, has too many connections open"
        self.connections.add(
            Connection(self, connection, None if room > 0 else Refused(429, reason, "workspaces.connections", 1))
        )
        proxy.connections += 1

    def release(self, connection: Connection) -> None:
        self.connections.remove(connection)
        self.proxy.connections -= 1

    def buffer(self, more: int) -> None:
        self._buffered += more
        self.proxy.buffered += more
        most = MOST_BUFFERED if self.proxy.buffered <= MOST_BUFFERED_IN_ALL else ASSURED_BUFFERED
        if more > 0 and self._buffered > most:
            raise Refused(429, "this workspace has too much waiting to be sent to models", "request size", 1)

    def pace(self) -> None:
        """Each call writes two events that cannot be folded, so their rate is what bounds the record."""
        if not self._calls.take(self.office.monotonic()):
            reason = f"this workspace is over its limit of {self.proxy.limits.connections_per_second} calls a second"
            raise Refused(429, reason, "workspaces.connections_per_second", 1)

    def key(self) -> str:
        if not self.office.is_current():
            raise Refused(503, UNCONFIRMED.reason, UNCONFIRMED.rule, 5)
        if self.subject.computer:
            return ""
        policy: ModelPolicy = self.gateway.broker_policy
        if self.subject.workspace_id not in policy.keys:
            raise Refused(403, "this workspace has no model access", "workspace key")
        return policy.keys[self.subject.workspace_id]

    @property
    def terms(self) -> Terms:
        policy: ModelPolicy = self.gateway.broker_policy
        return policy.terms.get(self.subject.workspace_id) or policy.terms[self.subject.member_id]

    def provider(self, name: str) -> Provider:
        policy: ModelPolicy = self.gateway.broker_policy
        if provider := policy.providers.get(name):
            return provider
        raise Refused(404, f"the path must start with a provider: /{', /'.join(policy.providers)}", "route")

    async def read(self, route: Route, body: bytes | bytearray) -> Request:
        form = route.form
        if form is None:
            return Request([])
        if len(body) <= LARGEST_READ_HERE:
            if request := skim(form, body, route.model):
                return request
            if sum(map(body.count, (b",", b"[", rb"\\"))) < MOST_VALUES_HERE:
                return inspect(form, body, route.model)
        # One at a time, so that workspaces take turns at the helper.
        async with self._reading:
            result = await self.proxy.reader.ask(helper.Read(form.name, route.model, body))  # type: ignore[arg-type]
        if result.refusal:
            raise Refused(*result.refusal)
        assert result.request
        return result.request

    def record_refusal(self, provider: Provider | None, request: Request | None, refusal: Refused) -> None:
        name, model = provider.name if provider else None, request.models[0] if request and request.models else None
        key = (name, model, refusal.reason)
        if not self.folder.absorbs(key, "deny", self.office.monotonic()):
            event = ModelRefused(
                **self.identity,
                outcome="deny",
                reason=refusal.reason,
                provider=name,
                model=model,
                status=refusal.status,
                rule=refusal.rule,
            )
            self.folder.write(key, event)

    def cut(self, refusal: Refused, credential: str | None = None) -> None:
        """All its calls, or those that spend a credential."""
        for connection in list(self.connections):
            call = connection.call
            if call and (credential is None or (call.provider and call.provider.credential == credential)):
                call.cut(refusal)

    def revise(self) -> None:
        for connection in list(self.connections):
            if connection.call:
                connection.call.review()

    def tick(self) -> None:
        if not self.office.is_current():
            self.revise()
        now = self.office.monotonic()
        for connection in list(self.connections):
            connection.tick(now)
        if "pool" in self.__dict__:
            self.pool.close_idle()

    def hang_up(self) -> None:
        self.cut(Refused(403, "a session of the workspace's owner was revoked", "revoked"))

    def depart(self) -> None:
        what = "the computer was cut off, or the" if self.subject.computer else "the workspace or the"
        self.cut(Refused(503, f"{what} model proxy stopped", "stopped", 1))
        for connection in list(self.connections):
            connection.close()
        if "pool" in self.__dict__:
            self.pool.close_idle(-math.inf)
        if "poller" in self.__dict__:
            self.poller.close()
        super().depart()
