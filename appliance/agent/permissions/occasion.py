"""What the pipeline is given for a turn, and what it gives back for a call."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from msgspec import Struct

from appliance.agent.config import Config
from appliance.agent.executor import Executor
from appliance.agent.records import Answer, Posture, Question, Settings
from appliance.agent.tools.base import Result, Tool
from appliance.audit.events.base import Event

FilesAbove = Callable[[str], Awaitable[list[tuple[str, bytes]]]]


class Occasion(Struct, frozen=True):
    thread_id: str
    turn_id: str
    config: Config
    home: Path | None
    """The user's folder of rules, hooks and trusted workspaces. None where the agent is hosted."""
    settings: Settings
    executor: Executor
    tools: list[Tool]
    record: Callable[[Event], Awaitable[None]]
    """Fills in the chain, workspace and, if it is not set, the actor. If it raises, the call does not run."""
    ask: Callable[[Question], Awaitable[Answer]] | None
    """None if nobody can answer."""
    review: Callable[[str, str], Awaitable[str]] | None
    """One call of the model with no tools, given instructions and a prompt."""
    grants: frozenset[str]
    remember: Callable[[str], None]
    warn: Callable[[str], None]
    loosest: Callable[[], Posture] = lambda: "full_access"
    """The profile's cap, which may tighten during a turn."""
    may_elevate: bool = False
    """The user's consent, given beforehand, to run again outside the sandbox what it refused."""
    files_above: FilesAbove | None = None
    """Reads a project's file of that name in the repository's folders above, where they are on another machine."""


class Outcome(Struct, frozen=True):
    result: Result
    decision: Literal["ran", "refused", "declined", "unanswered"]
    """Refused by a layer, declined by a person, or in need of an approval that nobody could give."""
    layer: str
    rule: str
    elevated: bool = False
