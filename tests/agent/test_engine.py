"""The loop and the providers, in this process."""

import asyncio
import json
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.agent import model
from appliance.agent.config import Config, Endpoint
from appliance.agent.conversation import Message, Text, ToolResult, ToolUse
from appliance.agent.local import Computer, open_runtime
from appliance.agent.providers import endpoints
from appliance.agent.providers.base import ProviderError
from appliance.agent.records import Thread, now
from appliance.agent.secrets import Secrets
from appliance.agent.store.store import Store
from appliance.errors import Invalid
from tests.agent.scripted import KEY, Step, call


@pytest.fixture(params=["anthropic", "openai"])
def converse(request, user, monkeypatch):
    """Runs a turn for each prompt, on one thread, and gives the thread's detail."""
    if request.param == "openai":
        user.use_openai()
    monkeypatch.setattr("os.environ", user.env)
    monkeypatch.setattr(model, "FIRST_WAIT", 0.001)

    async def run(prompts, settings):
        async with open_runtime(Computer(user.home, user.workspace), "exec") as runtime:
            thread = runtime.create_thread({"auto_approve": True} | settings)
            for prompt in prompts:
                turn = runtime.compact(thread.id) if prompt is None else runtime.start_turn(thread.id, prompt)
                async for _ in runtime.follow(turn):
                    pass
            return runtime.detail(thread.id)

    return lambda *prompts, **settings: asyncio.run(run(prompts, settings))


def said(detail):
    return [item.detail for item in detail["items"] if item.kind == "agent_message" and item.status == "completed"]


def test_a_passing_failure_is_tried_again_and_a_lasting_one_is_not(converse, provider):
    provider.says(Step("busy", status=529), Step("slow down", status=429), Step("Half a", cut=True), "Whole.")
    provider.says(Step("over budget", status=429, headers={"x-should-retry": "false"}))
    provider.says(Step("tomorrow", status=429, headers={"retry-after": "3600"}), Step("no such model", status=404))
    provider.says(*[Step("down", status=503)] * model.ATTEMPTS)

    detail = converse("one", "two", "three", "four", "five")

    assert said(detail) == ["Whole."]
    assert [turn.error_category for turn in detail["turns"]] == [None, "rate_limit", "rate_limit", "request", "server"]
    assert "no such model" in detail["turns"][3].error
    assert len(provider.requests) == 7 + model.ATTEMPTS


def test_an_answer_that_is_cut_or_refused_is_no_success(converse, provider):
    provider.says(Step("Half a", cut=True), Step("Too long", stop="length"), Step("No", stop="refusal"))
    turns = converse("one", "two", "three", allowed_tools=[])["turns"]
    assert [turn.error_category for turn in turns] == ["network", "length", "refusal"]


def test_a_call_that_cannot_be_read_is_refused_and_the_model_is_told(converse, provider, user):
    provider.says(Step(calls=[("write", '{"path": "a", "content": "cut'), ("nothing", {}), ("write", "[1]")]))
    provider.says(call("write", path="b", content="whole"))
    assert converse("go")["turns"][0].status == "completed"
    assert "JSON" in provider.results()[0]
    assert [file.name for file in user.workspace.iterdir()] == ["b"]


@pytest.mark.parametrize(
    "full", [[Step("Noted.", input_tokens=250_000)], ["Noted.", Step("prompt is too long: 9 > 8", status=400)]]
)
def test_a_full_context_is_summarised_and_the_request_is_kept(converse, provider, full):
    provider.says(*full, "THE-SUMMARY", "Answered.")
    detail = converse("OLD-REQUEST", "NEW-REQUEST")
    summarising, answering = map(json.dumps, provider.requests[-2:])
    assert "OLD-REQUEST" in summarising
    assert "OLD-REQUEST" not in answering
    assert "THE-SUMMARY" in answering
    assert "NEW-REQUEST" in answering
    assert said(detail) == ["Noted.", "Answered."]


def test_a_history_is_summarised_for_a_server_with_less_room_than_was_thought(converse, provider):
    provider.says(*["word " * 8000] * 3)

    def small(body):
        return Step("over the context length", status=400) if len(json.dumps(body)) > 16_000 else "Short."

    provider.otherwise = small
    assert [turn.status for turn in converse("one", "two", "three", "four")["turns"]] == ["completed"] * 4


def test_a_request_that_nearly_fills_the_context_is_not_summarised_at_every_step(converse, provider, user):
    user.configure("[providers.anthropic]\ncontext_tokens = 10_000\n[providers.openai]\ncontext_tokens = 10_000")
    provider.says(*(Step(calls=[("search", {"pattern": "x"})], input_tokens=each) for each in (8500, 8700, 9800)))
    kinds = [item.kind for item in converse("go")["items"]]
    assert kinds[1:-1] == ["tool_call"] * 3 + ["context_compaction"]


def test_the_calls_of_a_reply_that_the_provider_stopped_are_not_run(converse, provider, user):
    provider.says(Step(calls=[("write", {"path": "a", "content": ""})], stop="refusal"))
    assert [turn.error_category for turn in converse("one", "two")["turns"]] == ["refusal", None]
    assert not list(user.workspace.iterdir())


