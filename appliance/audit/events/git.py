"""The git broker's events."""

from appliance.audit.events.base import Counted, Event


class GitPolicyChanged(Event, kw_only=True, tag="policy.git"):
    subject: str
    member: str | None = None
    before: str | None
    after: str | None


class Fetched(Event, kw_only=True, tag="git.fetch"):
    repository: str
    what: str
    anonymous: bool


class PushHeld(Event, kw_only=True, tag="git.hold"):
    push: str
    repository: str
    refs: list[str]
    findings: list[str]
    request: str


class PushJudged(Event, kw_only=True, tag="git.push"):
    push: str
    repository: str
    refs: list[str]
    commits: int
    verdict: str
    findings: list[str]
    approver: str | None
    policy: str


class PushEnded(Event, kw_only=True, tag="git.push.end"):
    push: str
    repository: str
    label: str | None


class LfsUploaded(Event, kw_only=True, tag="git.lfs"):
    repository: str
    object: str
    bytes: int


class ApiCalled(Event, kw_only=True, tag="git.api"):
    call: str
    host: str
    method: str
    path: str
    operation: str | None
    repositories: list[str]


class ApiAnswered(Event, kw_only=True, tag="git.api.end"):
    call: str
    status: int | None


class TokenMounted(Event, kw_only=True, tag="git.token"):
    repositories: list[str]
    expires: int


class GitRefused(Counted, kw_only=True, tag="git.refuse"):
    target: str


class GitFlood(Counted, kw_only=True, tag="git.flood"):
    pass


GitEvent = (
    GitPolicyChanged | Fetched | PushHeld | PushJudged | PushEnded | LfsUploaded | ApiCalled | ApiAnswered
    | TokenMounted | GitRefused | GitFlood
)  # fmt: skip
