"""What OpenAI's APIs share, and its Chat Completions, Completions and Embeddings."""

import re
from dataclasses import replace
from typing import Any, Literal

import msgspec

from appliance.providers.formats import Api, Asked, Format, choices_of, most_of
from appliance.providers.meters import Meter
from appliance.providers.reach import Findings
from appliance.providers.shapes import Shapes, Skimmer, listed, text_or
from appliance.providers.usage import Usage, count, dig, estimate, variant

_ERRORS = {
    401: ("authentication_error", "invalid_api_key"),
    402: ("insufficient_quota", "insufficient_quota"),
    403: ("permission_error", "permission_denied"),
    413: ("invalid_request_error", "request_too_large"),
    429: ("rate_limit_error", "rate_limit_exceeded"),
}


def _error(status: int, message: str) -> dict[str, Any]:
    kind, code = _ERRORS.get(status, ("server_error" if status >= 500 else "invalid_request_error", None))
    return {"error": {"message": message, "type": kind, "param": None, "code": code}}


API = Api(
    key_header=b"authorization: Bearer %s\r\n",
    headers=re.compile(
        # x-codex-exclude names fields to leave out of the reply, which could be the usage.
        rb"openai-beta|originator|(session|thread|x-client-request)-id|x-codex-(?!exclude).*|x-openai-.*|x-stainless-.*"
    ),
    error=_error,
)


def usage_of(figures: dict[str, Any], taken: str, given: str, tier: Any) -> Usage:
    """`taken` and `given` are what the API calls its input and its output."""
    inward, outward = figures.get(f"{taken}_tokens_details"), figures.get(f"{given}_tokens_details")
    usage = Usage(
        input=count(figures.get(f"{taken}_tokens")),
        output=count(figures.get(f"{given}_tokens")),
        cache_read=count(dig(inward, "cached_tokens")),
        cache_write=count(dig(inward, "cache_write_tokens")),
        reasoning=count(dig(outward, "reasoning_tokens")),
        input_audio=count(dig(inward, "audio_tokens")),
        output_audio=count(dig(outward, "audio_tokens")),
        variant=variant("service_tier", tier),
    )
    # Some compatible servers count reasoning in the total alone.
    usage.output = max(usage.output, count(figures.get("total_tokens")) - usage.input)
    return usage


class _Function(msgspec.Struct, gc=False):
    arguments: str | None = None


class _ToolCall(msgspec.Struct, gc=False):
    function: _Function | None = None


class _Delta(msgspec.Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    tool_calls: list[_ToolCall] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    message: _Delta | None = None
    text: str | None = None
    finish_reason: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: dict[str, Any] | None = None
    service_tier: Any = None
    error: Any = None


class ChatMeter(Meter):
    decoder = msgspec.json.Decoder(_Chunk)
    _figures: dict[str, Any] = {}
    _tier = None

    def take(self, chunk: _Chunk) -> None:
        for choice in chunk.choices or ():
            size = len(choice.text or "")
            if delta := choice.delta or choice.message:
                size += len(str(delta.content or "")) + len(str(delta.reasoning or delta.reasoning_content or ""))
                size += sum(len(call.function.arguments or "") for call in delta.tool_calls or () if call.function)
            self.written += estimate(size)
            self.ended |= bool(choice.finish_reason)
        self._tier = chunk.service_tier or self._tier
        if chunk.usage:
            self._figures, self.reported = chunk.usage, self.ended or not chunk.choices
        if chunk.error:
            self.ended = self.failed = True

    def finish(self, streamed: bool) -> None:
        super().finish(streamed)
        self.reported = bool(self._figures)

    def figures(self) -> list[Usage]:
        return [usage_of(self._figures, "prompt", "completion", self._tier)]


def is_usage_alone(event: bytes) -> bool:
    """Whether this is the chunk that `include_usage` adds. A client that did not ask for it may trip on it."""
    try:
        chunk: _Chunk = ChatMeter.decoder.decode(event.strip().removeprefix(b"data:"))
    except (ValueError, RecursionError):
        return False
    return bool(chunk.usage) and not chunk.choices


_LIMITS = "max_tokens max_completion_tokens n_predict"


def _read_chat(request: dict[str, Any], _: Findings) -> Asked:
    prompt = request.get("prompt")
    prompts = len(prompt) if type(prompt) is list and prompt and type(prompt[0]) is not int else 1
    return Asked(
        most_of(*map(request.get, _LIMITS.split())),
        choices_of(request.get("n"), request.get("best_of")) * prompts,
        variant("service_tier", request.get("service_tier")),
    )


def _ask_for_usage(request: dict[str, Any], _: Findings) -> dict[str, Any]:
    options = request.get("stream_options")
    if not request.get("stream") or options == {"include_usage": True}:
        return {}
    others = (
        {key: value for key, value in options.items() if key.isascii() and key.islower()}
        if type(options) is dict
        else {}
    )
    return {"stream_options": others | {"include_usage": True}}


_shapes = Shapes()
_shapes.opaque |= {"guided_json", "json_schema", "structured_outputs"}
_part = _shapes.of("text cache_control", type=Literal["text"])
_call = _shapes.of("id index function", type=Literal["function"])
_message = _shapes.of(
    "role name tool_call_id refusal reasoning reasoning_content",
    content=text_or(_part) | None,
    tool_calls=listed(_call) | None,
)
_tool = _shapes.of("function", needs={"type": Literal["function"]})
_SIGNIFICANT = f"model stream stream_options n best_of service_tier {_LIMITS}"

CHAT = Format(
    name="chat",
    api=API,
    shapes=_shapes,
    skimmer=Skimmer(
        _shapes,
        f"{_SIGNIFICANT} store",
        "temperature top_p stop seed user metadata tool_choice parallel_tool_calls response_format reasoning_effort "
        "verbosity prompt_cache_key frequency_penalty presence_penalty logit_bias functions",
        messages=listed(_message),
        tools=listed(_tool),
    ),
    meter=ChatMeter,
    read=_read_chat,
    significant=f"{_SIGNIFICANT} prompt",
    changes=_ask_for_usage,
)
COMPLETIONS = replace(CHAT, name="completions", skimmer=None)
EMBEDDINGS = replace(CHAT, name="embeddings", skimmer=None, read=lambda *_: Asked(0))
