"""Keys, routes and policy."""

import gzip
import http.client
import json

import pytest
from twisted.internet.defer import Deferred, gatherResults

from appliance.audit.events.model import ModelOpened, ModelRefused
from appliance.config import Endpoint
from appliance.errors import Forbidden, Invalid
from appliance.wire.hostd import Org
from appliance.wire.model import KeyChanged, TryKey
from daemons.control.directory import Actor
from daemons.control.model import keys
from tests.daemons.egress.harness import read_to_end
from tests.daemons.model.harness import HAIKU, SECRET, ask, begun, chunk, ended
from tests.e2e.driving import eventually

GEMINI = "/gemini/v1beta/models/gemini-2.5-flash:generateContent"
CONTENTS = {"contents": [{"parts": [{"text": "ping"}]}]}
SEARCH = {"type": "web_search_20250305", "name": "web_search"}


def message(reply):
    return json.loads(reply.text)["error"]["message"]


def assert_cut(reply, provider, why):
    with pytest.raises(http.client.IncompleteRead) as cut:
        reply.read()
    assert why in cut.value.partial.decode()
    assert read_to_end(provider) == b""


@pytest.mark.parametrize(
    ("path", "body", "shown_in", "spent_in"),
    [
        ("/anthropic/v1/messages?beta=true", ask(), "x-api-key", "x-api-key"),
        ("/anthropic/v1/messages", ask(), "authorization", "x-api-key"),
        ("/openai/v1/chat/completions", ask(model="gpt-5"), "authorization", "authorization"),
        ("/openai/v1/responses", {"model": "gpt-5", "input": "ping"}, "authorization", "authorization"),
        (GEMINI, CONTENTS, "x-goog-api-key", "x-goog-api-key"),
        ("/local/v1/chat/completions", ask(model="qwen3:8b"), "authorization", "authorization"),
        ("/local/v1/messages", ask(model="Qwen/Qwen3-8B"), "x-api-key", "authorization"),
    ],
)
def test_the_workspaces_key_is_swapped_for_the_providers(rig, path, body, shown_in, spent_in):
    reply = rig.post(body, path, headers={shown_in: "Bearer " * (shown_in == "authorization") + rig.key()})
    assert (reply.status, "pong" in reply.text) == (200, True)
    [seen] = rig.forwarded
    assert seen["headers"][spent_in].endswith(SECRET.decode())
    assert rig.key() not in repr(seen)


def test_a_thousand_calls_share_one_reading_of_the_key(rig):
    def crowd():
        getting = [Deferred.fromCoroutine(rig.proxy.keys.get(rig.org.id, "openai")) for _ in range(1000)]
        return gatherResults(getting)

    readings = []
    rig.proxy.keys._read = lambda *_: readings.append(1) or SECRET
    assert (rig.call(crowd), len(readings)) == ([SECRET] * 1000, 1)


def test_a_key_in_the_query_counts_and_goes_no_further(rig):
    assert rig.post(CONTENTS, f"{GEMINI}?key={rig.key()}&fields=candidates", headers={}).status == 200
    assert "?" not in rig.forwarded[0]["path"]


def test_an_endpoint_needs_no_key_of_its_own(rig):
    assert rig.post(ask(), "/keyless/v1/chat/completions").status == 200
    assert "authorization" not in rig.forwarded[0]["headers"]


def test_a_foreign_key_is_refused(rig):
    own = {"x-api-key": rig.key()}
    for headers in ({}, {"x-api-key": rig.key("two")}, {"x-api-key": "sk-own"}, own | {"authorization": "Bearer sk"}):
        reply = rig.post(headers=headers)
        assert (reply.status, json.loads(reply.text)["error"]["type"]) == (401, "authentication_error")
    assert rig.post(CONTENTS, f"{GEMINI}?key=AIza-own").status == 401
    assert rig.dials == 0
    assert rig.post(headers=own).status == 200


def test_a_replaced_workspace_key_stops_at_once(rig):
    old, (reply, provider) = rig.key(), rig.stream()
    keys.rotate(rig.context, rig.control.workspaces, Actor(), rig.ws["one"])
    rig.publish()
    assert_cut(reply, provider, "has been replaced")
    assert rig.post(headers={"x-api-key": old}).status == 401
    assert rig.post().status == 200


def test_a_throwaway_workspace_has_no_access(rig):
    key = rig.key()
    rig.context.store.execute("UPDATE workspaces SET name = 'gate--1' WHERE name = 'one'")
    rig.publish()
    throwaway = rig.context.directory.workspace_of(rig.ws["one"].id)
    assert rig.context.models.furnishings(rig.org, None, throwaway) == ({}, {})
    assert rig.post(headers={"x-api-key": key}).status == 403
    assert rig.post(ws="two").status == 200


