"""Anthropic's Messages API."""

from typing import Any

from appliance.agent.conversation import Block, Message, Text, Thinking, ToolResult, ToolUse, Usage
from appliance.agent.providers.base import OnDelta, Reply, Request, plain, tool_use
from appliance.agent.providers.streaming import Assembly, StreamingProvider
from appliance.providers.usage import count, dig

VERSION = "2023-06-01"
MAX_OUTPUT_TOKENS = 32_000
_CACHED = {"cache_control": {"type": "ephemeral"}}


class Anthropic(StreamingProvider):
    def call_for(self, request: Request, on_delta: OnDelta) -> tuple[str, dict[str, Any], Assembly]:
        messages: list[dict[str, Any]] = [
            {"role": message.role, "content": content}
            for message in request.messages
            if (content := [sent for block in message.content if (sent := _sent(block))])
        ]
        # The last mark writes the cache, and the one before it reads what the previous call wrote.
        for message in [each for each in messages if each["role"] == "user"][-2:]:
            message["content"][-1] |= _CACHED
        body = {
            "model": self.model,
            "max_tokens": self.max_output_tokens or MAX_OUTPUT_TOKENS,
            "stream": True,
            "system": [{"type": "text", "text": request.system} | _CACHED],
            "messages": messages,
        }
        if request.tools:
            body["tools"] = [
                {"name": tool.name, "description": tool.description, "input_schema": tool.schema}
                for tool in request.tools
            ]
        return "/messages", body, _Assembly(on_delta)


def _sent(block: Block) -> dict[str, Any] | None:
    match block:
        case Text(text) if text.strip():
            return {"type": "text", "text": text}
        case Thinking(redacted=True):
            return {"type": "redacted_thinking", "data": block.signature}
        case Thinking(thinking, signature) if signature:
            return {"type": "thinking", "thinking": thinking, "signature": signature}
        case ToolUse():
            return {"type": "tool_use", "id": plain(block.id, 40), "name": plain(block.name, 128), "input": block.input}
        case ToolResult(call_id, content, is_error):
            return {"type": "tool_result", "tool_use_id": plain(call_id, 40), "content": content, "is_error": is_error}
    return None


class _Assembly(Assembly):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._blocks: dict[int, tuple[dict[str, Any], list[str]]] = {}
        self._usage: dict[str, Any] = {}
        self._stop: str | None = None

    def take(self, event: dict[str, Any]) -> None:
        if event.get("type") == "content_block_start":
            self._blocks[event["index"]] = dict(event["content_block"]), []
            self._add(event["index"], event["content_block"])
        elif event.get("type") == "content_block_delta":
            self._add(event["index"], event["delta"])
        self.ended |= event.get("type") == "message_stop"
        self._stop = dig(event, "delta", "stop_reason") or self._stop
        # The figures are totals so far.
        usage = dig(event, "message", "usage") or event.get("usage") or {}
        self._usage |= {name: value for name, value in usage.items() if value is not None}

    def _add(self, index: int, delta: dict[str, Any]) -> None:
        start, parts = self._blocks[index]
        if text := delta.get("text") or delta.get("thinking"):
            parts.append(text)
            self.pieces += 1
            self.on_delta("agent_message" if start["type"] == "text" else "agent_reasoning", text)
        elif delta.get("partial_json"):
            parts.append(delta["partial_json"])
            self.pieces += 1
        elif delta.get("signature"):
            start["signature"] = delta["signature"]

    def reply(self) -> Reply | None:
        if not (self._stop or self.ended):
            return None
        blocks = [block for start, parts in self._blocks.values() if (block := _received(start, "".join(parts)))]
        read, written = (count(self._usage.get(f"cache_{kind}_input_tokens")) for kind in ("read", "creation"))
        usage = Usage(
            input_tokens=count(self._usage.get("input_tokens")) + read + written,
            output_tokens=count(self._usage.get("output_tokens")),
            cached_tokens=read,
            cache_write_tokens=written,
            reasoning_tokens=count(dig(self._usage, "output_tokens_details", "thinking_tokens")),
        )
        message = Message("assistant", blocks)
        if self._stop in ("max_tokens", "model_context_window_exceeded"):
            return Reply(message, usage, "length")
        return Reply(message, usage, "refusal" if self._stop == "refusal" else "end")


def _received(start: dict[str, Any], text: str) -> Block | None:
    match start["type"]:
        case "text":
            return Text(text)
        case "thinking":
            return Thinking(text, start.get("signature") or "")
        case "redacted_thinking":
            return Thinking("", start["data"], redacted=True)
        case "tool_use" if not text and start.get("input"):
            return ToolUse(str(start["id"]), str(start["name"]), dict(start["input"]))
        case "tool_use":
            return tool_use(str(start["id"]), str(start["name"]), text)
    return None
