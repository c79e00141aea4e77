"""The providers: three that are built in, and any compatible endpoint."""

from functools import cached_property
from urllib.parse import SplitResult, urlsplit

import msgspec

from appliance.names import MODEL_CREDENTIAL_PREFIX


class Provider(msgspec.Struct, frozen=True, dict=True):
    name: str
    url: str
    """What a route's path is added to."""
    priced_as: str | None = None
    """Its name in the price library."""

    @property
    def built_in(self) -> bool:
        return self.name in BUILT_IN

    @property
    def credential(self) -> str:
        return self.name if self.built_in else MODEL_CREDENTIAL_PREFIX + self.name

    @cached_property
    def address(self) -> SplitResult:
        return urlsplit(self.url)


BUILT_IN = {
    "anthropic": Provider("anthropic", "https://api.anthropic.com/v1", "anthropic"),
    "openai": Provider("openai", "https://api.openai.com/v1", "openai"),
    "gemini": Provider("gemini", "https://generativelanguage.googleapis.com", "google"),
}
