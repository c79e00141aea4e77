"""Threads, turns, items and approvals, as the store keeps them and the Runtime API shows them."""

import os
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

import msgspec

from appliance.agent.conversation import Usage

Mode = Literal["agent", "plan"]
Posture = Literal["ask", "auto_review", "full_access"]
SandboxMode = Literal["read-only", "workspace-write", "danger-full-access", "external-sandbox"]
Status = Literal["queued", "in_progress", "completed", "failed", "interrupted", "canceled"]
ItemKind = Literal[
    "user_message", "agent_message", "agent_reasoning", "tool_call", "file_change", "command_execution",
    "context_compaction", "status", "error",
]  # fmt: skip
Termination = Literal[
    "resolved", "canceled", "timeout", "budget_exhausted", "approval_required", "model_error", "tool_error"
]
Watcher = Literal["person", "program", "nobody"]
"""Who follows a turn. Approvals wait for either of the first two, and only a person's turn gets a model's review."""

ITEM_ENDS = ("item.completed", "item.failed", "item.interrupted")
UNFINISHED = ("queued", "in_progress")

Name = Annotated[str, msgspec.Meta(min_length=1, max_length=256)]
Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


def new_id(kind: str) -> str:
    return f"{kind}_{os.urandom(8).hex()}"


def now() -> datetime:
    return datetime.now(UTC)


def headline(text: str, most: int = 120) -> str:
    line = " ".join(text[: most * 20].split())
    return line if len(line) <= most else line[: most - 1] + "…"


class Settings(msgspec.Struct, kw_only=True):
    """A thread's, which a turn may override. None leaves the choice to the configuration."""

    model: Name | None = None
    model_provider: Name | None = None
    mode: Mode = "agent"
    permission_posture: Posture | None = None
    allow_shell: bool = False
    trust_mode: bool = False
    auto_approve: bool = False
    """Full Access, unless `permission_posture` says otherwise."""
    sandbox_mode: SandboxMode | None = None
    """It can only tighten the configured one."""
    allowed_tools: list[Name] | None = None
    disallowed_tools: list[Name] = []
    max_turns: Count | None = None
    """Model calls in one turn."""
    max_tool_calls: Annotated[int, msgspec.Meta(ge=0)] | None = None


class Thread(Settings, kw_only=True):
    id: str
    created_at: datetime
    updated_at: datetime
    workspace: str
    title: str = ""
    archived: bool = False
    system_prompt: str | None = None
    """Added to the agent's own."""
    latest_turn_id: str | None = None
    owner: str = ""
    """Who started it, where there is more than one person."""
    grants: list[str] = []
    """What was approved with "remember"."""


class Turn(msgspec.Struct, kw_only=True):
    id: str
    thread_id: str
    status: Status = "in_progress"
    input_summary: str
    created_at: datetime
    started_at: datetime
    ended_at: datetime | None = None
    duration_ms: int | None = None
    usage: Usage = Usage()
    effective_provider: str = ""
    effective_model: str = ""
    approval_posture: Posture | None = None
    sandbox_posture: SandboxMode | None = None
    error: str | None = None
    error_category: str | None = None
    termination_reason: Termination | None = None
    item_ids: list[str] = []
    steer_count: int = 0
    mode: Mode = "agent"
    after_seq: int = 0
    """Its events come after this one."""
    actor: str = ""


class Item(msgspec.Struct, kw_only=True):
    id: str
    turn_id: str
    kind: ItemKind
    status: Status = "in_progress"
    summary: str = ""
    detail: str = ""
    metadata: dict[str, Any] = {}
    started_at: datetime
    ended_at: datetime | None = None


class Question(msgspec.Struct, kw_only=True):
    """What a person is asked before a call runs."""

    tool_id: str
    tool_name: str
    kind: Literal["call", "elevation"] = "call"
    description: str
    """The deciding rule's reason, as a sentence."""
    intent_summary: str
    layer: str
    rule: str
    input: dict[str, Any] = {}
    command: str | None = None
    diff: str | None = None
    remember: str | None = None
    """What "remember" would grant, in words. None if this cannot be remembered."""


class Approval(Question, kw_only=True):
    id: str
    approval_id: str
    thread_id: str
    turn_id: str
    expires_at: datetime | None


class Answer(msgspec.Struct, frozen=True):
    allowed: bool
    remember: bool = False
    actor: str = ""
    timed_out: bool = False
