import json

from tests.lab.outside.services.models.script import COMMAND

KEY_HEADER = "authorization"


def error(status, message):
    return {"error": {"message": message, "type": "invalid_request_error", "param": None, "code": str(status)}}


def rejection(key):
    return 401, error(401, f"Incorrect API key provided: {key[:8]}{'*' * 12}{key[-4:]}.")


def _usage(script, taken, given):
    return {
        f"{taken}_tokens": script.input,
        f"{given}_tokens": script.output,
        "total_tokens": script.input + script.output,
        f"{taken}_tokens_details": {"cached_tokens": script.cached},
        f"{given}_tokens_details": {"reasoning_tokens": script.reasoning},
    }


def chat(script):
    request, usage = script.request, _usage(script, "prompt", "completion")
    common = {"id": "chatcmpl-lab", "created": 0, "model": request["model"]}
    if not request.get("stream"):
        message = {"role": "assistant", "content": "".join(script.words)}
        choice = {"index": 0, "message": message, "finish_reason": "stop"}
        return common | {"object": "chat.completion", "choices": [choice], "usage": usage}
    common["object"] = "chat.completion.chunk"

    def chunk(delta, finish=None):
        return None, common | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}, "content" in delta

    events = [chunk({"role": "assistant"}), *(chunk({"content": word}) for word in script.words), chunk({}, "stop")]
    if request.get("stream_options", {}).get("include_usage"):
        events.append((None, common | {"choices": [], "usage": usage}, False))
    return [*events, (None, "[DONE]", False)]


def responses(script):
    call, words = {"id": "fc_lab", "call_id": "call_lab", "status": "completed"}, []
    if script.calls("exec_command", "function_call_output"):
        item = call | {"type": "function_call", "name": "exec_command", "arguments": json.dumps({"cmd": COMMAND})}
    elif script.calls("exec", "custom_tool_call_output"):
        program = f"text(await tools.exec_command({json.dumps({'cmd': COMMAND})}))"
        item = call | {"type": "custom_tool_call", "name": "exec", "input": program}
    else:
        words = script.words
        content = [{"type": "output_text", "text": "".join(words), "annotations": []}]
        item = {"id": "msg_lab", "type": "message", "role": "assistant", "status": "completed", "content": content}
    begun = {"id": "resp_lab", "object": "response", "created_at": 0, "model": script.request["model"], "output": []}
    response = begun | {"status": "completed", "output": [item], "usage": _usage(script, "input", "output")}
    if not script.request.get("stream"):
        return response
    place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
    events = [
        ("created", {"response": begun | {"status": "in_progress", "usage": None}}),
        ("output_item.added", {"output_index": 0, "item": item | ({"content": []} if words else {})}),
        *([("content_part.added", place | {"part": item["content"][0] | {"text": ""}})] if words else []),
        *(("output_text.delta", place | {"delta": word, "logprobs": []}) for word in words),
        ("output_item.done", {"output_index": 0, "item": item}),
        ("completed", {"response": response}),
    ]
    return [
        (f"response.{name}", {"type": f"response.{name}", "sequence_number": number} | data, "delta" in data)
        for number, (name, data) in enumerate(events)
    ]


def embeddings(script):
    usage = {"prompt_tokens": script.input, "total_tokens": script.input}
    return {"object": "list", "data": [{"object": "embedding", "index": 0, "embedding": [0.5]}], "usage": usage}


ROUTES = {
    "POST /v1/chat/completions": chat,
    "POST /v1/responses": responses,
    "POST /v1/embeddings": embeddings,
    "GET /v1/models": lambda _: {"object": "list", "data": [{"object": "model", "id": "gpt-5"}]},
}
