"""Anthropic's Messages API."""

import re
from dataclasses import replace
from typing import Any, Literal

import msgspec

from appliance.providers.formats import Api, Asked, Format, most_of
from appliance.providers.meters import Meter
from appliance.providers.reach import Findings
from appliance.providers.shapes import Shapes, Skimmer, listed, text_or
from appliance.providers.usage import Usage, count, dig, estimate, variant

US_ONLY_FACTOR = 1.1
_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def _error(status: int, message: str) -> dict[str, Any]:
    kind = _ERROR_TYPES.get(status, "api_error" if status >= 500 else "invalid_request_error")
    return {"type": "error", "error": {"type": kind, "message": message}, "request_id": None}


API = Api(
    key_header=b"x-api-key: %s\r\n",
    headers=re.compile(rb"anthropic-(version|beta)|x-app|x-claude-code-.*|x-stainless-.*"),
    error=_error,
    own_headers=b"anthropic-version: 2023-06-01\r\n",
)


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    partial_json: str | None = None


class _Start(msgspec.Struct, gc=False):
    usage: dict[str, Any] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = "message"
    delta: _Delta | None = None
    message: _Start | None = None
    usage: dict[str, Any] | None = None


def _usage(figures: dict[str, Any]) -> Usage:
    read, written = count(figures.get("cache_read_input_tokens")), count(figures.get("cache_creation_input_tokens"))
    return Usage(
        input=count(figures.get("input_tokens")) + read + written,
        output=count(figures.get("output_tokens")),
        cache_read=read,
        cache_write=written,
        long_cache_write=count(dig(figures.get("cache_creation"), "ephemeral_1h_input_tokens")),
    )


class MessagesMeter(Meter):
    decoder = msgspec.json.Decoder(_Event)
    _figures: dict[str, Any] = {}

    def take(self, event: _Event) -> None:
        if event.type == "content_block_delta":
            if delta := event.delta:
                self.written += estimate(len(delta.text or delta.thinking or delta.partial_json or ""))
        elif event.type == "message_start":
            self._figures = (event.message and event.message.usage) or {}
        elif event.type == "message_stop":
            self.ended = True
        elif event.type == "error":
            self.ended = self.failed = True
        elif event.usage:
            # Each figure is the total so far.
            self._figures = self._figures | {name: value for name, value in event.usage.items() if value is not None}
            self.reported = True

    def figures(self) -> list[Usage]:
        figures, steps = self._figures, self._figures.get("iterations")
        parts = [_usage(figures)]
        if type(steps) is list:
            # The totals leave out compaction and other models.
            steps = [step for step in steps if type(step) is dict]
            if any(step.get("type") in ("message", "fallback_message") for step in steps):
                parts.clear()
            parts += (msgspec.structs.replace(_usage(step), model=str(step.get("model") or "")) for step in steps)
        parts[0].reasoning = count(dig(figures.get("output_tokens_details"), "thinking_tokens"))
        parts[0].searches = count(dig(figures.get("server_tool_use"), "web_search_requests"))
        for part in parts:
            part.variant = variant("speed", figures.get("speed"))
            part.factor = US_ONLY_FACTOR if figures.get("inference_geo") == "us" else 1
        return parts


def _read(request: dict[str, Any], _: Findings) -> Asked:
    return Asked(most_of(request.get("max_tokens")), 1, variant("speed", request.get("speed")))


_shapes = Shapes()
_shapes.opaque |= {"output_format"}
_text = _shapes.of("text cache_control tool_name", type=Literal["text", "tool_reference"])
_block = _shapes.of(
    "text id name input tool_use_id cache_control is_error thinking signature citations caller",
    type=Literal["text", "tool_use", "tool_result", "thinking", "redacted_thinking"],
    content=text_or(_text),
    data=str,
)
_message = _shapes.of("role output_config", content=text_or(_block))
_tool = _shapes.of(
    "description input_schema input_examples cache_control defer_loading strict eager_input_streaming",
    needs={"name": msgspec.Raw},
    type=Literal["custom"],
)
_SIGNIFICANT = "model max_tokens stream speed"

MESSAGES = Format(
    name="messages",
    api=API,
    shapes=_shapes,
    skimmer=Skimmer(
        _shapes,
        _SIGNIFICANT,
        "metadata thinking context_management output_config tool_choice temperature top_p top_k stop_sequences "
        "cache_control service_tier inference_geo",
        messages=listed(_message),
        system=text_or(_text),
        tools=listed(_tool),
    ),
    meter=MessagesMeter,
    read=_read,
    significant=_SIGNIFICANT,
    stream_error=lambda message: b"event: error\ndata: %s\n\n" % API.error_body(502, message),
)
COUNT_TOKENS = replace(MESSAGES, name="count_tokens")
