import json

from tests.lab.outside.services.models.script import COMMAND

KEY_HEADER = "x-api-key"


def error(status, message):
    kind = {401: "authentication_error", 429: "rate_limit_error", 529: "overloaded_error"}.get(status, "api_error")
    return {"type": "error", "error": {"type": kind, "message": message}}


def rejection(_key):
    return 401, error(401, "invalid x-api-key")


def messages(script):
    usage = {
        "input_tokens": script.input - script.cached,
        "cache_read_input_tokens": script.cached,
        "cache_creation_input_tokens": 0,
    }
    final = {"output_tokens": script.output, "output_tokens_details": {"thinking_tokens": script.reasoning}}
    shell = next((name for name in ("Bash", "bash") if script.calls(name, "tool_result")), None)
    if call := ("toolu_lab", shell, {"command": COMMAND}) if shell else script.next_call:
        block = {"type": "tool_use", **dict(zip(("id", "name", "input"), call, strict=True))}
        empty, stop = {"input": {}}, "tool_use"
        deltas = [{"type": "input_json_delta", "partial_json": json.dumps(block["input"])}]
    else:
        block, empty, stop = {"type": "text", "text": "".join(script.words)}, {"text": ""}, "end_turn"
        deltas = [{"type": "text_delta", "text": word} for word in script.words]
    message = {"id": "msg_lab", "type": "message", "role": "assistant", "model": script.request["model"]}
    if not script.request.get("stream"):
        return message | {"content": [block], "stop_reason": stop, "stop_sequence": None, "usage": usage | final}
    events = [
        ("message_start", {"message": message | {"content": [], "usage": usage | {"output_tokens": 1}}}),
        ("content_block_start", {"index": 0, "content_block": block | empty}),
        ("ping", {}),
        *(("content_block_delta", {"index": 0, "delta": delta}) for delta in deltas),
        ("content_block_stop", {"index": 0}),
        ("message_delta", {"delta": {"stop_reason": stop, "stop_sequence": None}, "usage": final}),
        ("message_stop", {}),
    ]
    return [(name, {"type": name} | data, name == "content_block_delta") for name, data in events]


ROUTES = {
    "POST /v1/messages": messages,
    "POST /v1/messages/count_tokens": lambda script: {"input_tokens": script.input},
    "GET /v1/models": lambda _: {"data": [{"type": "model", "id": "claude-haiku-4-5"}], "has_more": False},
}
