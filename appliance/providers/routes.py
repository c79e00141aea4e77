"""The providers' routes that are served. All the others hold state that the key's holders share."""

import re
from functools import lru_cache
from typing import NamedTuple

from appliance.providers import anthropic, gemini, openai, openai_responses
from appliance.providers.catalogue import Provider
from appliance.providers.formats import Api, Format

_APIS = {"anthropic": anthropic.API, "openai": openai.API, "gemini": gemini.API}


class Route(NamedTuple):
    api: Api
    operation: str
    path: str
    """Below the provider's URL, with the query."""
    form: Format | None = None
    """None for a GET."""
    model: str | None = None

    @property
    def billed(self) -> bool:
        return self.form is not None and self.form not in _FREE

    def keeping_state(self) -> "Route":
        return (
            self._replace(form=openai_responses.STORED_RESPONSES) if self.form is openai_responses.RESPONSES else self
        )


_POSTS = {
    "/messages": anthropic.MESSAGES,
    "/messages/count_tokens": anthropic.COUNT_TOKENS,
    "/chat/completions": openai.CHAT,
    "/completions": openai.COMPLETIONS,
    "/embeddings": openai.EMBEDDINGS,
    "/responses": openai_responses.RESPONSES,
    "/responses/compact": openai_responses.COMPACT,
    "/responses/input_tokens": openai_responses.INPUT_TOKENS,
}
_GEMINI_POSTS = {
    "generateContent": gemini.GENERATE,
    "streamGenerateContent": gemini.GENERATE,
    "countTokens": gemini.COUNT_TOKENS,
    "embedContent": gemini.EMBED,
    "batchEmbedContents": gemini.EMBED,
}
_FREE = frozenset([anthropic.COUNT_TOKENS, openai_responses.INPUT_TOKENS, gemini.COUNT_TOKENS])
FORMATS = {form.name: form for form in (*_POSTS.values(), *_GEMINI_POSTS.values(), openai_responses.STORED_RESPONSES)}

_NAME = r"[A-Za-z0-9][\w.-]{0,199}"
_MODELS = re.compile(rf"/v1(/models(?:/{_NAME}(?::{_NAME})*)?)", re.ASCII)
_GEMINI = re.compile(rf"/v1(?:beta|alpha)?/models(?:/({_NAME})(?::(\w+))?)?", re.ASCII)
_PARAMETER = re.compile(r"beta=true|alt=sse|(limit|(after|before)_id|pageSize|pageToken)=[\w.%=-]{1,500}", re.ASCII)


def api_at(provider: str, path: str) -> Api:
    """A compatible endpoint is served in OpenAI's formats and in Anthropic's."""
    return _APIS.get(provider) or (anthropic.API if path.startswith("/v1/messages") else openai.API)


@lru_cache(1024)
def find_route(provider: str, method: str, path: str, query: str) -> Route | None:
    """`path` is what follows the provider's name. Parameters that could change the reply's form are dropped."""
    api, kept = api_at(provider, path), "&".join(filter(_PARAMETER.fullmatch, query.split("&")))
    kept = kept and f"?{kept}"
    if api is gemini.API:
        found = _GEMINI.fullmatch(path)
        if found and method == "GET" and not found[2]:
            return Route(api, "models", path + kept)
        if found and method == "POST" and found[2] in _GEMINI_POSTS:
            return Route(api, found[2], path + kept, _GEMINI_POSTS[found[2]], found[1])
    elif method == "GET" and (found := _MODELS.fullmatch(path)):
        return Route(api, "models", found[1] + kept)
    elif method == "POST" and path.startswith("/v1/") and (form := _POSTS.get(path[3:])) and form.api is api:
        return Route(api, path[4:], path[3:] + kept, form)
    return None


def route_to_check_key(provider: Provider) -> Route:
    api = api_at(provider.name, "")
    return Route(api, "models", "/v1beta/models" if api is gemini.API else "/models")


def key_headers(provider: Provider, api: Api, key: bytes | None) -> bytes:
    """Compatible servers differ in where they look for the key on Anthropic's routes."""
    apis = [api] if provider.built_in or api is openai.API else [api, openai.API]
    return b"".join([each.key_header % key for each in apis]) if key else b""
