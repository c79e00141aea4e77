"""From a choice of provider to one that can be called."""

from collections.abc import Callable

from appliance.agent.providers import anthropic, openai
from appliance.agent.providers.base import ProviderError
from appliance.agent.providers.endpoints import Choice
from appliance.agent.providers.streaming import StreamingProvider
from appliance.agent.providers.transport import Transport


async def connect(
    choice: Choice, transport: Transport, silent_seconds: float, more_headers: Callable[[], dict[str, str]] = dict
) -> StreamingProvider:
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
        transport,
        choice.url,
        lambda: headers | more_headers(),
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
