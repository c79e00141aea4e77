"""The catalogue of events. Each has named fields only: never a header dump, a secret or file content."""

from appliance.audit.events.attach import AttachEvent
from appliance.audit.events.base import FORMAT_VERSION as FORMAT_VERSION
from appliance.audit.events.base import PLATFORM_CHAIN as PLATFORM_CHAIN
from appliance.audit.events.base import Counted as Counted
from appliance.audit.events.base import Event as Event
from appliance.audit.events.base import Outcome as Outcome
from appliance.audit.events.git import GitEvent
from appliance.audit.events.identity import IdentityEvent
from appliance.audit.events.model import ModelEvent
from appliance.audit.events.transfer import TransferEvent


class OrgCreated(Event, kw_only=True, tag="identity.org.create"):
    org_id: str


class OrgRemoved(Event, kw_only=True, tag="identity.org.remove"):
    org_id: str


class MemberChanged(Event, kw_only=True, tag="identity.member"):
    member: str
    member_id: str
    before: str | None
    after: str | None


class CredentialSet(Event, kw_only=True, tag="identity.credential.set"):
    name: str


class CredentialRemoved(Event, kw_only=True, tag="identity.credential.remove"):
    name: str


class WorkspaceCreated(Event, kw_only=True, tag="workspace.create"):
    owner: str | None
    image: str
    address: str


class WorkspaceStarted(Event, kw_only=True, tag="workspace.start"):
    pass


class WorkspaceStopped(Event, kw_only=True, tag="workspace.stop"):
    pass


class WorkspaceRemoved(Event, kw_only=True, tag="workspace.remove"):
    pass


class WorkspacePaused(Event, kw_only=True, tag="workspace.pause"):
    pass


class WorkspaceResumed(Event, kw_only=True, tag="workspace.resume"):
    pass


class CommandStarted(Event, kw_only=True, tag="workspace.exec"):
    """Arguments may hold secrets, so only the program is named."""

    session: str
    program: str
    terminal: bool


class CommandEnded(Event, kw_only=True, tag="workspace.exit"):
    session: str
    status: int


class SettingChanged(Event, kw_only=True, tag="policy.set"):
    key: str
    member: str | None
    before: str
    after: str


class RiskAccepted(Event, kw_only=True, tag="policy.risk"):
    key: str
    value: str
    member: str | None
    risk: str


class RuleChanged(Event, kw_only=True, tag="policy.rule"):
    pattern: str
    before: str | None
    after: str | None


class InventoryApplied(Event, kw_only=True, tag="policy.inventory"):
    before: list[str]
    after: list[str]


class ApprovalRequested(Event, kw_only=True, tag="approval.request"):
    request: str
    kind: str


class ApprovalDecided(Event, kw_only=True, tag="approval.decide"):
    request: str
    kind: str
    state: str


class ApprovalAnnounced(Event, kw_only=True, tag="approval.announce"):
    request: str


class Lookup(Counted, kw_only=True, tag="dns.query"):
    host: str
    query_type: str
    rule: str


class LookupFlood(Counted, kw_only=True, tag="dns.flood"):
    pass


class EgressOpened(Event, kw_only=True, tag="egress.open"):
    tunnel: str
    host: str
    port: int
    via: str
    rule: str


class EgressClosed(Event, kw_only=True, tag="egress.close"):
    tunnel: str
    host: str
    port: int
    address: str | None
    rule: str
    bytes_out: int
    bytes_in: int
    duration_ms: int


class EgressRefused(Counted, kw_only=True, tag="egress.refuse"):
    host: str | None
    port: int | None
    rule: str


class EgressFlood(Counted, kw_only=True, tag="egress.flood"):
    pass


class PacketDropped(Counted, kw_only=True, tag="firewall.drop"):
    protocol: str
    destination: str
    port: int | None


class DropFlood(Counted, kw_only=True, tag="firewall.flood"):
    pass


class FirewallRestored(Event, kw_only=True, tag="firewall.restore"):
    pass


class EventsLost(Counted, kw_only=True, tag="audit.lost"):
    pass


class TornLineSetAside(Event, kw_only=True, tag="audit.recover"):
    bytes: int


AnyEvent = (
    OrgCreated | OrgRemoved | MemberChanged | CredentialSet | CredentialRemoved
    | WorkspaceCreated | WorkspaceStarted | WorkspaceStopped | WorkspaceRemoved | WorkspacePaused
    | WorkspaceResumed | CommandStarted | CommandEnded | TransferEvent
    | SettingChanged | RiskAccepted | RuleChanged | InventoryApplied
    | ApprovalRequested | ApprovalDecided | ApprovalAnnounced
    | Lookup | LookupFlood | EgressOpened | EgressClosed | EgressRefused | EgressFlood
    | PacketDropped | DropFlood | FirewallRestored | EventsLost | TornLineSetAside
    | AttachEvent
    | GitEvent | ModelEvent | IdentityEvent
)  # fmt: skip


def type_of(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)


def of_types(*prefixes: str) -> frozenset[type[Event]]:
    return frozenset(kind for kind in AnyEvent.__args__ if type_of(kind).startswith(prefixes))


SYNCED_BEFORE_REPLY = of_types("identity.", "policy.", "approval.", "workspace.remove", "git.push")
