"""What the proxy keeps for one workspace: its terms, its connections, and its share of the work and the record."""

from dataclasses import dataclass
from typing import Protocol

from twisted.internet.defer import DeferredSemaphore
from twisted.internet.task import deferLater

from appliance.audit.events import AnyEvent
from appliance.audit.events.packages import PackageFlood, PackageRefused
from appliance.packages.hosts import RegistryHosts
from appliance.policy.egress import Subject
from appliance.policy.packages import PackagePolicy, Refused, Terms
from appliance.rates import Allowance
from daemons.common.connections import Connections, Origin
from daemons.common.links import Reactor
from daemons.common.tenants import Gateway, Office, Tenant
from daemons.packages.cache import Cache
from daemons.packages.memory import Memory
from daemons.packages.spools import Spools
from daemons.packages.vault import Vault

REQUESTS_AT_ONCE = 64
BURST_EVENTS = 20_000
EVENTS_PER_SECOND = 50
"""Of those that cannot be folded. More are slowed down."""


@dataclass
class Proxy:
    """What all workspaces share."""

    reactor: Reactor
    office: Office
    hosts: RegistryHosts
    connections: Connections
    vault: Vault
    cache: Cache
    spools: Spools
    memory: Memory


class Connection(Protocol):
    def review(self) -> None: ...
    def cut(self) -> None: ...


class Guest(Tenant):
    flood = PackageFlood

    def __init__(self, proxy: Proxy, gateway: Gateway, subject: Subject) -> None:
        super().__init__(proxy.office, gateway, subject)
        self.proxy = proxy
        self.connections: set[Connection] = set()
        self.turns = DeferredSemaphore(REQUESTS_AT_ONCE)
        self.parsing = DeferredSemaphore(1)
        """So that its large documents queue behind each other, and not before a neighbour's."""
        self.lookups = 0
        """Those under way. One outlives a request that is given up."""
        self._events = Allowance(BURST_EVENTS, EVENTS_PER_SECOND, self.office.monotonic())

    @property
    def policy(self) -> PackagePolicy:
        policy: PackagePolicy = self.gateway.broker_policy
        return policy

    @property
    def terms(self) -> Terms:
        return self.policy.terms[self.subject.member_id]

    def require_reach(self, origin: Origin) -> None:
        decision = self.decide(origin.host, origin.port)
        if decision.outcome == "deny":
            raise Refused(decision.reason, decision.rule)

    async def record(self, event: AnyEvent) -> None:
        while not self._events.take(self.office.monotonic()):
            await deferLater(self.proxy.reactor, len(self.connections) / EVENTS_PER_SECOND)
        await super().record(event)

    def refused(self, origin: Origin, method: str, refusal: Refused) -> None:
        key, release = (origin.host, method, str(refusal)), refusal.release
        if not self.folder.absorbs(key, "deny", self.office.monotonic()):
            event = PackageRefused(
                **self.identity,
                outcome="deny",
                reason=str(refusal),
                host=origin.host,
                method=method,
                package=release.name if release else None,
                version=release.version if release else None,
                rule=refusal.rule,
            )
            self.folder.write(key, event)
            self.report(origin.host, origin.port, str(refusal), askable=False)

    def revise(self) -> None:
        for connection in list(self.connections):
            connection.review()

    def depart(self) -> None:
        for connection in list(self.connections):
            connection.cut()
        super().depart()