def test_a_providers_key_is_set_replaced_and_removed_with_no_restart(rig):
    def store(name, value):
        rig.keys[name] = value
        rig.call(lambda: rig.desk.key_changed(KeyChanged(rig.org.id, name, removed=value is None)))

    store("anthropic", None)
    assert "appliance credential set anthropic --org acme" in message(rig.post())
    for value in (b"first-LABSECRET", b"second-LABSECRET"):
        store("anthropic", value)
        assert rig.post().status == 200
        assert rig.forwarded[-1]["headers"]["x-api-key"] == value.decode()
    reply, provider = rig.stream()
    store("model-raw", None)
    assert_cut(reply, provider, "key has been removed")


@pytest.mark.parametrize("name", ["anthropic", "openai", "gemini", "local"])
def test_a_key_is_tried_with_its_provider(rig, name):
    def try_key(key):
        endpoint = rig.context.models.endpoints(rig.org).get(name, Endpoint(name, ""))
        return rig.call(lambda: rig.desk.try_key(TryKey(Org(rig.org.id, "acme"), "operator", endpoint, key)))

    assert try_key(SECRET).unchecked is None
    with pytest.raises(Invalid, match="rejects this key"):
        try_key(b"sk-wrong")


def test_a_provider_that_cannot_be_trusted_or_reached_gets_no_key(rig):
    def try_at(url):
        asked = TryKey(Org(rig.org.id, "acme"), "operator", Endpoint("x", url), SECRET)
        return rig.call(lambda: rig.desk.try_key(asked)).unchecked

    assert "no trusted connection to impostor.test" in try_at("https://impostor.test/v1")
    rig.addresses = ["169.254.169.254"]
    assert "link-local" in try_at("https://metadata.test/v1")
    reply = rig.post()
    assert (reply.status, "network.private_destinations" in reply.text) == (502, True)
    assert (rig.forwarded, rig.dials) == ([], 1)
    assert [(call.billed, call.cost_usd) for call in rig.closed()] == [(False, 0)]


def test_only_inference_routes_are_served(rig):
    refused = [
        *("POST /anthropic/v1/files", "GET /anthropic/v1/files", "POST /anthropic/v1/messages/batches"),
        *("POST /anthropic/v1/messages/../files", "POST /anthropic/v1/messages/", "GET /anthropic/v1/models/../files"),
        *("GET /openai/v1/models/..%2Ffiles", "GET /openai/v1/models/..", "DELETE /openai/v1/models/gpt-5"),
        *("GET /openai/v1/responses/resp_1", "GET /openai/v1/chat/completions", "POST /openai/v1/messages"),
        *("POST /gemini/v1beta/cachedContents", "POST /gemini/v1beta/models/m:batchGenerateContent"),
        *("POST /gemini/upload/v1beta/files", "POST /local/api/pull", "POST /v1/messages", "GET /"),
        "POST https://api.anthropic.com/v1/messages",
    ]
    for method, path in map(str.split, refused):
        assert rig.post(path=path, method=method).status == 404, path
    assert rig.dials == 0
    assert rig.post(b"", "/anthropic/v1/models?limit=5", method="GET").status == 200
    assert json.loads(rig.post(path="/anthropic/v1/messages/count_tokens").text) == {"input_tokens": 100}
    assert [(call.operation, call.billed) for call in rig.closed(2)] == [
        ("models", False),
        ("messages/count_tokens", False),
    ]


def test_headers_that_choose_an_account_or_hide_usage_are_dropped(rig):
    kept = {"anthropic-beta": "a-2025,b-2026", "anthropic-version": "2023-06-01", "user-agent": "claude-cli"}
    reply = rig.post(headers={"x-api-key": rig.key(), "anthropic-workspace-id": "w", "cookie": "c", **kept})
    assert (reply.getheader("request-id"), reply.getheader("set-cookie")) == ("req_lab", None)
    headers = {"x-api-key": rig.key(), "originator": "codex", "x-codex-exclude": "usage", "openai-project": "p"}
    rig.post({"model": "gpt-5", "input": "ping"}, "/openai/v1/responses", headers=headers)
    first, second = (seen["headers"] for seen in rig.forwarded)
    assert kept.items() <= first.items()
    assert (second["originator"], second["accept-encoding"]) == ("codex", "identity")
    assert {"anthropic-workspace-id", "cookie", "x-codex-exclude", "openai-project"}.isdisjoint(first | second)


