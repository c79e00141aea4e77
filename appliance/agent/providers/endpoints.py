"""Which provider and model a turn uses, where it is, and where its key comes from."""

import os
import re
from collections.abc import Iterator
from ipaddress import ip_address
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from appliance import safekeeping
from appliance.agent.config import Config, Endpoint
from appliance.agent.providers.base import ProviderError
from appliance.errors import Invalid

PRESETS = {
    "anthropic": Endpoint(
        api="anthropic",
        base_url="https://api.anthropic.com",
        api_key_env="ANTHROPIC_API_KEY",
        model="claude-sonnet-5-6",
        context_tokens=200_000,
    ),
    "openai": Endpoint(
        base_url="https://api.openai.com/v1", api_key_env="OPENAI_API_KEY", model="gpt-5.2", context_tokens=256_000
    ),
    "ollama": Endpoint(base_url="http://127.0.0.1:11434/v1"),
    "vllm": Endpoint(base_url="http://127.0.0.1:8000/v1"),
    "sglang": Endpoint(base_url="http://127.0.0.1:30000/v1"),
}
CONTEXT_TOKENS = 64_000
"""Taken where nothing says. A server with less says so, and the thread is then compacted."""
_BEARER_VARIABLE = "ANTHROPIC_AUTH_TOKEN"
_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")


class Key(Struct, frozen=True):
    source: Literal["env", "saved"]
    value: str
    bearer: bool = False

    def __repr__(self) -> str:
        return f"Key({self.source})"


class Choice(Struct, frozen=True):
    name: str
    api: Literal["anthropic", "openai"]
    url: str
    """What the API's paths are added to."""
    model: str | None
    """None leaves it to a server that has only one."""
    key: Key | None = None
    context_tokens: int = CONTEXT_TOKENS
    max_output_tokens: int | None = None

    @property
    def origin(self) -> str:
        parts = urlsplit(self.url)
        return f"{parts.scheme}://{parts.netloc}"


def names(config: Config) -> list[str]:
    return list(PRESETS | config.providers)


def check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise Invalid(f"a provider cannot be named {name[:80]!r}; use small letters, digits, - and _")


def endpoint_of(name: str, config: Config) -> Endpoint:
    if name not in names(config):
        raise Invalid(
            f"there is no provider {name[:80]!r}; use one of {', '.join(names(config))}, or add one with "
            "`appliance agent config set providers.NAME.base_url URL`"
        )
    check_name(name)
    given = msgspec.structs.asdict(config.providers.get(name, Endpoint()))
    if name in ("anthropic", "openai"):
        given["base_url"] = os.environ.get(f"{name.upper()}_BASE_URL", "").strip() or given["base_url"]
    return replace(PRESETS.get(name, Endpoint()), **{key: value for key, value in given.items() if value is not None})


def key_file(home: Path, name: str) -> Path:
    return home / "keys" / f"provider-{name}"


def _keys(name: str, config: Config, home: Path) -> Iterator[Key]:
    if value := os.environ.get(endpoint_of(name, config).api_key_env or "", "").strip():
        yield Key("env", value)
    if name == "anthropic" and (value := os.environ.get(_BEARER_VARIABLE, "").strip()):
        yield Key("env", value, bearer=True)
    if saved := safekeeping.fetch(key_file(home, name)):
        yield Key("saved", saved.decode())


def every_key(config: Config, home: Path) -> list[str]:
    return [key.value for name in names(config) for key in _keys(name, config, home)]


def choose(config: Config, home: Path, provider: str | None = None, model: str | None = None) -> Choice:
    usual = config.provider or next((name for name in names(config) if _is_set_up(name, config, home)), "anthropic")
    name = (provider or usual).strip().lower()
    endpoint = endpoint_of(name, config)
    api = endpoint.api or "openai"
    url = checked_url(name, endpoint.base_url or "")
    if not url.endswith("/v1") and (api == "anthropic" or not urlsplit(url).path):
        url += "/v1"
    return Choice(
        name,
        api,
        url,
        model or (config.model if name == usual.lower() else None) or endpoint.model,
        next(_keys(name, config, home), None),
        endpoint.context_tokens or CONTEXT_TOKENS,
        endpoint.max_output_tokens,
    )


def _is_set_up(name: str, config: Config, home: Path) -> bool:
    moved = name not in PRESETS or endpoint_of(name, config).base_url != PRESETS[name].base_url
    return moved or any(_keys(name, config, home))


def is_plain_url(url: str) -> bool:
    try:
        parts = urlsplit(url.strip())
        plain = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment or "@" in parts.netloc)
    except ValueError:
        return False
    return bool(plain) and parts.scheme in ("http", "https") and url.isprintable()


def checked_url(name: str, url: str) -> str:
    if not is_plain_url(url):
        raise Invalid(f"{name} needs a base URL like https://models.example.com/v1, with no login or query in it")
    return url.strip().rstrip("/")


def reach_of(url: str) -> Literal["loopback", "private", "public"]:
    host = urlsplit(url).hostname or ""
    try:
        address = ip_address(host)
    except ValueError:
        return "loopback" if host == "localhost" else "public"
    return "loopback" if address.is_loopback else "private" if address.is_private else "public"


def require_usable(choice: Choice) -> None:
    if not choice.key:
        if choice.url.startswith("https:") and choice.origin in (PRESETS.get(choice.name, Endpoint()).base_url or ""):
            raise ProviderError(
                f"there is no key for {choice.name}; save one with `appliance agent config key {choice.name}`, "
                f"or set {PRESETS[choice.name].api_key_env}",
                "auth",
            )
    elif not is_key(choice.key.value):
        raise ProviderError(f"the key for {choice.name} holds a space or a character that no key has", "auth")
    elif choice.url.startswith("http:") and reach_of(choice.url) == "public":
        raise ProviderError(
            f"the key for {choice.name} would travel to {choice.origin} in the clear; use https", "auth"
        )


def is_key(text: str) -> bool:
    return bool(re.fullmatch(r"[!-~]{1,8192}", text))
