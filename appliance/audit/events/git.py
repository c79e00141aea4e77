"""The git broker's events."""

from appliance.audit.events.base import Counted, Event


class GitPolicyChanged(Event, kw_only=True, tag="policy.git"):
    """A git host, binding, grant or rule of the gate changed."""

    subject: str
    member: str | None = None
    before: str | None
    after: str | None


class Fetched(Event, kw_only=True, tag="git.fetch"):
    """A workspace read from a repository."""

    repository: str
    what: str
    anonymous: bool


class PushHeld(Event, kw_only=True, tag="git.hold"):
    """A push waits for approval."""

    push: str
    repository: str
    refs: list[str]
    findings: list[str]
    request: str


class PushJudged(Event, kw_only=True, tag="git.push"):
    """The broker's verdict on a push, before anything is forwarded."""

    push: str
    repository: str
    refs: list[str]
    commits: int
    verdict: str
    findings: list[str]
    approver: str | None
    policy: str


class PushEnded(Event, kw_only=True, tag="git.push.end"):
    """Upstream's answer to a push."""

    push: str
    repository: str
    label: str | None


class LfsUploaded(Event, kw_only=True, tag="git.lfs"):
    """An LFS object was uploaded."""

    repository: str
    object: str
    bytes: int


class ApiCalled(Event, kw_only=True, tag="git.api"):
    """A call to the git host's API, before it is forwarded."""

    call: str
    host: str
    method: str
    path: str
    operation: str | None
    repositories: list[str]


class ApiAnswered(Event, kw_only=True, tag="git.api.end"):
    """The answer to a call that writes."""

    call: str
    status: int | None


class TokenMounted(Event, kw_only=True, tag="git.token"):
    """A read-only token was put into a workspace."""

    repositories: list[str]
    expires: int


class GitRefused(Counted, kw_only=True, tag="git.refuse"):
    """The broker refused a request."""

    target: str


class GitFlood(Counted, kw_only=True, tag="git.flood"):
    """Refusals that were only counted."""


GitEvent = (
    GitPolicyChanged | Fetched | PushHeld | PushJudged | PushEnded | LfsUploaded | ApiCalled | ApiAnswered
    | TokenMounted | GitRefused | GitFlood
)  # fmt: skip
