"""Events of signing in, and of going into a workspace."""

from appliance.audit.events.base import Event


class SignedIn(Event, kw_only=True, tag="identity.signin"):
    """A sign-in, or the making of a token. A refusal has no session."""

    session: str | None
    kind: str
    method: str
    address: str
    scopes: list[str] = []


class SessionEnded(Event, kw_only=True, tag="identity.signout"):
    """A session or token ended."""

    session: str
    kind: str
    member: str


class LinkMade(Event, kw_only=True, tag="identity.link"):
    """A one-time sign-in link was made."""

    member: str | None


class AccountChanged(Event, kw_only=True, tag="identity.account"):
    """An account's password, second factor or rights changed."""

    member: str
    change: str


class WorkspaceEntered(Event, kw_only=True, tag="workspace.enter"):
    """Someone went into a workspace through the front door, or was refused."""

    session: str | None
    purpose: str
    port: int | None
    right: str


class PortShared(Event, kw_only=True, tag="workspace.share"):
    """A workspace's port was shared, or no longer is."""

    port: int
    shared: bool


IdentityEvent = SignedIn | SessionEnded | LinkMade | AccountChanged | WorkspaceEntered | PortShared
