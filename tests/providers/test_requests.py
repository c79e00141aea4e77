import copy
import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.providers import anthropic, gemini, openai, openai_responses
from appliance.providers.refusal import Refused
from appliance.providers.requests import inspect, skim
from tests.bench import conversations

MESSAGES, CHAT, RESPONSES, GEMINI = anthropic.MESSAGES, openai.CHAT, openai_responses.RESPONSES, gemini.GENERATE
TYPICAL = {
    MESSAGES: conversations.claude_code(48_000),
    CHAT: conversations.chat(48_000),
    RESPONSES: conversations.codex(48_000),
    GEMINI: conversations.gemini_cli(48_000),
}
URL = "https://example.test/a"
FETCH = {"type": "web_fetch_20260318", "name": "web_fetch"}
NAMESPACE = {"type": "namespace", "tools": [{"type": "mcp"}]}
STORED = {"fileData": {"fileUri": "files/a"}}
BY_URL = {"type": "image", "source": {"type": "url", "url": URL}}


def read(form, body):
    body = body if isinstance(body, bytes) else json.dumps({"model": "m"} | body).encode()
    model = "m" if form is GEMINI else None
    return skim(form, body, model) or inspect(form, body, model)


def said(*blocks):
    return {"messages": [{"role": "user", "content": list(blocks)}]}


def item(*parts):
    return {"input": [{"role": "user", "content": list(parts)}]}


@pytest.mark.parametrize(
    ("form", "fields", "kinds"),
    [
        (MESSAGES, {"tools": [FETCH]}, "fetch"),
        (MESSAGES, {"tools": [{"type": "code_execution_20260521"}, {"type": "mcp_toolset"}]}, "code mcp"),
        (MESSAGES, {"tools": [{"type": "teleport_20990101", "name": "t"}]}, "other"),
        (MESSAGES, said({"type": "tool_addition", "tool": {"type": "tool_definition", "definition": FETCH}}), "fetch"),
        (MESSAGES, said({"type": "tool_addition", "tool": {"type": "teleport"}}), "other"),
        (MESSAGES, said({"type": "tool_result", "content": [BY_URL]}), "urls"),
        (MESSAGES, said({"type": "document", "source": {"type": "content", "content": [BY_URL]}}), "urls"),
        (MESSAGES, {"system": [BY_URL]}, "urls"),
        (MESSAGES, said({"type": "document", "source": {"type": "file", "file_id": "f"}}), "files"),
        (MESSAGES, said({"type": "container_upload", "file_id": "f"}), "files"),
        (MESSAGES, {"container": "c"}, "state"),
        (MESSAGES, {"thread": {"type": "create"}}, "state"),
        (MESSAGES, {"fallbacks": [{"model": "m"}]}, "models"),
        (MESSAGES, {"output_format": {"schema": {"properties": {"source": {"type": "string"}}}}}, ""),
        (CHAT, {"guided_json": {"properties": {"store": {"type": "string"}}}}, ""),
        (MESSAGES, {"tools": [{"type": "bash_20250124"}, {"type": "tool_search_tool_regex_20251119"}]}, ""),
        (MESSAGES, {"tools": [{"name": "web_search", "input_schema": {"properties": {"file_id": {}}}}]}, ""),
        (MESSAGES, said({"type": "tool_use", "input": BY_URL}, {"type": "text", "text": json.dumps(FETCH)}), ""),
        (MESSAGES, said({"type": "image", "source": {"type": "base64", "data": "AA"}}) | {"mcp_servers": []}, ""),
        (MESSAGES, said({"type": "web_search_tool_result", "content": [{"url": URL}]}), ""),
        (CHAT, {"web_search_options": {}}, "search"),
        (CHAT, {"model": "gpt-5-search-api"}, "search"),
        (CHAT, said({"type": "image_url", "image_url": {"url": URL}}), "urls"),
        (CHAT, said({"type": "video_url", "Video_URL": "file:///etc/passwd"}), "urls"),
        (CHAT, said({"type": "input_audio", "input_audio": {"data": URL}}), "urls"),
        (CHAT, said({"type": "file", "file": {"file_id": "f"}}), "files"),
        (CHAT, {"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "state"),
        (CHAT, {"store": True}, "state"),
        (CHAT, said({"image_url": {"url": "data:image/png;base64,AA"}}, {"file": {"file_data": "AA"}}), ""),
        (RESPONSES, {"tools": [{"type": "web_search"}, {"type": "file_search"}]}, "files search"),
        (RESPONSES, {"input": [{"type": "additional_tools", "tools": [NAMESPACE]}]}, "mcp"),
        (RESPONSES, {"tools": [{"type": "code_interpreter", "container": {"type": "auto"}}]}, "code"),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "cloud"}}]}, "code"),
        (RESPONSES, {"input": [{"type": "function_call_output", "output": [{"file_url": URL}]}]}, "urls"),
        (RESPONSES, item({"type": "input_image", "image_url": URL}), "urls"),
        (RESPONSES, {"input": [{"type": "update", "tools": {"add": [{"type": "web_search"}]}}]}, "search"),
        (RESPONSES, {"input": [{"type": "configuration_update", "tools": {"replace": [{"type": "function"}]}}]}, ""),
        (RESPONSES, {"multi_agent": {"enabled": True}}, "models"),
        (RESPONSES, {"previous_response_id": "r"}, "state"),
        (RESPONSES, {"conversation": {"id": "c"}}, "state"),
        (RESPONSES, {"prompt": {"id": "p"}}, "state"),
        (RESPONSES, {"input": [{"id": "msg_1"}]}, "state"),
        (RESPONSES, {"input": [{"type": "item_reference", "id": "msg_1"}]}, "state"),
        (RESPONSES, {"input": [{"type": "reasoning", "id": "rs_1", "summary": []}]}, "state"),
        (RESPONSES, {"tools": [{"type": "shell", "environment": {"type": "local"}}], "conversation": None}, ""),
        (GEMINI, {"tools": [{"googleSearch": {}}, {"url_context": {}}]}, "fetch search"),
        (GEMINI, {"tools": {"functionDeclarations": [], "codeExecution": {}}}, "code"),
        (GEMINI, {"tools": [{"mcpServers": [{}]}, {"teleport": {}}]}, "mcp other"),
        (GEMINI, {"system_instruction": {"parts": [{"file_data": {"file_uri": URL}}]}}, "urls"),
        (GEMINI, {"contents": [{"parts": [{"functionResponse": {"parts": [STORED]}}]}]}, "files"),
        (GEMINI, {"generateContentRequest": {"cachedContent": "c"}}, "state"),
        (GEMINI, {"contents": [{"parts": [{"inlineData": {"data": "AA"}}, {"function_call": {"args": BY_URL}}]}]}, ""),
        (GEMINI, {"tools": [{"function_declarations": [{"parameters": {"properties": {"store": {}}}}]}]}, ""),
    ],
)  # fmt: skip
def test_reach_is_found_wherever_it_sits_and_only_there(form, fields, kinds):
    assert " ".join(sorted(read(form, fields).reach)) == kinds


