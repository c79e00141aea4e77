"""Events of signing in, and of going into a workspace."""

from appliance.audit.events.base import Event


class SignedIn(Event, kw_only=True, tag="identity.signin"):
    """Also the making of a token. A refusal has no session."""

    session: str | None
    kind: str
    method: str
    address: str
    scopes: list[str] = []


class SessionEnded(Event, kw_only=True, tag="identity.signout"):
    session: str
    kind: str
    member: str


class LinkMade(Event, kw_only=True, tag="identity.link"):
    member: str | None


class AccountChanged(Event, kw_only=True, tag="identity.account"):
    member: str
    change: str


class WorkspaceEntered(Event, kw_only=True, tag="workspace.enter"):
    session: str | None
    purpose: str
    port: int | None
    right: str


class PortShared(Event, kw_only=True, tag="workspace.share"):
    port: int
    shared: bool


IdentityEvent = SignedIn | SessionEnded | LinkMade | AccountChanged | WorkspaceEntered | PortShared
