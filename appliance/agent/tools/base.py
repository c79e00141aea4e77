"""A tool call has two steps, so that the pipeline judges, and a person sees, exactly what will be done."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from appliance.agent.conversation import ToolSpec
from appliance.agent.executor import Confinement, Executor

Kind = Literal["read", "write", "shell", "external"]


@dataclass(frozen=True)
class Conditions:
    """What the pipeline lets an action run under."""

    confinement: Confinement
    env: Mapping[str, str] = field(default_factory=dict)
    on_output: Callable[[str], None] | None = None
    may_read: Callable[[str], bool] = lambda path: True
    """A search leaves out the files that a rule keeps from being read."""


@dataclass(frozen=True)
class Result:
    output: str
    failed: bool = False
    exit_code: int | None = None
    timed_out: bool = False
    sandbox_denied: str = ""


@dataclass(frozen=True)
class Action:
    summary: str
    perform: Callable[[Conditions], Awaitable[Result]]
    """A write fails if its file has changed since `diff` was made."""
    paths: tuple[str, ...] = ()
    """Workspace-relative: each file as it was named and, if that differs, with its links followed."""
    command: str | None = None
    diff: str | None = None


@dataclass(frozen=True)
class Tool:
    spec: ToolSpec
    kind: Kind
    prepare: Callable[[dict[str, Any], Executor], Awaitable[Action]]
    """Changes nothing. Raises ApplianceError for input that it cannot act on."""
    aliases: tuple[str, ...] = ()
    """Its other names in rules and lists, such as `exec_shell` for `bash`."""
