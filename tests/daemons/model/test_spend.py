"""Metering, prices, budgets, rates, and what a restart keeps."""

import json
import select
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import Price
from appliance.policy.models import Quota
from appliance.policy.spend import NANOS, parse_question, recorded_rows
from appliance.providers.refusal import Refused
from appliance.wire.model import ListModelsUsed, ReportUsage
from daemons.model import ledger
from daemons.model.budgets import WAIT_SECONDS, Budgets, Hold
from tests.daemons.model.harness import HAIKU, ask, begun, chunk, ended, event
from tests.daemons.model.test_access import assert_cut, message
from tests.e2e.driving import eventually

USES = "lab:input=1000 lab:cached=400 lab:output=50 lab:reasoning=20"
A_CENT = ask("lab:input=0 lab:output=2000", max_tokens=2000)


def report(rig, by="model"):
    return rig.call(lambda: rig.desk.report_usage(ReportUsage(rig.org.id, parse_question(by, *[None] * 4)))).rows


def used(rig, since, ws="one"):
    return rig.call(lambda: rig.desk.models_used(ListModelsUsed(rig.org.id, rig.ws[ws].id, since))).models


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("path", "body", "micro_dollars"),
    [
        ("/anthropic/v1/messages", ask(USES), 600 * 1 + 400 * 0.1 + 50 * 5),
        ("/openai/v1/chat/completions", ask(USES, "gpt-5"), 600 * 1.25 + 400 * 0.125 + 50 * 10),
        ("/openai/v1/responses", {"model": "gpt-5", "input": USES}, 600 * 1.25 + 400 * 0.125 + 50 * 10),
        ("/gemini/v1beta/models/gemini-2.5-flash:", {"contents": {"parts": {"text": USES}}}, 180 + 12 + 125),
    ],
)
def test_every_format_is_metered_and_priced(rig, path, body, micro_dollars, stream):
    if path.endswith(":"):
        reply = rig.post(body, path + ("streamGenerateContent?alt=sse" if stream else "generateContent"))
    else:
        reply = rig.post(body | {"stream": stream}, path)
    [call] = rig.closed()
    assert (reply.status, call.outcome, call.estimated, call.actor, call.workspace) == (
        *(200, "ok", False, "ann@a.test", "one"),
    )
    assert (call.input_tokens, call.cache_read_tokens, call.output_tokens, call.reasoning_tokens) == (1000, 400, 50, 20)
    assert call.cost_usd == pytest.approx(micro_dollars / 1e6)
    assert "lab:" not in repr(rig.record.events) and "pong" not in repr(rig.record.events)


def test_the_library_is_asked_in_a_process_that_may_die(rig):
    rig.proxy.prices.library = rig.real_library
    assert rig.post(A_CENT).status == 200
    process = rig.real_library._running[0]
    process.kill()
    process.wait()
    assert rig.post(A_CENT | {"model": "claude-sonnet-4-5"}).status == 200
    assert [call.cost_usd for call in rig.closed(2)] == [0.01, 0.03]


def test_an_unpriced_model_is_refused_only_under_a_budget_and_the_inventory_mends_it(make_rig):
    dearer, free = (Price(per_million_tokens={"input": each, "output": each}) for each in (50, 0))
    rig = make_rig(prices={"keyless/*": free, "keyless/big": dearer, f"*/{HAIKU}": dearer})
    assert rig.post(ask(model="qwen"), "/local/v1/messages").status == 200
    rig.set("model.budget_usd", 5)
    assert "models.prices in the inventory, as `local/qwen:" in message(
        rig.post(ask(model="qwen"), "/local/v1/messages")
    )
    for body, provider in ((ask(model="qwen"), "keyless"), (ask(model="Big"), "keyless"), (A_CENT, "anthropic")):
        assert rig.post(body, f"/{provider}/v1/messages").status == 200
    assert [call.cost_usd for call in rig.closed(4)] == [None, 0, 0.0055, 0.1]
    assert sum(row["unpriced_calls"] for row in report(rig)) == 1


