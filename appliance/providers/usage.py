"""What a call used, in one form for every provider."""

from typing import Any

import msgspec

BYTES_PER_TOKEN = 4
"""For estimates, where a provider has not said."""
_LARGEST_COUNT = 1 << 32


class Usage(msgspec.Struct, gc=False):
    input: int = 0
    """All of it: the cache's tokens are inside this figure."""
    output: int = 0
    """All of it: reasoning is inside this figure."""
    cache_read: int = 0
    cache_write: int = 0
    long_cache_write: int = 0
    """The part of `cache_write` that is kept for an hour."""
    reasoning: int = 0
    searches: int = 0
    input_audio: int = 0
    output_audio: int = 0
    output_image: int = 0
    variant: str = ""
    """What the provider charges differently for, as `speed=fast` or `service_tier=flex`."""
    factor: float = 1
    model: str = ""
    """Set where a part of the call ran on another model."""

    def add(self, part: "Usage") -> None:
        """Of the figures that are reported. Each part is priced apart."""
        self.input += part.input
        self.output += part.output
        self.cache_read += part.cache_read
        self.cache_write += part.cache_write
        self.reasoning += part.reasoning
        self.searches += part.searches


def dig(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if type(value) is dict else None
    return value


def count(value: Any) -> int:
    """Compatible servers leave out, or garble, what they do not count."""
    return int(value) if type(value) in (int, float) and 0 < value < _LARGEST_COUNT else 0


def variant(name: str, value: Any) -> str:
    return f"{name}={value.lower()}" if type(value) is str else ""


def estimate(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)
