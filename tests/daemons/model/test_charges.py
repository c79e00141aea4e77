"""What is charged, and held, in the cases where the provider's own figures do not settle it."""

import json
import select
import socket

import pytest

from appliance.config import Price
from appliance.errors import Invalid
from daemons.model import bill
from tests.daemons.model.harness import HAIKU, ask, chunk

RAW = "/raw/v1/messages"


def whole(**usage):
    body = json.dumps({"type": "message", "usage": usage}).encode()
    return b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body)


def test_a_plain_reply_that_is_cancelled_is_charged_for_what_had_come(rig):
    client, provider = rig.send(ask(max_tokens=60_000), RAW), rig.provider()[0]
    head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ntransfer-encoding: chunked\r\n\r\n"
    provider.sendall(head + chunk(b"x" * 40_000))
    reply = client.getresponse()
    reply.read(40_000)
    reply.close()
    client.close()
    assert rig.closed()[0].output_tokens == 10_000


def test_a_plain_call_that_is_given_up_on_is_charged_for_its_wait(rig):
    client = rig.send(ask(max_tokens=60_000), RAW)
    rig.provider()
    (connection,) = rig.tenants.by_workspace[rig.ws["one"].id].connections
    connection.call.bill._started -= 100
    client.close()
    assert rig.closed()[0].output_tokens // bill.UNSEEN_TOKENS_PER_SECOND in (100, 101, 102)


@pytest.mark.parametrize(("seconds", "billed"), [(0, False), (5, True)])
def test_a_kept_connection_that_dies_at_once_costs_nothing(rig, seconds, billed):
    client, provider = rig.send(ask(), RAW), rig.provider()[0]
    provider.sendall(whole(input_tokens=1))
    client.getresponse().read()
    client = rig.send(ask(), RAW)
    provider.recv(1, socket.MSG_PEEK)
    rig.advance(seconds)
    provider.close()
    assert client.getresponse().status == 502
    assert (rig.closed(2)[1].billed, bool(rig.closed(2)[1].cost_usd)) == (billed, billed)


def test_an_override_keeps_the_proportions_that_it_leaves_out(make_rig):
    rig = make_rig(prices={f"raw/{HAIKU}": Price(per_million_tokens={"input": 2, "output": 20})})
    client = rig.send(ask(), RAW)
    rig.provider()[0].sendall(whole(cache_read_input_tokens=1_000_000, server_tool_use={"web_search_requests": 100}))
    client.getresponse().read()
    assert rig.closed()[0].cost_usd == pytest.approx(0.2 + 1)


def test_a_call_that_may_search_does_not_hold_up_an_organisation(rig):
    rig.set("profile", "metered")
    rig.set("model.budget_usd", 50)
    searching = {"model": "claude-opus-5-6", "tools": [{"type": "web_search_20250305", "name": "web_search"}]}
    rig.stream(ask(stream=True, **searching))
    assert select.select([rig.send(ask(**searching), ws="bobs").sock], [], [], 5)[0]


@pytest.mark.parametrize(("profile", "store"), [("guarded", False), ("open", None)])
def test_a_response_is_stored_only_where_the_profile_allows_state(rig, profile, store):
    rig.set("profile", profile)
    assert rig.post({"model": "gpt-5", "input": "ping"}, "/openai/v1/responses").status == 200
    assert json.loads(rig.forwarded[-1]["body"]).get("store") is store


def test_every_model_of_a_call_must_be_named_and_allowed(rig):
    rig.set("profile", "open")
    assert "must name its models" in rig.post(ask(fallbacks="default")).text
    rig.set("model.allow", "openai/gpt-5")
    for model, status in (("gpt-5", 200), ("gpt-6-astra", 403)):
        body = {"model": "gpt-5", "input": "ping", "tools": [{"type": "image_generation", "svg": {"model": model}}]}
        assert rig.post(body, "/openai/v1/responses").status == status


@pytest.mark.parametrize(("written", "mend"), [("Qwen/Qwen3", "*/qwen/qwen3"), ("local", "local/*")])
def test_an_allowlist_that_could_never_match_is_refused_with_one_that_does(rig, written, mend):
    with pytest.raises(Invalid) as refusal:
        rig.set("model.allow", written)
    assert f"write {mend}" in str(refusal.value)
    rig.set("model.allow", mend)
    assert rig.post(ask(model="Qwen/Qwen3"), "/local/v1/chat/completions").status == 200