@pytest.mark.parametrize(
    ("scope", "whose", "others"),
    [
        ({}, "the organisation acme", [402, 402]),
        ({"member": "ann@a.test"}, "the member ann@a.test", [402, 200]),
        ({"ws": "one"}, "the workspace one", [200, 200]),
    ],
)
def test_over_budget_is_a_402_that_says_whose_and_until_when(rig, scope, whose, others):
    rig.set("model.budget_usd", "0.02", **scope)
    assert [rig.post(A_CENT).status for _ in range(2)] == [200, 200]
    reply = rig.post(A_CENT)
    assert (reply.status, json.loads(reply.text)["error"]["type"]) == (402, "billing_error")
    assert f"budget of {whose} is used up: $0.02 of $0.02. It resets on 20" in message(reply)
    assert [rig.post(ws=name).status for name in ("two", "bobs")] == others
    assert rig.post(path="/anthropic/v1/messages/count_tokens").status == 200
    rig.set("model.budget_usd", 1, **scope)
    assert rig.post().status == 200


@pytest.mark.parametrize("max_tokens", [2000, 128_000])
def test_fifty_calls_at_once_end_at_most_one_call_past_the_limit(rig, max_tokens):
    rig.set("model.budget_usd", "0.095")
    body = ask("lab:input=0 lab:output=2000 lab:pause=0.02", max_tokens=max_tokens, stream=True)
    with ThreadPoolExecutor(50) as pool:
        statuses = list(pool.map(lambda number: rig.post(body, ws=("one", "bobs")[number % 2]).status, range(50)))
    assert (statuses.count(200), statuses.count(402), len(rig.forwarded)) == (10, 40, 10)
    assert report(rig)[0]["cost_usd"] == 0.1


def test_a_large_max_tokens_holds_up_only_what_could_pass_the_limit(rig):
    rig.set("model.budget_usd", "0.10")
    large = ask(max_tokens=128_000, stream=True)
    _, provider = rig.stream(large)
    assert rig.post().status == 200
    waiting, given_up = rig.send(large), rig.send(large)
    assert select.select([waiting.sock], [], [], 0.2)[0] == []
    given_up.close()
    eventually(lambda: rig.proxy.connections == 3)
    provider.sendall(chunk(begun()) + ended())
    assert (waiting.getresponse().status, len(rig.forwarded)) == (200, 2)


def test_a_budget_that_is_lowered_below_spend_cuts_calls(rig):
    rig.post(A_CENT)
    reply, provider = rig.stream()
    rig.set("model.budget_usd", "0.005")
    assert_cut(reply, provider, "is used up")


def test_some_profiles_need_a_budget(rig):
    rig.set("profile", "metered")
    assert "appliance policy set model.budget_usd" in message(rig.post())
    rig.set("model.budget_usd", 5, member="ann@a.test")
    assert [rig.post().status, rig.post(ws="bobs").status] == [200, 402]


@given(st.lists(st.tuples(st.integers(1, 150), st.floats(0, 1), st.integers(0, 5)), max_size=60))
def test_no_order_of_calls_ends_more_than_one_call_past_the_limit(calls):
    budgets, quotas, running, costs = Budgets({}), [Quota("org", "", "", 100, None, None)], [], [0]

    def end(hold, cost):
        budgets.settle(hold, cost)
        costs.append(cost)

    for most, share, ends in calls:
        hold = Hold(("org",), quotas, most * NANOS)
        if budgets.place(hold):
            running.append((hold, int(hold.nanos * share)))
        else:
            assert running or sum(costs) >= 100 * NANOS
        if ends < len(running):
            end(*running.pop(ends))
    for each in running:
        end(*each)
    assert sum(costs) - max(costs) < 100 * NANOS


def test_a_budget_resets_with_the_month_and_waiting_has_an_end():
    now = [datetime(2026, 12, 31, 23, tzinfo=UTC).timestamp()]
    budgets, quotas = Budgets({("2026-12", "org"): NANOS}, lambda: now[0]), [Quota("org", "", "", 1, None, None)]
    first, second = (Hold(("org",), quotas, 2 * NANOS) for _ in range(2))
    with pytest.raises(Refused, match="resets on 2027-01-01 at 00:00 UTC"):
        budgets.require_some_left(first)
    now[0] += 3600
    assert (budgets.place(first), budgets.place(second)) == (True, False)
    statuses = []
    budgets.wait(second).addErrback(lambda failure: statuses.append(failure.value.status))
    now[0] += WAIT_SECONDS + 1
    budgets.tick()
    assert statuses == [429]


