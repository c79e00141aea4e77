"""What a layer is shown of a call, and what it can say of it."""

from fnmatch import fnmatchcase
from typing import Literal

from msgspec import Struct

from appliance.agent.conversation import ToolUse
from appliance.agent.permissions.shell.script import Script
from appliance.agent.tools.base import Action, Tool

Layer = Literal["configuration", "admission", "hooks", "baseline", "rules", "auto_review", "law", "human", "sandbox"]


class Call(Struct, frozen=True):
    use: ToolUse
    tool: Tool
    action: Action
    script: Script | None = None
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    """Workspace-relative. For a command, only the files that it plainly names."""


class Ground(Struct, frozen=True):
    """Why a call needs approval, is cleared or is refused."""

    layer: Layer
    rule: str
    """It goes on the record, so it quotes nothing from the call."""
    reason: str = ""
    rememberable: bool = True


class Refusal(Exception):
    def __init__(self, ground: Ground, decision: Literal["refused", "declined", "unanswered"] = "refused") -> None:
        super().__init__(f"Not run (layer {ground.layer}, rule {ground.rule}): {ground.reason}")
        self.ground = ground
        self.decision = decision


def is_named(tool: Tool, pattern: str) -> bool:
    return any(fnmatchcase(name.casefold(), pattern.strip().casefold()) for name in (tool.spec.name, *tool.aliases))
