"""From a choice of provider to one that can be called."""

import httpx2

from appliance.agent.providers import anthropic, openai
from appliance.agent.providers.base import Provider, ProviderError
from appliance.agent.providers.endpoints import Choice


async def connect(choice: Choice, client: httpx2.AsyncClient, silent_seconds: float) -> Provider:
    headers = {"user-agent": "appliance-agent"}
    if choice.api == "anthropic":
        headers["anthropic-version"] = anthropic.VERSION
    if choice.key and choice.api == "anthropic" and not choice.key.bearer:
        headers["x-api-key"] = choice.key.value
    elif choice.key:
        headers["authorization"] = f"Bearer {choice.key.value}"
    provider = (anthropic.Anthropic if choice.api == "anthropic" else openai.OpenAI)(
        choice.name,
        choice.model or "",
        client,
        choice.url,
        headers,
        silent_seconds,
        choice.context_tokens,
        choice.max_output_tokens,
    )
    if not provider.model:
        served = await provider.served_models()
        if len(served) != 1:
            listed = ", ".join(served[:20]) or "none"
            raise ProviderError(f"name a model with --model or in the settings; {choice.name} has {listed}", "request")
        provider.model = served[0]
    return provider
