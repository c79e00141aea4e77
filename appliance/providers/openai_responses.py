"""OpenAI's Responses API."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import msgspec

from appliance.providers.formats import Asked, Format, most_of
from appliance.providers.meters import Meter
from appliance.providers.openai import API, usage_of
from appliance.providers.reach import Findings, note_stored_items
from appliance.providers.refusal import malformed
from appliance.providers.shapes import Shapes, Skimmer, listed, text_or
from appliance.providers.usage import Usage, estimate, variant

_FAILURES = ("response.failed", "error")
_ENDINGS = ("response.completed", "response.incomplete", *_FAILURES)


class _Item(msgspec.Struct, gc=False):
    type: str = ""


class _Response(msgspec.Struct, gc=False):
    usage: dict[str, Any] | None = None
    output: list[_Item] | None = None
    service_tier: Any = None


class _Event(_Response):
    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None


class ResponsesMeter(Meter):
    decoder = msgspec.json.Decoder(_Event)
    _response = _Response()
    _searches = 0

    def take(self, event: _Event) -> None:
        if type(event.delta) is str:
            self.written += estimate(len(event.delta))
        elif event.item:
            self._searches += event.type == "response.output_item.added" and event.item.type == "web_search_call"
        elif event.response or not event.type:
            self._response = event.response or event
            self.reported = bool(self._response.usage) and event.type in (*_ENDINGS, "")
        if event.type in _ENDINGS:
            self.ended, self.failed = True, event.type in _FAILURES

    def figures(self) -> list[Usage]:
        response = self._response
        usage = usage_of(response.usage or {}, "input", "output", response.service_tier)
        usage.searches = max(self._searches, sum(item.type == "web_search_call" for item in response.output or ()))
        return [usage]


def _read(request: dict[str, Any], findings: Findings) -> Asked:
    if request.get("background") not in (None, False):
        raise malformed("a background response cannot be metered; leave out `background`, and stream the reply")
    note_stored_items(findings, request)
    return Asked(most_of(request.get("max_output_tokens")), 1, variant("service_tier", request.get("service_tier")))


def _keep_nothing(request: dict[str, Any], findings: Findings) -> dict[str, Any]:
    """The provider's default is to store a response, where any holder of the key can read it."""
    return {"store": False} if request.get("store") is None and "state" not in findings.reach else {}


def _stream_error(message: str) -> bytes:
    """Codex reads `response.failed`, and the SDKs raise on an `error` field."""
    error = {"code": "server_error", "message": message}
    event = {"type": "response.failed", "response": {"status": "failed", "error": error}, "error": error}
    return b"event: response.failed\ndata: %s\n\n" % msgspec.json.encode(event)


_shapes = Shapes()
_shapes.opaque |= {"input_schema"}
_part = _shapes.of("text annotations logprobs", type=Literal["input_text", "output_text"])
_TOOL = "name description parameters strict format defer_loading output_schema"
_leaf_tool = _shapes.of(_TOOL, needs={"type": Literal["function", "custom"]})
_tool = _shapes.of(_TOOL, needs={"type": Literal["function", "custom", "namespace"]}, tools=listed(_leaf_tool))
_item = (
    _shapes.of("id role status phase", "message", {"content": text_or(_part)})
    | _shapes.of("id status name namespace call_id arguments", "function_call")
    | _shapes.of("id status name namespace call_id", "custom_tool_call", input=str)
    | _shapes.of("id status name call_id", "function_call_output", output=text_or(_part))
    | _shapes.of("id status name call_id", "custom_tool_call_output", output=text_or(_part))
    | _shapes.of("id role", "additional_tools", tools=listed(_tool))
    | _shapes.of(
        "id status summary",
        "reasoning",
        {"encrypted_content": Annotated[str, msgspec.Meta(min_length=1)]},
        content=listed(_part) | None,
    )
)
_SIGNIFICANT = "model stream store background max_output_tokens service_tier"

RESPONSES = Format(
    name="responses",
    api=API,
    shapes=_shapes,
    skimmer=Skimmer(
        _shapes,
        f"{_SIGNIFICANT} tool_choice",
        "parallel_tool_calls reasoning include prompt_cache_key text client_metadata metadata temperature top_p "
        "truncation user",
        input=text_or(_item),
        instructions=str | None,
        tools=listed(_tool),
    ),
    meter=ResponsesMeter,
    read=_read,
    significant=f"{_SIGNIFICANT} input",
    changes=_keep_nothing,
    stream_error=_stream_error,
)
STORED_RESPONSES = replace(RESPONSES, name="stored_responses", changes=lambda *_: {})
"""Where policy allows stored state, the provider's default stands, so that a next turn can name this one."""
COMPACT = replace(RESPONSES, name="compact", changes=lambda *_: {})
INPUT_TOKENS = replace(COMPACT, name="input_tokens")