def test_calls_a_minute_are_limited(rig):
    rig.set("model.calls_per_minute", 2, member="ann@a.test")
    assert [rig.post(ws=name).status for name in ("one", "two", "bobs")] == [200] * 3
    reply = rig.post()
    assert (reply.status, reply.getheader("retry-after")) == (429, "30")
    assert message(reply) == "the member ann@a.test is over its limit of 2 model calls a minute"
    rig.advance(30)
    assert [rig.post().status, rig.post().status] == [200, 429]


def test_tokens_a_minute_are_limited_by_what_was_used(rig):
    rig.set("model.tokens_per_minute", 1000)
    assert [rig.post(A_CENT).status, rig.post(ws="bobs").status] == [200, 429]
    rig.advance(61)
    assert rig.post().status == 200


@pytest.mark.parametrize("checkpoints", [0, 1])
def test_a_crash_forgets_no_call_and_counts_none_twice(rig, checkpoints):
    rig.set("model.budget_usd", "0.025")
    rig.post(A_CENT)
    rig.closed()
    reply, provider = rig.stream()
    provider.sendall(chunk(begun(20_000)))
    reply.read(1)
    for _ in range(checkpoints):
        rig.call(rig.proxy.ledger.checkpoint)
    for _ in range(2):
        rig.crash()
        with max(rig.folder.glob("*.journal")).open("ab") as journal:
            journal.write(b'{"type":"model.cl')
        rig.start()
        rows = report(rig)
        assert [(row["calls"], row["estimated_calls"]) for row in rows] == [(1, 0), (1, 1)]
        eventually(lambda: any(call.reason == ledger.INTERRUPTED for call in rig.closed()))
        rig.call(rig.proxy.ledger.checkpoint)
    assert rows[1]["input_tokens"] == (20_000 if checkpoints else 29)
    lines = map(msgspec.json.encode, rig.record.events)
    assert parse_question("model", *[None] * 4).answer(recorded_rows(lines)) == rows
    assert rig.post(A_CENT).status == (402 if checkpoints else 200)


def test_a_closing_event_waits_out_both_a_dead_record_and_a_crash(rig):
    reply, provider = rig.stream()
    rig.record.stalled = []
    provider.sendall(chunk(begun()) + ended())
    reply.read()
    rig.call(rig.proxy.ledger.checkpoint)
    rig.crash()
    rig.record.stalled = None
    rig.start()
    assert [(call.outcome, call.cost_usd) for call in rig.closed()] == [("ok", 0.00105)]


def test_a_call_that_cannot_be_counted_is_not_sent(rig, monkeypatch):
    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(ledger, "_append", full)
        assert "No space left" in message(rig.post())
    assert (rig.forwarded, rig.post().status, report(rig)[0]["calls"]) == ([], 200, 1)


def test_usage_is_reported_by_member_workspace_model_and_day(rig):
    for name in ("one", "two", "two", "bobs"):
        rig.post(A_CENT, ws=name)
        rig.call(rig.proxy.ledger.checkpoint)
    assert [(row["member"], row["cost_usd"]) for row in report(rig, "member")] == [
        ("ann@a.test", 0.03),
        ("bob@a.test", 0.01),
    ]
    assert [row["calls"] for row in report(rig, "workspace")] == [1, 1, 2]
    [row] = report(rig, "day,model")
    assert (row["day"], row["model"]) == (rig.closed()[0].day, f"anthropic/{HAIKU}")


def test_the_models_used_include_calls_under_way_and_survive_a_crash(rig):
    start, raw = time.time(), f"raw/{HAIKU}"
    rig.post(ask(model="gpt-5"), "/openai/v1/chat/completions")
    rig.post(path="/anthropic/v1/messages/count_tokens")
    rig.post(ws="two")
    reply, provider = rig.stream()
    middle = time.time()
    for _ in range(2):
        assert (used(rig, start), used(rig, middle), used(rig, start, "bobs")) == (["openai/gpt-5", raw], [raw], [])
        rig.crash()
        rig.start()
    assert used(rig, time.time()) == []
    reply, provider = rig.stream()
    during = time.time()
    provider.sendall(chunk(event("ping")) + ended())
    reply.read()
    assert (used(rig, during), used(rig, time.time())) == ([raw], [])
