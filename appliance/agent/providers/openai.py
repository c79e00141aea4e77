"""OpenAI's Chat Completions, which vLLM, Ollama, SGLang, llama.cpp and many hosts also serve."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from appliance.agent.conversation import Block, Message, Text, Thinking, ToolResult, ToolUse, Usage
from appliance.agent.providers.base import OnDelta, Reply, Request, plain, tool_use
from appliance.agent.providers.streaming import Assembly, StreamingProvider
from appliance.agent.records import new_id
from appliance.providers.usage import count, dig


class OpenAI(StreamingProvider):
    """These servers cache a prompt's start by themselves, so it is kept the same from call to call."""

    def call_for(self, request: Request, on_delta: OnDelta) -> tuple[str, dict[str, Any], Assembly]:
        messages = [sent for message in request.messages for sent in self._sent(message)]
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
        taken = {use.id for message in request.messages for use in message.tool_uses}
        return "/chat/completions", body, _Assembly(on_delta, self.name, taken)

    def _sent(self, message: Message) -> Iterator[dict[str, Any]]:
        for block in message.content:
            if isinstance(block, ToolResult):
                yield {"role": "tool", "tool_call_id": self._id(block.tool_use_id), "content": block.content}
        text = "\n\n".join(block.text for block in message.content if isinstance(block, Text))
        sent: dict[str, Any] = {"role": message.role, "content": text or None}
        thoughts = [each for each in message.content if isinstance(each, Thinking) and each.wanted_by == self.name]
        if thoughts:
            sent["reasoning_content"] = "".join(each.thinking for each in thoughts)
        if calls := [self._call(use) for use in message.tool_uses]:
            sent["tool_calls"] = calls
        if text or calls:
            yield sent

    def _call(self, use: ToolUse) -> dict[str, Any]:
        function = {"name": plain(use.name, 64), "arguments": msgspec.json.encode(use.input).decode()}
        extra = {"extra_content": use.extra[self.name]} if self.name in use.extra else {}
        return {"id": self._id(use.id), "type": "function", "function": function} | extra

    def _id(self, call_id: str) -> str:
        # Some other servers' models read their own ids, which must then stay as they were.
        return plain(call_id, 40) if self.name == "openai" else call_id


class _Call(Struct):
    id: str
    name: str = ""
    arguments: list[str] = []
    extra: dict[str, Any] = {}

    def is_followed_by(self, call_id: object, arguments: str) -> bool:
        """Whether a part that names a tool starts another call. Some servers repeat the name in every part."""
        if call_id:
            return str(call_id) != self.id
        return arguments.lstrip().startswith("{") and not tool_use("", "", "".join(self.arguments) or "?").malformed


class _Assembly(Assembly):
    def __init__(self, on_delta: OnDelta, provider: str, taken_ids: set[str]) -> None:
        super().__init__(on_delta)
        self._provider, self._taken_ids = provider, taken_ids
        self._text: list[str] = []
        self._thinking: list[str] = []
        self._wanted_by = ""
        self._calls: list[_Call] = []
        self._by_index: dict[int | None, _Call] = {}
        self._usage: Any = None
        self._stop: str | None = None

    def take(self, event: dict[str, Any]) -> None:
        self._usage = event.get("usage") or self._usage
        for choice in event.get("choices") or ():
            self._stop = choice.get("finish_reason") or self._stop
            delta = choice.get("delta") or {}
            if delta.get("reasoning_content"):
                self._wanted_by = self._provider
            if thinking := delta.get("reasoning_content") or delta.get("reasoning"):
                self.pieces += 1
                self._thinking.append(thinking)
                self.on_delta("agent_reasoning", thinking)
            content = delta.get("content") or delta.get("refusal")
            self.pieces += bool(content)
            if text := "".join(each.get("text", "") for each in content) if isinstance(content, list) else content:
                self._text.append(text)
                self.on_delta("agent_message", text)
            for part in delta.get("tool_calls") or ():
                self._add_to_call(part)

    def _add_to_call(self, part: dict[str, Any]) -> None:
        # Some servers give every call the same index, or none, and some give no id.
        call, name = self._by_index.get(part.get("index")), dig(part, "function", "name")
        given = dig(part, "function", "arguments") or ""
        arguments = given if isinstance(given, str) else msgspec.json.encode(given).decode()
        if call is None or (
            name and call.name and (name != call.name or call.is_followed_by(part.get("id"), arguments))
        ):
            call = self._by_index[part.get("index")] = _Call(str(part.get("id") or ""))
            self._calls.append(call)
        call.name = str(name or call.name)
        call.arguments.append(arguments)
        self.pieces += bool(arguments)
        if extra := part.get("extra_content"):
            call.extra[self._provider] = extra

    def _use(self, call: _Call) -> ToolUse:
        # Some servers number each reply's calls afresh.
        call_id = call.id if call.id and call.id not in self._taken_ids else new_id("call")
        self._taken_ids.add(call_id)
        return replace(tool_use(call_id, call.name, "".join(call.arguments)), extra=call.extra)

    def reply(self) -> Reply | None:
        if not (self._stop or (self.ended and self.pieces)):
            return None
        blocks: list[Block] = [Thinking("".join(self._thinking), wanted_by=self._wanted_by)] if self._thinking else []
        blocks += [Text("".join(self._text))] if self._text else []
        blocks += map(self._use, self._calls)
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
