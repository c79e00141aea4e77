"""A tool call has two steps, so that the pipeline judges, and a person sees, exactly what will be done."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

from msgspec import Struct

from appliance.agent.conversation import ToolSpec
from appliance.agent.executor import Confinement, Executor

Kind = Literal["read", "write", "shell", "external"]


class Conditions(Struct, frozen=True):
    """What the pipeline lets an action run under."""

    confinement: Confinement
    env: Mapping[str, str] = {}
    on_output: Callable[[str], None] | None = None
    may_read: Callable[[str], bool] = lambda path: True
    """A search leaves out the files that a rule keeps from being read."""


class Result(Struct, frozen=True):
    output: str
    failed: bool = False
    exit_code: int | None = None
    timed_out: bool = False
    sandbox_denied: str = ""


class Action(Struct, frozen=True):
    summary: str
    perform: Callable[[Conditions], Awaitable[Result]]
    """A write fails if its file has changed since `diff` was made."""
    paths: tuple[str, ...] = ()
    """Workspace-relative: each file as it was named and, if that differs, with its links followed."""
    command: str | None = None
    diff: str | None = None


class Tool(Struct, frozen=True):
    spec: ToolSpec
    kind: Kind
    prepare: Callable[[dict[str, Any], Executor], Awaitable[Action]]
    """Changes nothing. Raises ApplianceError for input that it cannot act on."""
    aliases: tuple[str, ...] = ()
    """Its other names in rules and lists, such as `exec_shell` for `bash`."""
