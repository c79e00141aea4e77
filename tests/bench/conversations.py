"""Requests in the shapes that the coding clients send, filled with this repository's own source and manual."""

import json
import random

from tests.lab.checkout import ROOT

CLAUDE = "claude-sonnet-4-5"
_CODE = "".join(path.read_text() for path in sorted((ROOT / "daemons/control").glob("*.py")))
_PROSE = (
    "".join(path.read_text() for path in sorted((ROOT / "docs").glob("*.md"))).replace("lab:", "").replace(";", " —")
)
_CACHED = {"cache_control": {"type": "ephemeral"}}


class _Writer:
    def __init__(self, seed):
        self._random = random.Random(seed)

    def cut(self, text, least, most):
        start = self._random.randrange(len(text) - most)
        return text[start : start + self._random.randint(least, most)]

    def prose(self, least, most):
        return self.cut(_PROSE, least, most)

    def tools(self):
        """As many, and as long, as Claude Code's own."""
        for number in range(20):
            fields = {f"field_{each}": {"type": "string", "description": self.prose(40, 160)} for each in range(4)}
            schema = {"type": "object", "properties": fields, "required": ["field_0"], "additionalProperties": False}
            yield f"Tool{number}", self.prose(400, 2000), schema

    def turns(self, size):
        """An id, what the model said, its call's arguments, and their result."""
        while size > 0:
            said, result = self.prose(30, 200), self.cut(_CODE, 100, 1800)
            yield f"call_{self._random.getrandbits(96):024x}", said, {"field_0": self.cut(_CODE, 20, 90)}, result
            size -= len(json.dumps([said, result])) + 340


def _encoded(request):
    return json.dumps(request, separators=(",", ":"), ensure_ascii=False).encode()


def claude_code(size, seed=0, last="Go on."):
    writer = _Writer(seed)
    messages = [{"role": "user", "content": [{"type": "text", "text": writer.prose(500, 1500)}]}]
    request = {
        "model": CLAUDE,
        "messages": messages,
        "system": [{"type": "text", "text": writer.prose(6000, 6000)} | _CACHED],
        "tools": [{"name": name, "description": text, "input_schema": schema} for name, text, schema in writer.tools()],
        "metadata": {"user_id": json.dumps({"device_id": "0" * 64, "session_id": str(seed)})},
        "max_tokens": 64000,
        "thinking": {"type": "enabled", "budget_tokens": 31999},
        "context_management": {"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        "stream": True,
    }
    for call, said, arguments, result in writer.turns(size - len(_encoded(request))):
        use = {"type": "tool_use", "id": call, "name": "Tool1", "input": arguments}
        messages.append({"role": "assistant", "content": [{"type": "text", "text": said}, use]})
        messages.append({"role": "user", "content": [{"tool_use_id": call, "type": "tool_result", "content": result}]})
    messages[-1]["content"].append(({"type": "text", "text": last} if isinstance(last, str) else last) | _CACHED)
    return _encoded(request)


def codex(size, seed=0):
    writer = _Writer(seed)
    tools = [
        {"type": "function", "name": name, "description": text, "strict": False, "parameters": schema}
        for name, text, schema in writer.tools()
    ]
    items = [
        {
            "type": "additional_tools",
            "role": "developer",
            "tools": [{"type": "namespace", "name": "n", "tools": tools}],
        },
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": writer.prose(6000, 6000)}]},
    ]
    request = {"model": "gpt-5", "stream": True, "input": items, "tool_choice": "auto", "store": False}
    for call, said, arguments, result in writer.turns(size - len(_encoded(request))):
        items += [
            {"type": "reasoning", "id": f"rs_{call}", "summary": [], "content": None, "encrypted_content": said},
            {"type": "function_call", "name": "Tool1", "arguments": json.dumps(arguments), "call_id": call},
            {"type": "function_call_output", "call_id": call, "output": result},
        ]
    return _encoded(request)


def gemini_cli(size, seed=0):
    writer = _Writer(seed)
    tools = [
        {"name": name, "description": text, "parametersJsonSchema": schema} for name, text, schema in writer.tools()
    ]
    contents = [{"parts": [{"text": writer.prose(500, 1500)}], "role": "user"}]
    request = {
        "contents": contents,
        "systemInstruction": {"parts": [{"text": writer.prose(6000, 6000)}], "role": "user"},
        "tools": [{"functionDeclarations": tools}],
        "generationConfig": {"temperature": 1, "topP": 0.95, "thinkingConfig": {"includeThoughts": True}},
    }
    for call, said, arguments, result in writer.turns(size - len(_encoded(request))):
        use = {"functionCall": {"id": call, "name": "Tool1", "args": arguments}, "thoughtSignature": call}
        answer = {"functionResponse": {"id": call, "name": "Tool1", "response": {"output": result}}}
        contents += [{"parts": [{"text": said}, use], "role": "model"}, {"parts": [answer], "role": "user"}]
    return _encoded(request)


def chat(size, seed=0):
    writer = _Writer(seed)
    messages = [{"role": "system", "content": writer.prose(6000, 6000)}]
    tools = [
        {"type": "function", "function": {"name": name, "description": text, "parameters": schema}}
        for name, text, schema in writer.tools()
    ]
    request = {"model": "gpt-5", "messages": messages, "tools": tools, "stream": True}
    for call, said, arguments, result in writer.turns(size - len(_encoded(request))):
        use = {"id": call, "type": "function", "function": {"name": "Tool1", "arguments": json.dumps(arguments)}}
        messages.append({"role": "assistant", "content": said, "tool_calls": [use]})
        messages.append({"role": "tool", "tool_call_id": call, "content": result})
    return _encoded(request)
