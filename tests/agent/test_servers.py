"""What compatible servers really send, and what they demand back."""

import asyncio
import json
import re
import socket
import threading
import time
from contextlib import suppress
from itertools import repeat

import pytest

from appliance.agent.conversation import Message, Text, ToolResult, ToolUse
from appliance.agent.providers.base import ProviderError, Request
from appliance.agent.providers.connecting import connect
from appliance.agent.providers.endpoints import Choice
from appliance.agent.providers.transport import Transport

ASKED = Message("user", [Text("go")])
DONE = b"data: [DONE]\r\n\r\n"


def event(value):
    return f"data: {json.dumps(value)}\r\n\r\n".encode()


def delta(finish=None, **fields):
    return event({"choices": [{"delta": fields, "finish_reason": finish}]})


def part(arguments, name="read", **fields):
    return delta(tool_calls=[{"index": 0, "function": {"name": name, "arguments": arguments}} | fields])


def answered(pieces, kind="text/event-stream", messages=(ASKED,), seconds=20):
    """The reply of a server that sends these pieces."""

    def serve(connection):
        with connection, suppress(OSError):
            connection.recv(1 << 16)
            connection.sendall(f"HTTP/1.1 200 OK\r\ncontent-type: {kind}\r\n\r\n".encode())
            for piece in pieces:
                connection.sendall(piece)
                time.sleep(0.002)
            connection.shutdown(socket.SHUT_WR)
            while connection.recv(1 << 16):
                pass

    def dial(_):
        ours, theirs = socket.socketpair()
        threading.Thread(target=serve, args=[theirs], daemon=True).start()
        return ours

    async def ask():
        provider = await connect(Choice("own", "openai", "http://model/v1", "m"), Transport(dial), seconds)
        async with asyncio.timeout(15):
            return await provider.complete(Request("system", messages), lambda *_: None)

    return asyncio.run(ask())


def sent(messages, api="openai", name="own"):
    provider = asyncio.run(connect(Choice(name, api, "http://model/v1", "m"), Transport(), 1))
    return provider.call_for(Request("system", messages), None)[1]["messages"]


@pytest.mark.parametrize("kind", ["text/event-stream; charset=utf-8", "text/plain"])
def test_the_end_of_a_stream_does_in_place_of_a_finish_reason(kind):
    assert answered([delta(content="Hi"), DONE], kind).message.text == "Hi"
    with pytest.raises(ProviderError, match="cut short"):
        answered([delta(content="Hi")], kind)


def test_a_whole_reply_is_kept_though_the_server_never_hangs_up():
    def pieces():
        yield delta("stop", content="Hi") + DONE
        yield from repeat(b": ping\n\n")

    assert answered(pieces()).message.text == "Hi"


@pytest.mark.parametrize("drip", [b": ping\n\n", delta(content=""), event({"choices": []})])
def test_a_server_that_drips_nothing_times_out(drip):
    with pytest.raises(ProviderError) as failure:
        answered(repeat(drip), seconds=0.05)
    assert failure.value.category == "timeout"


@pytest.mark.parametrize(
    "parts",
    [
        [part({"path": "a"}, id="x")],
        [part('{"path"', id="x"), part(': "a"}', id="x")],
        [part('{"path"', id="x"), part(': "a"}', id="")],
        [part("", id="x"), part('{"path"'), part(': "a"}'), part("")],
        [part('{"path"', id="x"), part(': "a"}', name=None, id="y")],
    ],
)
def test_one_call_is_read_however_it_is_sent(parts):
    assert answered([*parts, delta("stop"), DONE]).message.tool_uses == [ToolUse("x", "read", {"path": "a"})]


def test_calls_that_share_an_index_or_an_id_stay_apart():
    earlier = [ASKED, Message("assistant", [ToolUse("x", "read", {})]), Message("user", [ToolResult("x", "ok")])]
    parts = [part("{}", id="x"), part("{}", id="y"), part("{}", id="y", index=1), part("{}"), part("{}"), DONE]
    uses = answered(parts, messages=earlier).message.tool_uses
    assert len({use.id for use in uses if not use.malformed} - {"x"}) == 5


def test_content_may_come_in_parts():
    parts = [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm"}]}, {"type": "text", "text": "Hi"}]
    assert answered([delta("stop", content=parts)]).message.text == "Hi"


@pytest.mark.parametrize(
    ("error", "category", "again"),
    [
        ({"message": "WHY", "code": 400}, "request", False),
        ({"message": "WHY", "code": "429"}, "rate_limit", True),
        ({"message": "WHY", "type": "invalid_request_error"}, "request", False),
        ({"message": "WHY", "type": "overloaded_error"}, "server", True),
        ("WHY", "server", True),
    ],
)
def test_an_error_under_status_200_is_told_and_tried_again_only_if_it_may_pass(error, category, again):
    in_stream = [delta(content="Hi"), event({"error": error}), DONE], "text/event-stream"
    for pieces, kind in (in_stream, ([json.dumps({"error": error}).encode()], "application/json")):
        with pytest.raises(ProviderError, match="WHY") as failure:
            answered(pieces, kind)
        assert (failure.value.category, failure.value.retry_after is not None) == (category, again)


def test_reasoning_and_signatures_go_back_to_the_server_that_gave_them_and_to_no_other():
    signed = {"google": {"thought_signature": "SIGNED"}}
    reply = answered([delta(reasoning_content="THOUGHT"), part("{}", id="x", extra_content=signed), DONE])
    messages = [ASKED, reply.message, Message("user", [ToolResult("x", "ok")])]
    back = sent(messages)[2]
    assert (back["reasoning_content"], back["tool_calls"][0]["extra_content"]) == ("THOUGHT", signed)
    assert not re.search("THOUGHT|SIGNED", json.dumps([sent(messages, name="other"), sent(messages, "anthropic")]))


def test_an_odd_id_or_name_does_not_spoil_the_thread_for_a_strict_provider():
    ids = ["functions.read:0", "functions.read.0", "x" * 90]
    uses = [ToolUse(each, name, {}) for each, name in zip(ids, ["read<|channel|>", "", "read"], strict=True)]
    messages = [ASKED, Message("assistant", uses), Message("user", [ToolResult(each, "ok") for each in ids])]
    _, calls, results = (each["content"] for each in sent(messages, "anthropic"))
    assert [each["id"] for each in calls] == [each["tool_use_id"] for each in results]
    assert len({each["id"] for each in calls}) == 3
    _, _, others, *answers = sent(messages, name="openai")
    assert [each["id"] for each in others["tool_calls"]] == [each["tool_call_id"] for each in answers]
    words = [each[key] for each in calls for key in ("id", "name")]
    words += [word for each in others["tool_calls"] for word in (each["id"], each["function"]["name"])]
    assert all(re.fullmatch("[A-Za-z0-9_-]{1,40}", word) for word in words)
    assert sent(messages)[2]["tool_calls"][0]["id"] == ids[0]
