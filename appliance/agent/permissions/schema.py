"""The `hooks` and `auto_review` tables of the configuration."""

from typing import Annotated, Literal

import msgspec

from appliance.agent.records import Mode, Name

HookEvent = Literal[
    "tool_call_before", "message_submit", "shell_env",
    "session_start", "session_end", "tool_call_after", "turn_end", "mode_change", "on_error",
]  # fmt: skip
ActionKind = Literal["read", "write", "shell", "external", "publish", "destructive"]
Text = Annotated[str, msgspec.Meta(pattern=r"\S")]


class Table(msgspec.Struct, forbid_unknown_fields=True, frozen=True):
    pass


class Always(Table, frozen=True, tag="always"):
    pass


class ToolNamed(Table, frozen=True, tag="tool_name"):
    name: Name


class ToolOfCategory(Table, frozen=True, tag="tool_category"):
    category: Literal["read", "write", "shell", "external"]


class InMode(Table, frozen=True, tag="mode"):
    mode: Mode


class ExitedWith(Table, frozen=True, tag="exit_code"):
    code: int


class AllOf(Table, frozen=True, tag="all"):
    conditions: "list[Condition]"


class AnyOf(Table, frozen=True, tag="any"):
    conditions: "list[Condition]"


Condition = Always | ToolNamed | ToolOfCategory | InMode | ExitedWith | AllOf | AnyOf


class Hook(Table, frozen=True):
    event: HookEvent
    command: Text
    name: Name | None = None
    timeout_secs: Annotated[float, msgspec.Meta(gt=0, le=3600)] = 30
    background: bool = False
    continue_on_error: bool = True
    condition: Condition = Always()

    def __post_init__(self) -> None:
        if self.background and self.event in ("tool_call_before", "message_submit", "shell_env"):
            raise ValueError(f"a {self.event} hook's answer is waited for, so it cannot run in the background")


class Hooks(Table, frozen=True):
    hooks: list[Hook] = []


class ReviewRule(Table, frozen=True):
    id: Name
    reason: str = ""
    tool: Name | None = None
    action_kind: ActionKind | None = None

    def __post_init__(self) -> None:
        if not self.tool and not self.action_kind:
            raise ValueError("give `tool`, `action_kind` or both")


class AutoReview(Table, frozen=True):
    allow: list[ReviewRule] = []
    block: list[ReviewRule] = []