def test_an_empty_summary_loses_nothing(converse, provider):
    provider.says("Noted.", " ")
    assert [turn.status for turn in converse("OLD", None, "NEW")["turns"]] == ["completed", "failed", "completed"]
    assert "OLD" in json.dumps(provider.requests[-1])


def test_each_request_starts_as_the_last_did_so_that_it_can_be_cached(converse, provider):
    provider.says(call("search", pattern="x"))
    converse("one", "two")

    def unmarked(value):
        return json.loads(json.dumps(value).replace(', "cache_control": {"type": "ephemeral"}', ""))

    for earlier, later in zip(provider.requests, provider.requests[1:], strict=False):
        assert unmarked(later["messages"][: len(earlier["messages"])]) == unmarked(earlier["messages"])
        assert (later["tools"], later.get("system")) == (earlier["tools"], earlier.get("system"))
    marks = json.dumps(provider.requests[-1]).count("cache_control")
    assert marks == (3 if "system" in provider.requests[-1] else 0)


def test_a_local_server_needs_no_key_and_gets_no_other_providers(converse, provider, user):
    user.configure(f"[providers.vllm]\nbase_url = '{provider.url}'")
    assert converse("go", model_provider="vllm")["turns"][0].effective_model == "only-model"
    assert KEY not in str(provider.headers[0])
    provider.models = ["small", "large"]
    assert "small, large" in converse("go", model_provider="vllm")["turns"][0].error


def test_a_turn_that_is_interrupted_before_it_starts_still_ends(user, provider, monkeypatch):
    monkeypatch.setattr("os.environ", user.env)
    provider.otherwise = Step("wait", hold=threading.Event())

    async def run():
        async with open_runtime(Computer(user.home, user.workspace), "exec") as runtime:
            turn = runtime.start_turn(runtime.create_thread({}).id, "go")
            runtime.interrupt(turn.thread_id, turn.id)
            return [event async for event in runtime.follow(turn)][-1], runtime.running

    last, running = asyncio.run(run())
    assert (last["payload"]["turn"]["status"], running) == ("interrupted", {})


def test_a_key_does_not_cross_the_internet_in_the_clear(tmp_path, monkeypatch):
    monkeypatch.setattr("os.environ", {"OWN_KEY": KEY})

    def choose(url):
        return endpoints.choose(Config(providers={"own": Endpoint(base_url=url, api_key_env="OWN_KEY")}), tmp_path)

    for url in ("https://models.example.com/v1", "http://127.0.0.1:8000", "http://10.0.0.5/v1/"):
        endpoints.require_usable(choose(url))
        assert choose(url).url.endswith("/v1")
    with pytest.raises(ProviderError, match="in the clear"):
        endpoints.require_usable(choose("http://models.example.com/v1"))
    for url in ("models.example.com", "https://me:secret@models.example.com", "https://[", "https://h:x/"):
        with pytest.raises(Invalid, match="needs a base URL"):
            choose(url)


@given(st.lists(st.sampled_from([KEY, KEY[:7], KEY[7:], "s", "sk-", " é"])), st.data())
def test_a_stream_is_masked_as_the_whole_would_be(parts, data):
    secrets, text, shown, held = Secrets([KEY]), "".join(parts), "", ""
    cuts = sorted(data.draw(st.lists(st.integers(0, len(text)))))
    for start, end in zip([0, *cuts], [*cuts, len(text)], strict=True):
        ready, held = secrets.split(held + text[start:end])
        shown += ready
    assert shown + held == secrets.masked(text)


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 3))))
def test_a_history_cut_anywhere_is_one_that_providers_take(turns):
    store = Store(None)
    store.threads.put(Thread(id="t", created_at=now(), updated_at=now(), workspace=""))
    for number, (made, answered) in enumerate(turns):
        context, ids = store.history.context("t"), [f"{number}-{each}" for each in range(made)]
        context.say("go")
        context.add(Message("assistant", [ToolUse(each, "read", {}) for each in ids]))
        for each in ids[:answered]:
            context.add(Message("user", [ToolResult(each, "ok")]))
    context = store.history.context("t")
    context.add(Message("user", [Text("last")]))
    assert [message.role for message in context.messages] == [
        "user",
        *["assistant", "user"] * (len(context.messages) // 2),
    ]
    for calls, results in zip(context.messages[1::2], context.messages[2::2], strict=True):
        ids = [use.id for use in calls.tool_uses]
        assert [block.tool_use_id for block in results.content[: len(ids)]] == ids
    store.db.close()


def test_a_key_that_the_model_saw_masked_is_not_overwritten_with_its_mask(converse, provider, user):
    (user.workspace / ".env").write_text(f"KEY={KEY}\nPORT=1\n")
    provider.says(call("write", path=".env", content="KEY=[redacted]\nPORT=2\n"))
    provider.says(call("edit", path=".env", old_string="PORT=1", new_string="PORT=3"))
    provider.says(call("write", path="notes", content="[redacted]\n"))
    converse("go")
    assert (user.workspace / ".env").read_text() == f"KEY={KEY}\nPORT=3\n"
    assert "stands for a key" in provider.results()[0]
    assert (user.workspace / "notes").exists()
