"""Google's Gemini API."""

import re
from dataclasses import replace
from typing import Any

import msgspec

from appliance.providers.formats import Api, Asked, Format, choices_of, most_of
from appliance.providers.meters import Meter
from appliance.providers.reach import Findings, named
from appliance.providers.shapes import Shapes, Skimmer, listed
from appliance.providers.usage import Usage, count, dig, estimate, variant

_STATUSES = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    424: "FAILED_PRECONDITION",
    429: "RESOURCE_EXHAUSTED",
}


def _error(status: int, message: str) -> dict[str, Any]:
    name = _STATUSES.get(status, "UNAVAILABLE" if status >= 500 else "INVALID_ARGUMENT")
    return {"error": {"code": status, "message": message, "status": name}}


API = Api(
    key_header=b"x-goog-api-key: %s\r\n",
    headers=re.compile(rb"x-goog-api-client|x-server-timeout"),
    error=_error,
    rejects_key=lambda status, body: status in (401, 403) or (status == 400 and b"API_KEY_INVALID" in body),
)


class _Part(msgspec.Struct, gc=False, rename="camel"):
    text: str = ""
    function_call: msgspec.Raw = msgspec.Raw()


class _Content(msgspec.Struct, gc=False):
    parts: list[_Part] = []


class _Grounding(msgspec.Struct, gc=False, rename="camel"):
    web_search_queries: list[str] = []


class _Candidate(msgspec.Struct, gc=False, rename="camel"):
    content: _Content | None = None
    finish_reason: Any = None
    grounding_metadata: _Grounding | None = None


class _Reply(msgspec.Struct, gc=False, rename="camel"):
    candidates: list[_Candidate] = []
    usage_metadata: dict[str, Any] | None = None
    prompt_feedback: Any = None
    model_version: str = ""
    error: Any = None


def _of_modality(details: Any, modality: str) -> int:
    matching = [each for each in details if dig(each, "modality") == modality] if type(details) is list else []
    return sum(count(each.get("tokenCount")) for each in matching)


class GeminiMeter(Meter):
    decoder = msgspec.json.Decoder(_Reply | list[_Reply])
    _figures: dict[str, Any] = {}
    _searches = 0

    def take(self, message: _Reply | list[_Reply]) -> None:
        for reply in message if isinstance(message, list) else [message]:
            for candidate in reply.candidates:
                for part in candidate.content.parts if candidate.content else ():
                    self.written += estimate(len(part.text) + len(part.function_call))
                if candidate.grounding_metadata:
                    queries = len(candidate.grounding_metadata.web_search_queries)
                    # These are charged for each prompt that searched, and later ones for each query.
                    queries = min(queries, 1) if reply.model_version.startswith("gemini-2") else queries
                    self._searches = max(self._searches, queries)
                self.ended |= bool(candidate.finish_reason)
            self.failed |= bool(reply.error)
            self.ended |= self.failed or bool(dig(reply.prompt_feedback, "blockReason"))
            if reply.usage_metadata:
                self._figures, self.reported = reply.usage_metadata, self.ended or not reply.candidates

    def figures(self) -> list[Usage]:
        figures = self._figures
        thoughts, given = count(figures.get("thoughtsTokenCount")), figures.get("candidatesTokensDetails")
        audio = [_of_modality(figures.get(f"{kind}TokensDetails"), "AUDIO") for kind in ("prompt", "cache")]
        usage = Usage(
            input=count(figures.get("promptTokenCount")) + count(figures.get("toolUsePromptTokenCount")),
            output=count(figures.get("candidatesTokenCount")) + thoughts,
            cache_read=count(figures.get("cachedContentTokenCount")),
            reasoning=thoughts,
            searches=self._searches,
            input_audio=max(0, audio[0] - audio[1]),
            output_audio=_of_modality(given, "AUDIO"),
            output_image=_of_modality(given, "IMAGE"),
            variant=variant("service_tier", figures.get("serviceTier")),
        )
        return [usage]


def _read(request: dict[str, Any], findings: Findings) -> Asked:
    findings.models += named(request, "model")
    findings.models = [each.removeprefix("models/") if type(each) is str else each for each in findings.models]
    configs = named(request, "generationconfig")
    limits = [limit for config in configs for limit in named(config, "maxoutputtokens") or [-1]]
    return Asked(
        most_of(*limits),
        choices_of(*(each for config in configs for each in named(config, "candidatecount"))),
        variant("service_tier", next(iter(named(request, "servicetier")), None)),
    )


_shapes = Shapes()
_shapes.opaque |= {"function_declarations", "response_schema", "response_json_schema", "part_metadata"}
_shapes.opaque |= {"responseSchema", "responseJsonSchema", "partMetadata"}
_part = _shapes.of(
    "text thought thoughtSignature",
    functionCall=_shapes.of("id name args"),
    functionResponse=_shapes.of("id name response"),
)
_content = _shapes.of("role", parts=listed(_part))

GENERATE = Format(
    name="generate",
    api=API,
    shapes=_shapes,
    skimmer=Skimmer(
        _shapes,
        "generationConfig toolConfig",
        "safetySettings labels",
        contents=listed(_content),
        systemInstruction=_content,
        tools=listed(_shapes.of("functionDeclarations")),
    ),
    meter=GeminiMeter,
    read=_read,
    significant="",
)
COUNT_TOKENS = replace(GENERATE, name="gemini_count_tokens")
EMBED = replace(GENERATE, name="embed", skimmer=None, read=lambda *both: _read(*both)._replace(most_output=0))
