"""How the coding clients and the SDKs are led to the proxy. The default image links to these files."""

import json
from functools import cache

from appliance.addresses import BROKER_ADDRESS, MODEL_PORT

PROXY_URL = f"http://{BROKER_ADDRESS}:{MODEL_PORT}"
KEY_ENDING = "-appliance-workspace"
"""Claude Code remembers a key that it may use by its last 20 characters, and the image has approved these."""
PATIENCE_MS = "900000"
"""Left alone, the clients give up on a model that has been silent for five minutes or less, and pay for it twice."""
_TIMEOUTS = (
    "API_TIMEOUT_MS",
    "CLAUDE_STREAM_IDLE_TIMEOUT_MS",
    "CLAUDE_BYTE_STREAM_IDLE_TIMEOUT_MS",
    "CLAUDE_STREAM_FIRST_BYTE_TIMEOUT_MS",
    "GEMINI_API_HEADERS_TIMEOUT_MS",
)


def workspace_key(random: str) -> str:
    return random + KEY_ENDING


def base_url(provider: str, proxy: str = PROXY_URL) -> str:
    """Anthropic's and Gemini's clients add the version themselves."""
    return f"{proxy}/{provider}{'' if provider in ('anthropic', 'gemini') else '/v1'}"


def environment(key: str, proxy: str = PROXY_URL) -> dict[str, str]:
    return {
        "APPLIANCE_MODEL_URL": proxy,
        "ANTHROPIC_BASE_URL": base_url("anthropic", proxy),
        "OPENAI_BASE_URL": base_url("openai", proxy),
        "GOOGLE_GEMINI_BASE_URL": base_url("gemini", proxy),
        **dict.fromkeys(["APPLIANCE_MODEL_KEY", "ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"], key),
        **dict.fromkeys(_TIMEOUTS, PATIENCE_MS),
        "API_FORCE_IDLE_TIMEOUT": "0",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
    }


@cache
def settings_files(search: bool) -> dict[str, str]:
    """A client is not offered a search that the proxy would refuse, and calls none of its maker's other hosts."""
    claude = {"skipWebFetchPreflight": True, "permissions": {"deny": [] if search else ["WebSearch"]}}
    codex = [
        'model_provider = "appliance"',
        "check_for_update_on_startup = false",
        *([] if search else ['web_search = "disabled"']),
        "analytics.enabled = false",
        "features.plugins = false",
        "",
        "[model_providers.appliance]",
        'name = "appliance"',
        f'base_url = "{base_url("openai")}"',
        'env_key = "OPENAI_API_KEY"',
        f"stream_idle_timeout_ms = {PATIENCE_MS}",
    ]
    return {
        "claude-code.json": json.dumps(claude, indent=2) + "\n",
        "codex.toml": "\n".join(codex) + "\n",
    }
