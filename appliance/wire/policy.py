"""What passes between control and the daemons that enforce policy."""

import msgspec

from appliance.policy.egress import Subject
from appliance.wire.codec import Message

BROKERS = ("git", "model")
ENFORCERS = ("dns", "egress", *BROKERS, "packages", "frontdoor", "chat")
CONFIRM_SECONDS = 5
TRUST_SECONDS = 60
"""A daemon refuses everything once its copy has gone this long unconfirmed."""


class OrgPolicy(msgspec.Struct, frozen=True):
    id: str
    name: str
    rules: bytes
    """An encoded RuleSet. It stays encoded so that a daemon can tell cheaply that it has not changed."""
    workspaces: dict[str, Subject]
    """By address."""
    brokers: dict[str, bytes] = {}
    """Each broker's own policy, encoded like the rules."""
    computers: dict[str, Subject] = {}
    """By id: the members' own that may call the git and model brokers."""


class Snapshot(Message):
    version: int
    orgs: list[OrgPolicy]
    releasing: bool = False
    """A removed workspace's address is waiting to be reissued."""
    revision: int = 0
    """Grows with each change that may have taken something away."""


class Confirm(Message):
    """The last snapshot is still current."""


class HangUp(Message):
    """For a broker: cut the calls that this member's workspaces have under way."""

    member_id: str


class Answer(Message):
    question: int
    text: str


class Announce(Message):
    """Send this body to the organisation's webhook."""

    org_id: str
    request_id: str
    body: bytes


class Applied(Message):
    """The daemon decides by this version, and holds nothing that it no longer allows."""

    version: int
    drained: bool
    """Nothing that a departed workspace sent is still queued on a listener, so its address may be reissued."""


class Refusal(Message):
    workspace_id: str
    host: str
    port: int | None
    reason: str
    askable: bool
    """Whether a grant would lift it."""


class Why(Message):
    question: int
    workspace_id: str
    host: str | None


FromControl = Snapshot | Confirm | HangUp | Answer | Announce
ToControl = Applied | Refusal | Why
