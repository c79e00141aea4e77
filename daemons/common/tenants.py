"""A gateway daemon's copy of the policy, and what it keeps for each workspace."""

import time
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import msgspec
from twisted.internet.defer import Deferred

from appliance.audit.events import AnyEvent, Counted
from appliance.audit.floods import Folder
from appliance.errors import Unavailable
from appliance.policy.egress import Decision, EgressPolicy, RuleSet, Subject
from appliance.policy.hosts import Host
from appliance.rates import Allowance
from appliance.wire.computer import BROKER_OF
from appliance.wire.policy import TRUST_SECONDS, Refusal, Snapshot, ToControl
from daemons.common.recorder import Recorder

UNCONFIRMED = Decision(
    "deny",
    "the gateway has no current policy, so it refuses everything; an operator can see why in `appliance status`",
    "no current policy",
)
UNKNOWN_SOURCE = Decision("deny", "this address belongs to no running workspace", "unknown source")


class Gateway:
    """One organisation, as a gateway daemon knows it."""

    def __init__(self, org_id: str) -> None:
        self.id = org_id
        self.name: str | None = None
        self.encoded_rules = b""
        self.policy = EgressPolicy(RuleSet([]))
        self.encoded_broker_policy = b""
        self.broker_policy: Any = None


class Office:
    """What all of a daemon's tenants share: the record, the line to control, and whether the copy is current."""

    def __init__(self, recorder: Recorder, monotonic: Callable[[], float] = time.monotonic) -> None:
        self.recorder = recorder
        self.monotonic = monotonic
        self.trusted_until = float("-inf")
        self.to_control: Callable[[ToControl], None] | None = None

    def is_current(self) -> bool:
        return self.monotonic() <= self.trusted_until


class Tenant:
    flood: type[Counted]

    def __init__(self, office: Office, gateway: Gateway, subject: Subject) -> None:
        self.office = office
        self.gateway = gateway
        self.subject = subject
        self.identity: dict[str, Any] = {"chain": gateway.id, "org": gateway.name}
        if subject.workspace_id:
            self.identity |= {
                "actor": subject.actor,
                "workspace": subject.workspace,
                "workspace_id": subject.workspace_id,
            }
        self.folder = Folder(office.recorder.note, self.flood(**self.identity), office.monotonic())
        self._reports = Allowance(100, 5, office.monotonic())

    def decide(self, host: Host, port: int | None) -> Decision:
        if not self.office.is_current():
            return UNCONFIRMED
        if not self.subject.workspace_id:
            return UNKNOWN_SOURCE
        return self.gateway.policy.decide(self.subject, host, port, time.time())

    async def record(self, event: AnyEvent) -> None:
        """Return once it is written."""
        written: Deferred[str | None] = Deferred()
        self.office.recorder.record(event, written.callback)
        if problem := await written:
            raise Unavailable(f"refused, because it cannot be recorded: {problem}")

    def report(self, host: str, port: int | None, reason: str, askable: bool) -> None:
        """Tell control, which opens an approval request and can explain the failure to the developer."""
        if self.office.to_control and self.subject.workspace_id and self._reports.take(self.office.monotonic()):
            self.office.to_control(Refusal(self.subject.workspace_id, host, port, reason, askable))

    def revise(self) -> None:
        """The policy has changed: let go of whatever it no longer allows."""

    def hang_up(self) -> None:
        """A session of its owner's has been revoked."""

    def depart(self) -> None:
        """The workspace has stopped."""
        self.folder.flush()


T = TypeVar("T", bound=Tenant)


class Tenants(Generic[T]):
    def __init__(
        self,
        office: Office,
        make: Callable[[Gateway, Subject], T],
        broker: tuple[str, Callable[[bytes], object]] | None = None,
        rules_too: bool = False,
    ) -> None:
        """A broker gives its name, and how to decode its policy. It is told of that policy in place of the rules."""
        self._wants_rules = rules_too or not broker
        self.office = office
        self.version = 0
        self.gateways: dict[str, Gateway] = {}
        self.by_workspace: dict[str, T] = {}
        self._make = make
        self._broker = broker
        self._known: dict[tuple[str, str], T] = {}
        self._strangers: dict[str, T] = {}

    def at(self, org_id: str, address: str) -> T:
        """Unknown sources share one tenant per organisation, which is refused everything."""
        tenant = self._known.get((org_id, address)) or self._strangers.get(org_id)
        if tenant is None:
            tenant = self._strangers[org_id] = self._make(self.gateways.get(org_id) or Gateway(org_id), Subject())
        return tenant

    def all(self) -> list[T]:
        return [*self._known.values(), *self._strangers.values()]

    def confirm(self) -> None:
        self.office.trusted_until = self.office.monotonic() + TRUST_SECONDS

    def apply(self, snapshot: Snapshot) -> None:
        self.confirm()
        previous, self._known = self._known, {}
        self.gateways = {org.id: self.gateways.get(org.id) or Gateway(org.id) for org in snapshot.orgs}
        for org in snapshot.orgs:
            gateway = self.gateways[org.id]
            gateway.name = org.name
            rules_changed = False
            if self._broker and (encoded := org.brokers[self._broker[0]]) != gateway.encoded_broker_policy:
                gateway.encoded_broker_policy, rules_changed = encoded, True
                gateway.broker_policy = self._broker[1](encoded)
            if self._wants_rules and org.rules != gateway.encoded_rules:
                gateway.encoded_rules, rules_changed = org.rules, True
                gateway.policy = EgressPolicy(msgspec.msgpack.decode(org.rules, type=RuleSet))
            computers = org.computers if self._broker and self._broker[0] in BROKER_OF.values() else {}
            for address, subject in (org.workspaces | computers).items():
                key = (org.id, address)
                if key not in previous or previous[key].subject.workspace_id != subject.workspace_id:
                    self._known[key] = self._make(gateway, subject)
                    continue
                tenant = self._known[key] = previous.pop(key)
                if rules_changed or tenant.subject != subject:
                    tenant.subject = subject
                    tenant.revise()
        self.by_workspace = {tenant.subject.workspace_id: tenant for tenant in self._known.values()}
        strangers, self._strangers = self._strangers, {}
        for tenant in [*previous.values(), *strangers.values()]:
            tenant.depart()
        self.version = snapshot.version

    def hang_up(self, member_id: str) -> None:
        for tenant in self.all():
            if tenant.subject.member_id == member_id:
                tenant.hang_up()

    def flush(self) -> None:
        for tenant in self.all():
            tenant.folder.flush()
