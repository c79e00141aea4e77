"""OpenAI's Chat Completions, which vLLM, Ollama, SGLang, llama.cpp and many hosts also serve."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct

from appliance.agent.conversation import Block, Message, Text, Thinking, ToolResult, Usage
from appliance.agent.providers.base import OnDelta, Reply, Request, tool_use
from appliance.agent.providers.streaming import Assembly, StreamingProvider
from appliance.agent.records import new_id
from appliance.providers.usage import count, dig


class OpenAI(StreamingProvider):
    """These servers cache a prompt's start by themselves, so it is kept the same from call to call."""

    def call_for(self, request: Request, on_delta: OnDelta) -> tuple[str, dict[str, Any], Assembly]:
        messages = [sent for message in request.messages for sent in _sent(message)]
        body = {
            "model": self.model,
            "stream": True,
            "stream_options": {"include_usage": True},
            "messages": [{"role": "system", "content": request.system}, *messages],
        }
        if self.max_output_tokens:
            body["max_completion_tokens" if self.name == "openai" else "max_tokens"] = self.max_output_tokens
        if request.tools:
            body["tools"] = [
                {
                    "type": "function",
                    "function": {"name": tool.name, "description": tool.description, "parameters": tool.schema},
                }
                for tool in request.tools
            ]
        return "/chat/completions", body, _Assembly(on_delta)


def _sent(message: Message) -> Iterator[dict[str, Any]]:
    for block in message.content:
        if isinstance(block, ToolResult):
            yield {"role": "tool", "tool_call_id": block.tool_use_id, "content": block.content}
    text = "\n\n".join(block.text for block in message.content if isinstance(block, Text))
    calls = [
        {
            "id": use.id,
            "type": "function",
            "function": {"name": use.name, "arguments": msgspec.json.encode(use.input).decode()},
        }
        for use in message.tool_uses
    ]
    if calls:
        yield {"role": message.role, "content": text or None, "tool_calls": calls}
    elif text:
        yield {"role": message.role, "content": text}


class _Call(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []


class _Assembly(Assembly):
    def __init__(self, on_delta: OnDelta) -> None:
        super().__init__(on_delta)
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._usage: Any = None
        self._stop: str | None = None

    def take(self, event: dict[str, Any]) -> None:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            self._stop = choice.get("finish_reason") or self._stop
            delta = choice.get("delta") or {}
            if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
                self._thinking.append(thinking)
                self.on_delta("agent_reasoning", thinking)
            if text := delta.get("content") or delta.get("refusal"):
                self._text.append(text)
                self.on_delta("agent_message", text)
            for part in delta.get("tool_calls") or ():
                self._add_to_call(part)

    def _add_to_call(self, part: dict[str, Any]) -> None:
        # Some servers give every call the same index, or none, and some give no id.
        call, name = self._by_index.get(part.get("index")), dig(part, "function", "name")
        if call is None or (name and call.name and part.get("id") != call.id):
            call = self._by_index[part.get("index")] = _Call(str(part.get("id") or new_id("call")))
            self._calls.append(call)
        call.name = str(name or call.name)
        call.arguments.append(dig(part, "function", "arguments") or "")

    def reply(self) -> Reply | None:
        if not self._stop:
            return None
        blocks: list[Block] = [Thinking("".join(self._thinking))] if self._thinking else []
        blocks += [Text("".join(self._text))] if self._text else []
        blocks += [tool_use(call.id, call.name, "".join(call.arguments)) for call in self._calls]
        usage = Usage(
            input_tokens=count(dig(self._usage, "prompt_tokens")),
            output_tokens=count(dig(self._usage, "completion_tokens")),
            cached_tokens=count(dig(self._usage, "prompt_tokens_details", "cached_tokens")),
            cache_write_tokens=count(dig(self._usage, "prompt_tokens_details", "cache_write_tokens")),
            reasoning_tokens=count(dig(self._usage, "completion_tokens_details", "reasoning_tokens")),
        )
        message = Message("assistant", blocks)
        if self._stop == "length":
            return Reply(message, usage, "length")
        return Reply(message, usage, "refusal" if self._stop == "content_filter" else "end")