@pytest.mark.parametrize("form", TYPICAL, ids=lambda form: form.name)
def test_what_the_clients_send_takes_the_quick_way_to_the_same_result(form):
    body = TYPICAL[form]
    quick, full = skim(form, body, "m"), inspect(form, body, "m")
    assert json.loads(quick.body or body) == json.loads(full.body)
    quick.body = full.body
    assert quick == full


def objects(node):
    if isinstance(node, dict):
        yield node
    for child in node.values() if isinstance(node, dict) else node if isinstance(node, list) else ():
        yield from objects(child)


PLANTED = [
    *BY_URL.items(),
    *[("type", kind) for kind in ("web_search", "mcp", "item_reference", "reasoning", FETCH["type"])],
    *[(key, [BY_URL]) for key in ("content", "output", "parts", "messages", "input", "system")],
    *[("tools", [FETCH]), ("tools", [{"googleSearch": {}}]), ("file_id", "f"), ("store", True), ("model", "other")],
    *[("max_tokens", 1), ("stream", False), ("encrypted_content", None), ("generationConfig", {"candidateCount": 8})],
]


@pytest.mark.parametrize("form", TYPICAL, ids=lambda form: form.name)
def test_a_request_that_is_forwarded_unchanged_means_the_same_whichever_repeated_key_is_read(form):
    """Each field is planted in each kind of object, before and after that object's own."""

    def first_wins(pairs):
        return dict(reversed(pairs))

    short = re.sub(r'"(?:[^"\\]|\\.)*"', lambda text: text[0] if len(text[0]) < 40 else '"x"', TYPICAL[form].decode())
    document, skimmed = json.loads(short), 0
    for number in {tuple(each): number for number, each in enumerate(objects(document))}.values():
        marked = copy.deepcopy(document)
        target = list(objects(marked))[number]
        own = dict(target)
        target.clear()
        target.update({"BEFORE": 0, **own, "AFTER": 0})
        text = json.dumps(marked)
        for key, value in PLANTED:
            field = f"{json.dumps(key)}: {json.dumps(value)}"
            for before, after in ((f"{field}, ", ""), ("", f", {field}")):
                body = text.replace('"BEFORE": 0, ', before).replace(', "AFTER": 0', after).encode()
                if quick := skim(form, body, "m" if form is GEMINI else None):
                    skimmed += 1
                    for reading in (dict, first_wins):
                        full = inspect(
                            form,
                            json.dumps(json.loads(body, object_pairs_hook=reading)).encode(),
                            quick.models[0] if form is GEMINI else None,
                        )
                        quick.body = full.body
                        assert quick == full, field
    assert skimmed > 20


