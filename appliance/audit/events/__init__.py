"""The catalogue of events. Each has named fields only: never a header dump, a secret or file content."""

from appliance.audit.events.agent import AgentEvent
from appliance.audit.events.attach import AttachEvent
from appliance.audit.events.base import FORMAT_VERSION as FORMAT_VERSION
from appliance.audit.events.base import PLATFORM_CHAIN as PLATFORM_CHAIN
from appliance.audit.events.base import Counted as Counted
from appliance.audit.events.base import Event as Event
from appliance.audit.events.base import Outcome as Outcome
from appliance.audit.events.computer import ComputerEvent
from appliance.audit.events.git import GitEvent
from appliance.audit.events.identity import IdentityEvent
from appliance.audit.events.images import ImageEvent
from appliance.audit.events.model import ModelEvent
from appliance.audit.events.packages import PackageEvent
from appliance.audit.events.record import RecordEvent
from appliance.audit.events.transfer import TransferEvent
from appliance.audit.events.volumes import VolumeEvent


class OrgCreated(Event, kw_only=True, tag="identity.org.create"):
    """An organisation was made. It opens that organisation's chain."""

    org_id: str


class OrgRemoved(Event, kw_only=True, tag="identity.org.remove"):
    """An organisation was removed. Its chain stays."""

    org_id: str


class MemberChanged(Event, kw_only=True, tag="identity.member"):
    """A member was added, removed, suspended or resumed, or their role changed."""

    member: str
    member_id: str
    before: str | None
    after: str | None


class CredentialSet(Event, kw_only=True, tag="identity.credential.set"):
    """A credential was stored or replaced."""

    name: str


class CredentialRemoved(Event, kw_only=True, tag="identity.credential.remove"):
    """A credential was removed."""

    name: str


class WorkspaceCreated(Event, kw_only=True, tag="workspace.create"):
    """A workspace was made."""

    owner: str | None
    image: str
    address: str
    docker: str = "off"


class WorkspaceStarted(Event, kw_only=True, tag="workspace.start"):
    """A workspace was started."""


class WorkspaceStopped(Event, kw_only=True, tag="workspace.stop"):
    """A workspace was stopped."""


class WorkspaceRemoved(Event, kw_only=True, tag="workspace.remove"):
    """A workspace was removed. Its volume went with it, unless it is `kept` for a week."""

    kept: bool = False


class WorkspacePaused(Event, kw_only=True, tag="workspace.pause"):
    """A workspace was paused, because the storage pool is nearly full."""


class WorkspaceResumed(Event, kw_only=True, tag="workspace.resume"):
    """A paused workspace runs again."""


class CommandStarted(Event, kw_only=True, tag="workspace.exec"):
    """A command was started. Arguments may hold secrets, so only the program is named."""

    session: str
    program: str
    terminal: bool


class CommandEnded(Event, kw_only=True, tag="workspace.exit"):
    """A command ended."""

    session: str
    status: int


class SettingChanged(Event, kw_only=True, tag="policy.set"):
    """A setting changed."""

    key: str
    member: str | None
    before: str
    after: str


class RiskAccepted(Event, kw_only=True, tag="policy.risk"):
    """The risk of a setting was accepted."""

    key: str
    value: str
    member: str | None
    risk: str


class RuleChanged(Event, kw_only=True, tag="policy.rule"):
    """An egress rule was added, changed or removed."""

    pattern: str
    before: str | None
    after: str | None


class InventoryApplied(Event, kw_only=True, tag="policy.inventory"):
    """What the inventory pins changed."""

    before: list[str]
    after: list[str]


class ApprovalRequested(Event, kw_only=True, tag="approval.request"):
    """Something was asked for."""

    request: str
    kind: str


class ApprovalDecided(Event, kw_only=True, tag="approval.decide"):
    """A request was decided, or expired."""

    request: str
    kind: str
    state: str


class ApprovalAnnounced(Event, kw_only=True, tag="approval.announce"):
    """A request was sent to the approvals webhook."""

    request: str


class Lookup(Counted, kw_only=True, tag="dns.query"):
    """A workspace looked a name up."""

    host: str
    query_type: str
    rule: str


class LookupFlood(Counted, kw_only=True, tag="dns.flood"):
    """Lookups that were only counted."""


class EgressOpened(Event, kw_only=True, tag="egress.open"):
    """A connection was let through, before any byte left."""

    tunnel: str
    host: str
    port: int
    via: str
    rule: str


class EgressClosed(Event, kw_only=True, tag="egress.close"):
    """A connection ended, with its totals."""

    tunnel: str
    host: str
    port: int
    address: str | None
    rule: str
    bytes_out: int
    bytes_in: int
    duration_ms: int


class EgressRefused(Counted, kw_only=True, tag="egress.refuse"):
    """A connection was refused."""

    host: str | None
    port: int | None
    rule: str


class EgressFlood(Counted, kw_only=True, tag="egress.flood"):
    """Refusals that were only counted."""


class PacketDropped(Counted, kw_only=True, tag="firewall.drop"):
    """The firewall dropped a packet."""

    protocol: str
    destination: str
    port: int | None


class DropFlood(Counted, kw_only=True, tag="firewall.flood"):
    """Drops that were only counted."""


class FirewallRestored(Event, kw_only=True, tag="firewall.restore"):
    """Firewall rules that had been changed were put back."""


AnyEvent = (
    OrgCreated | OrgRemoved | MemberChanged | CredentialSet | CredentialRemoved
    | WorkspaceCreated | WorkspaceStarted | WorkspaceStopped | WorkspaceRemoved | WorkspacePaused
    | WorkspaceResumed | CommandStarted | CommandEnded | TransferEvent | VolumeEvent
    | SettingChanged | RiskAccepted | RuleChanged | InventoryApplied
    | ApprovalRequested | ApprovalDecided | ApprovalAnnounced
    | Lookup | LookupFlood | EgressOpened | EgressClosed | EgressRefused | EgressFlood
    | PacketDropped | DropFlood | FirewallRestored | RecordEvent
    | AttachEvent | AgentEvent
    | ComputerEvent
    | PackageEvent
    | ImageEvent
    | GitEvent | ModelEvent | IdentityEvent
)  # fmt: skip


def type_of(kind: type[Event]) -> str:
    return str(kind.__struct_config__.tag)


def of_types(*prefixes: str) -> frozenset[type[Event]]:
    return frozenset(kind for kind in AnyEvent.__args__ if type_of(kind).startswith(prefixes))


SYNCED_BEFORE_REPLY = of_types(
    "identity.",
    "policy.",
    "approval.",
    "agent.approval",
    "agent.history",
    "workspace.remove",
    "workspace.purge",
    "workspace.discard",
    "git.push",
    "computer.code",
    "computer.enrol",
    "computer.revoke",
)
