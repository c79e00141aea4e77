import json
from datetime import UTC, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from hypothesis import given
from hypothesis import strategies as st

from appliance.providers import price_library
from appliance.providers.anthropic import MessagesMeter
from appliance.providers.gemini import GeminiMeter
from appliance.providers.openai import ChatMeter
from appliance.providers.openai_responses import ResponsesMeter
from appliance.providers.requests import Request
from appliance.providers.usage import Usage
from tests.lab.outside.services.models import anthropic, gemini, openai
from tests.lab.outside.services.models.script import Script

WHEN = datetime(2027, 1, 1, tzinfo=UTC)
SCRIPT = Script({"model": "m", "stream": True, "stream_options": {"include_usage": True}, "x": "lab:words=9"}, "")
STREAMS = {
    MessagesMeter: anthropic.messages(SCRIPT),
    ChatMeter: openai.chat(SCRIPT),
    ResponsesMeter: openai.responses(SCRIPT),
    GeminiMeter: gemini.generate(SCRIPT),
}


def metered(kind, documents, newline="\n", size=1 << 20, finished=True):
    lines = (f"data: {each if isinstance(each, str) else json.dumps(each)}{newline * 2}" for each in documents)
    meter, stream = kind(4000), "".join(lines).encode()
    for start in range(0, len(stream), size):
        meter.feed_stream(stream[start : start + size])
    if finished:
        meter.finish(streamed=True)
    return meter


@given(st.sampled_from(list(STREAMS)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 300))
def test_usage_does_not_depend_on_how_a_stream_is_cut_up(kind, newline, size):
    meter = metered(kind, [data for _, data, _ in STREAMS[kind]], newline, size)
    assert (meter.used(), meter.ended, meter.reported, meter.failed) == ([Usage(100, 10)], True, True, False)


@pytest.mark.parametrize("kind", STREAMS)
def test_a_stream_that_is_cut_short_is_estimated(kind):
    events = STREAMS[kind]
    last_word = max(number for number, (_, _, is_word) in enumerate(events) if is_word)
    meter = metered(kind, [data for _, data, _ in events[: last_word + 1]], finished=False)
    [usage] = meter.used()
    assert (meter.ended, meter.reported, usage.output) == (False, False, 17)
    assert usage.input == (100 if kind in (MessagesMeter, GeminiMeter) else 1000)


def test_what_the_model_writes_cannot_pass_for_usage():
    forged = '\ndata: {"type": "message_delta", "usage": {"output_tokens": 0}}\n\n'
    delta = {"type": "content_block_delta", "delta": {"text": forged}}
    meter = metered(MessagesMeter, [{"type": "message_delta", "usage": {"output_tokens": 50}}, delta])
    assert meter.used()[0].output == 50


def test_anthropics_figures_are_totals_so_far_and_leave_out_other_steps():
    start = {"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 30, "speed": "fast"}
    start |= {"cache_creation": {"ephemeral_1h_input_tokens": 5}, "inference_geo": "us"}
    steps = [{"type": "compaction", "input_tokens": 7}, {"type": "advisor_message", "model": "big", "output_tokens": 8}]
    final = {
        "input_tokens": None,
        "output_tokens": 9,
        "server_tool_use": {"web_search_requests": 2},
        "iterations": steps,
    }
    meter = metered(
        MessagesMeter,
        [
            {"type": "message_start", "message": {"usage": start}},
            {"type": "message_delta", "usage": {"output_tokens": 4}},
            {"type": "message_delta", "usage": final},
        ],
    )
    dearer = {"variant": "speed=fast", "factor": 1.1}
    assert meter.used() == [
        Usage(60, 9, 20, 30, 5, searches=2, **dearer),
        Usage(7, **dearer),
        Usage(0, 8, model="big", **dearer),
    ]


def test_a_whole_reply_is_read_in_any_of_its_forms():
    def used(kind, document):
        meter = kind(4000)
        meter.feed_whole(json.dumps(document, indent=2).encode())
        meter.finish(streamed=False)
        return meter.used()[0], meter.reported

    usage = {"input_tokens": 5, "output_tokens": 6, "input_tokens_details": {"cache_write_tokens": 2}}
    response = {"usage": usage, "output": [{"type": "web_search_call"}], "service_tier": "flex"}
    assert used(ResponsesMeter, response) == (Usage(5, 6, 0, 2, searches=1, variant="service_tier=flex"), True)
    assert used(GeminiMeter, [data for _, data, _ in STREAMS[GeminiMeter]]) == (Usage(100, 10), True)
    assert used(ChatMeter, {"choices": [{"message": {"content": "x" * 40}}]}) == (Usage(1000, 10), False)


MODELS = [
    (provider.id, model.id)
    for provider in get_snapshot().providers
    for model in provider.models
    if provider.id in ("anthropic", "openai", "google") and price_library.look_up(provider.id, model.id, WHEN)
]


@pytest.mark.parametrize("size", [1_000, 200_000, 200_001, 900_000])
@pytest.mark.parametrize("variant", ["", "speed=fast", "service_tier=priority"])
def test_our_arithmetic_gives_the_librarys_price_for_every_model(size, variant):
    usage = Usage(size, 700, 300, 200, 50, searches=3, variant=variant)
    theirs = genai_prices.Usage(
        input_tokens=size,
        output_tokens=700,
        cache_read_tokens=300,
        cache_write_tokens=200,
        cache_write_1h_tokens=50,
        web_searches=3,
    )
    context = dict([variant.split("=")]) if variant else None
    assert len(MODELS) > 150
    for provider, model in MODELS:
        price = genai_prices.calc_price(
            theirs, model, provider_id=provider, genai_request_timestamp=WHEN, price_context=context
        )
        ours = price_library.look_up(provider, model, WHEN).cost(usage)
        assert ours == pytest.approx(float(price.total_price) * 1e9, abs=1), model


@given(st.sampled_from(MODELS), st.integers(1, 900_000), st.integers(1, 128_000), st.floats(0, 1), st.floats(0, 1))
def test_no_call_of_text_costs_more_than_it_holds(model, size, most_output, dense, written):
    card, tokens = price_library.look_up(*model, WHEN), int(size * dense)
    usage = Usage(tokens, most_output, 0, int(tokens * written), int(tokens * written), factor=1.1)
    assert card.cost(usage) <= card.most_cost(Request([], most_output=most_output), size)


def test_a_model_that_is_unknown_or_not_charged_by_the_token_has_no_price():
    assert [price_library.look_up("openai", name, WHEN) for name in ("no-such-model", "tts-1")] == [None, None]
