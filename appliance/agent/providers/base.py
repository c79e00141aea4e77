"""The seam between the engine and a model."""

import re
from collections.abc import Callable, Sequence
from typing import Literal, Protocol
from zlib import crc32

import msgspec
from msgspec import Struct

from appliance.agent.conversation import Message, ToolSpec, ToolUse, Usage
from appliance.errors import ApplianceError

Category = Literal["auth", "request", "context", "rate_limit", "server", "network", "timeout"]
OnDelta = Callable[[Literal["agent_message", "agent_reasoning"], str], None]


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()


class Reply(Struct, frozen=True):
    message: Message
    usage: Usage
    stop: Literal["end", "length", "refusal"]


class ProviderError(ApplianceError):
    def __init__(self, message: str, category: Category, retry_after: float | None = None) -> None:
        """`retry_after` is None where trying again would not help."""
        super().__init__(message)
        self.category, self.retry_after = category, retry_after


class Provider(Protocol):
    name: str
    model: str
    context_tokens: int

    async def complete(self, request: Request, on_delta: OnDelta) -> Reply: ...


def plain(word: str, longest: int) -> str:
    """A call's id or name as strict providers take it. One that they refuse would fail every later request."""
    safe = re.sub("[^A-Za-z0-9_-]", "_", word)
    return word if safe == word and 0 < len(word) <= longest else f"{safe[: longest - 9]}_{crc32(word.encode()):08x}"


def tool_use(call_id: str, name: str, arguments: str) -> ToolUse:
    try:
        return ToolUse(call_id, name, msgspec.json.decode(arguments.strip() or "{}", type=dict[str, object]))
    except (msgspec.DecodeError, RecursionError) as error:
        return ToolUse(call_id, name, {}, f"its arguments are not one whole JSON object ({error})")