KEYS = (
    "type tools source input id image_url environment model fallbacks n prompt max_tokens stream stream_options "
    "generationConfig candidateCount requests container file_data"
)
scalars = st.none() | st.booleans() | st.integers(-1, 3) | st.floats(0, 2) | st.sampled_from(["", "url", "shell", URL])
documents = st.recursive(
    scalars,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(KEYS.split()), inner, max_size=5),
)


@given(documents, st.sampled_from(list(TYPICAL)))
def test_any_json_is_read_or_refused(document, form):
    try:
        request = read(form, document if isinstance(document, dict) else json.dumps(document).encode())
    except Refused as refusal:
        assert refusal.status == 400
    else:
        assert request.choices >= 1 and (request.most_output is None or request.most_output > 0)


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b"", "not valid JSON"),
        (b'{"model": "m"} {"model": "n"}', "not valid JSON"),
        (b'{"model": "m", "x": NaN}', "not valid JSON"),
        (b'{"model": "\xff"}', "Invalid UTF-8"),
        (b"[]", "must be a JSON object"),
        (b'{"x": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"x": [' + b"[]," * 2_000_000 + b"0]}", "objects and lists"),
        (b"{}", "`model` must be"),
        (b'{"model": "a prompt in its place"}', "`model` must be"),
        (b'{"model": "m", "stream": "true"}', "true or false"),
        (b'{"model": "m", "Stream": true}', "other spellings"),
        (b'{"model": "m", "n": "100"}', "whole number"),
    ],
    ids=range(12),
)
def test_a_bad_body_is_refused_with_its_cause(body, says):
    with pytest.raises(Refused, match=says):
        read(CHAT, body)


def test_encoding_anew_keeps_numbers_and_mends_half_a_surrogate_pair():
    body = rb'{"model":"m","x":[1.10,1e999,123456789012345678901234567890,"\ud83d \ud83d\ude00 \\ud83d"]}'
    assert inspect(MESSAGES, body, None).body == body.replace(rb"\ud83d \ud83d\ude00", "\ufffd 😀".encode())


def test_a_response_is_stored_only_if_asked_and_never_runs_in_the_background():
    assert json.loads(read(RESPONSES, {"input": "a"}).body)["store"] is False
    assert "store" not in json.loads(read(RESPONSES, {"previous_response_id": "r"}).body)
    with pytest.raises(Refused, match="cannot be metered"):
        read(RESPONSES, {"background": True})


def test_the_most_output_is_the_largest_that_any_server_might_heed():
    def asked(form, **fields):
        request = read(form, fields)
        return request.most_output, request.choices

    assert asked(CHAT, max_tokens=5, max_completion_tokens=9, n=3) == (9, 3)
    assert asked(CHAT, max_tokens=5, n_predict=-1, prompt=["a", "b"]) == (None, 2)
    assert asked(GEMINI, generation_config={"max_output_tokens": 7, "candidateCount": 2}) == (7, 2)
    assert asked(GEMINI, generationConfig={"maxOutputTokens": 7}, generation_config={}) == (None, 1)
