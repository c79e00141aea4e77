"""Events of the coding agent. None holds a command, whose arguments may be secret."""

from typing import Literal

from appliance.audit.events.base import Event


class AgentTurn(Event, kw_only=True, tag="agent.turn"):
    """A hosted turn is about to start, for a sign-in or token. It ends when that does."""

    thread: str
    turn: str
    session: str | None


class AgentHistory(Event, kw_only=True, tag="agent.history"):
    """A member's hosted chats are about to be `read` by someone else, or are given for `export` or to `delete`."""

    action: Literal["read", "export", "delete"]
    member: str | None
    thread: str | None


class AgentTool(Event, kw_only=True, tag="agent.tool"):
    """A tool call was decided, before it ran: `ran`, `refused`, `declined` or `unanswered`."""

    thread: str
    turn: str
    call: str
    tool: str
    decision: str
    posture: str
    sandbox_mode: str
    layer: str
    rule: str
    paths: list[str]


class AgentApproval(Event, kw_only=True, tag="agent.approval"):
    """A person was asked about a tool call: `allowed`, `remembered`, `declined` or `expired`."""

    thread: str
    turn: str
    call: str
    tool: str
    answer: str
    layer: str
    rule: str
    paths: list[str]


class AgentElevation(Event, kw_only=True, tag="agent.elevation"):
    """Running a command outside the sandbox was allowed or not. `rule` says on whose word."""

    thread: str
    turn: str
    call: str
    tool: str
    layer: str
    rule: str


class AgentEnvironment(Event, kw_only=True, tag="agent.environment"):
    """A hook gave a command these variables."""

    thread: str
    turn: str
    call: str
    hook: str
    names: list[str]


class AgentCredential(Event, kw_only=True, tag="agent.credential"):
    """A provider's key was saved (`save`) or removed (`clear`)."""

    action: Literal["save", "clear"]
    provider: str


AgentEvent = AgentTurn | AgentHistory | AgentTool | AgentApproval | AgentElevation | AgentEnvironment | AgentCredential
