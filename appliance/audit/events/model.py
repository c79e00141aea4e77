"""The model proxy's events. None holds anything of a prompt or a reply."""

from appliance.audit.events.base import Counted, Event


class ModelOpened(Event, kw_only=True, tag="model.open"):
    """A model call, before any byte leaves."""

    call: str
    provider: str
    model: str | None
    operation: str
    provider_tools: list[str]


class ModelClosed(Event, kw_only=True, tag="model.close"):
    """A model call ended, with its use and cost."""

    call: str
    provider: str
    model: str | None
    operation: str
    member_id: str
    day: str
    billed: bool
    status: int | None
    request_id: str | None
    input_tokens: int
    output_tokens: int
    cache_read_tokens: int
    cache_write_tokens: int
    reasoning_tokens: int
    searches: int
    cost_usd: float | None
    estimated: bool
    duration_ms: int


class ModelRefused(Counted, kw_only=True, tag="model.refuse"):
    """A model call was refused."""

    provider: str | None
    model: str | None
    status: int
    rule: str


class ModelKeyTried(Event, kw_only=True, tag="model.try_key"):
    """A new key was tried against its provider."""

    provider: str


class ModelFlood(Counted, kw_only=True, tag="model.flood"):
    """Refusals that were only counted."""


ModelEvent = ModelOpened | ModelClosed | ModelRefused | ModelKeyTried | ModelFlood
