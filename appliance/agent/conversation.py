"""What is said to a model and by it, in no provider's own format."""

from typing import Any, Literal, Self

import msgspec


class Text(msgspec.Struct, frozen=True, tag="text"):
    text: str


class Thinking(msgspec.Struct, frozen=True, tag="thinking"):
    thinking: str
    signature: str = ""
    """A provider that signs its reasoning wants it back unchanged."""
    redacted: bool = False
    wanted_by: str = ""
    """The provider that wants it back although it is not signed."""


class ToolUse(msgspec.Struct, frozen=True, tag="tool_use"):
    id: str
    name: str
    input: dict[str, Any]
    malformed: str = ""
    """Why the model's arguments could not be read. Such a call is refused at admission."""
    extra: dict[str, Any] = {}
    """By provider: what it attached to the call, and wants back."""


class ToolResult(msgspec.Struct, frozen=True, tag="tool_result"):
    tool_use_id: str
    content: str
    is_error: bool = False


Block = Text | Thinking | ToolUse | ToolResult


class Message(msgspec.Struct, frozen=True):
    role: Literal["user", "assistant"]
    content: list[Block]

    @property
    def text(self) -> str:
        return "".join(block.text for block in self.content if isinstance(block, Text))

    @property
    def tool_uses(self) -> list[ToolUse]:
        return [block for block in self.content if isinstance(block, ToolUse)]


class Usage(msgspec.Struct, frozen=True):
    """`input_tokens` includes both cache figures, and `output_tokens` includes reasoning."""

    input_tokens: int = 0
    output_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: Self) -> Self:
        return type(self)(*map(sum, zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)))


class ToolSpec(msgspec.Struct, frozen=True):
    name: str
    description: str
    schema: dict[str, Any]