def test_allowlists_of_organisation_and_member_both_hold(rig):
    rig.set("model.allow", "anthropic/claude-*, gemini")
    rig.set("model.allow", "anthropic/claude-haiku-*", member="ann@a.test")
    sonnet = ask(model="claude-sonnet-4-5")
    assert [rig.post(sonnet, ws="bobs").status, rig.post(CONTENTS, GEMINI, ws="bobs").status] == [200, 200]
    assert "set by the member's policy" in message(rig.post(sonnet))
    assert [rig.post(CONTENTS, GEMINI).status, rig.post().status] == [403, 200]
    assert rig.post(ask(model="gpt-5"), "/openai/v1/chat/completions", ws="bobs").status == 403
    with pytest.raises(Forbidden, match="the organisation holds it"):
        rig.set("model.allow", "all", member="ann@a.test")
    assert len(rig.forwarded) == 3
    refusal = rig.record.of(ModelRefused)[0]
    assert (refusal.actor, refusal.model, refusal.rule) == ("ann@a.test", "claude-sonnet-4-5", "model.allow")


def test_the_allowlist_covers_models_that_the_provider_would_call(rig):
    rig.set("profile", "open")
    rig.set("model.allow", HAIKU)
    advisor = {"type": "advisor_20260301", "name": "advisor"}
    for fields in ({"fallbacks": [{"model": "claude-opus-5"}]}, {"tools": [advisor | {"model": "claude-opus-5"}]}):
        assert "anthropic/claude-opus-5 is not an allowed model" in message(rig.post(ask(**fields)))
    assert rig.post(ask(tools=[advisor | {"model": HAIKU}])).status == 200


def test_provider_tools_follow_the_profile(rig):
    def statuses():
        return [rig.post(body).status for body in (ask(), ask(tools=[SEARCH]), ask(mcp_servers=[{"url": "x"}]))]

    assert statuses() == [200, 403, 403]
    assert "needs `search` in model.provider_tools" in message(rig.post(ask(tools=[SEARCH])))
    rig.set("profile", "open")
    assert statuses() == [200, 200, 200]
    assert rig.record.of(ModelOpened)[-1].provider_tools == ["mcp"]
    rig.set("profile", "guarded", member="ann@a.test")
    assert statuses() == [200, 403, 403]
    rig.set("model.provider_tools", "search")
    assert statuses() == [200, 200, 403]
    rig.set("model.budget_usd", 1000)
    rig.set("profile", "strict")
    assert statuses() == [200, 403, 403]


def test_what_is_forwarded_means_what_was_checked(rig):
    rig.set("model.allow", HAIKU)
    plain = json.dumps(ask())[1:]
    hidden = ['{"model": "claude-opus-5", ', f'{{"tools": [{json.dumps(SEARCH)}], "tools": [], ']
    assert [rig.post(start + plain).status for start in hidden] == [200, 200]
    assert not any("opus" in seen["body"] or "web_search" in seen["body"] for seen in rig.forwarded)
    assert rig.post(json.dumps(ask())[:-1] + ', "mod\\u0065l": "claude-opus-5"}').status == 403
    assert rig.post(ask(MODEL="claude-opus-5")).status == 400
    assert rig.post(json.dumps(ask()).encode("utf-16")).status == 400
    compressed = {"x-api-key": rig.key(), "content-encoding": "gzip"}
    assert rig.post(gzip.compress(json.dumps(ask()).encode()), headers=compressed).status == 415
    assert len(rig.forwarded) == 2


def test_tightening_cuts_only_the_streams_that_it_forbids(rig):
    (cut, cut_provider), (kept, kept_provider) = rig.stream(), rig.stream(ws="bobs")
    rig.set("model.allow", "openai", member="ann@a.test")
    assert_cut(cut, cut_provider, "is not an allowed model")
    kept_provider.sendall(chunk(begun()) + ended())
    assert b"message_stop" in kept.read()
    assert [call.outcome for call in rig.closed(2)] == ["deny", "ok"]


def test_with_no_current_policy_all_is_cut_and_refused(rig):
    reply, provider = rig.stream()
    rig.advance(61, confirmed=False)
    assert_cut(reply, provider, "no current policy")
    assert rig.post().status == 503
    rig.publish()
    assert rig.post().status == 200


def test_nothing_leaves_before_it_is_recorded(rig):
    rig.record.stalled = []
    client = rig.send()
    [then] = eventually(lambda: rig.record.stalled)
    assert rig.dials == 0
    rig.call(lambda: then("the audit daemon is not answering"))
    reply = client.getresponse()
    assert (reply.status, b"cannot be recorded" in reply.read(), rig.dials) == (503, True, 0)
    rig.record.stalled = None
    assert rig.post().status == 200
