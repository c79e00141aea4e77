"""Which model a hosted turn uses, and its way to the model proxy."""

import socket
from collections.abc import Callable

from appliance import paths
from appliance.agent.providers.base import Provider, ProviderError
from appliance.agent.providers.connecting import connect
from appliance.agent.providers.endpoints import CONTEXT_TOKENS, PRESETS, Choice
from appliance.agent.providers.transport import Transport
from appliance.agent.records import Thread
from appliance.errors import Invalid
from appliance.policy.model_names import covers
from appliance.providers.catalogue import BUILT_IN
from appliance.wire.chat import Offer

_FAMILIES = {"anthropic": ("claude",), "openai": ("gpt", "chatgpt", "codex", "o1", "o3", "o4")}
"""A model may be named with no provider, in a thread as in `model.allow`."""
_NONE = (
    "this organisation has no model that chat can use; an admin stores a key with "
    "`appliance credential set anthropic` or `openai`, or adds an endpoint, and allows it in model.allow"
)


def _could_serve(provider: str, model: str) -> bool:
    return model == "*" or model.lower().startswith(_FAMILIES.get(provider, ""))


def _allows(offer: Offer, model: str) -> bool:
    return any(covers(f"*/{pattern}", f"*/{model.lower()}") for pattern in offer.models)


def _usual_model(offer: Offer) -> str | None:
    """None where only the provider's own list can tell."""
    preset = PRESETS[offer.provider].model if offer.provider in BUILT_IN else None
    named = [model for model in offer.models if "*" not in model and _could_serve(offer.provider, model)]
    return preset if preset and _allows(offer, preset) else next(iter(named), None)


def _offer(thread: Thread, offers: list[Offer]) -> Offer:
    if not offers:
        raise Invalid(_NONE)
    if wanted := (thread.model_provider or "").strip().lower():
        for offer in offers:
            if offer.provider == wanted:
                return offer
        names = ", ".join(offer.provider for offer in offers)
        raise Invalid(f"this organisation neither has nor allows the provider {wanted[:80]!r}; use one of {names}")
    fitting = (
        offer
        for offer in offers
        if any(_could_serve(offer.provider, model) for model in ([thread.model] if thread.model else offer.models))
    )
    return next(fitting, offers[0])


def fill_in(thread: Thread, offers: list[Offer]) -> None:
    """A thread whose provider has gone can still be renamed or archived. Its next turn says what is wrong."""
    if thread.latest_turn_id and thread.model_provider not in (None, *(offer.provider for offer in offers)):
        return
    if offers or not thread.latest_turn_id:
        offer = _offer(thread, offers)
        thread.model_provider, thread.model = offer.provider, thread.model or _usual_model(offer)


class Proxy:
    """It is reached by a socket that hostd opened on the host, which the proxy takes for this workspace's own."""

    def __init__(self, workspace_id: str) -> None:
        self._socket = paths.CHAT_MODEL_SOCKETS / workspace_id
        self._transport = Transport(self._dial)

    def _dial(self, _url: object) -> socket.socket:
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(str(self._socket))
        except OSError:
            connection.close()
            raise
        return connection

    async def connect(self, thread: Thread, offers: list[Offer], key: Callable[[], str], seconds: float) -> Provider:
        """The workspace's key may be replaced during a turn."""
        offer = _offer(thread, offers)
        name, model = offer.provider, thread.model or _usual_model(offer)
        room = (PRESETS[name].context_tokens if name in BUILT_IN else None) or CONTEXT_TOKENS
        url = f"http://proxy/{name}/v1"
        choice = Choice(name, "anthropic" if name == "anthropic" else "openai", url, model or "unlisted", None, room)
        provider = await connect(choice, self._transport, seconds, lambda: {"authorization": f"Bearer {key()}"})
        if not model:
            served = [each for each in await provider.served_models() if _allows(offer, each)]
            if not served:
                raise ProviderError(f"{name} lists no model that model.allow covers; name one", "request")
            provider.model = served[0]
        return provider
