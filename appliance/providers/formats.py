"""What describes a vendor's API, and a format of request and reply within it."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec

from appliance.providers.meters import Meter
from appliance.providers.reach import Findings, fold
from appliance.providers.refusal import malformed
from appliance.providers.shapes import Shapes, Skimmer

MOST_CHOICES = 10_000


@dataclass(frozen=True, eq=False)
class Api:
    key_header: bytes
    """With `%s` where the key goes."""
    headers: re.Pattern[bytes]
    """The client's headers that the provider may see. The others could choose an account or hide the usage."""
    error: Callable[[int, str], dict[str, Any]]
    rejects_key: Callable[[int, bytes], bool] = lambda status, _: status == 401
    own_headers: bytes = b""
    """What a request of our own needs."""

    def error_body(self, status: int, message: str) -> bytes:
        return msgspec.json.encode(self.error(status, message))


class Asked(NamedTuple):
    """What a request says of its own cost."""

    most_output: int | None = None
    choices: int = 1
    variant: str = ""


def _no_changes(request: dict[str, Any], findings: Findings) -> dict[str, Any]:
    return {}


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    api: Api
    shapes: Shapes
    skimmer: Skimmer | None
    meter: type[Meter]
    read: Callable[[dict[str, Any], Findings], Asked]
    significant: str
    """The top-level fields that we act on. Another spelling of one could mean something else to the provider."""
    changes: Callable[[dict[str, Any], Findings], dict[str, Any]] = _no_changes
    """The top-level fields to set before a request is forwarded."""
    stream_error: Callable[[str], bytes] | None = None
    opaque: frozenset[str] = field(init=False)
    spellings: dict[str, str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "opaque", frozenset(self.shapes.opaque))
        object.__setattr__(self, "spellings", {fold(name): name for name in self.significant.split()})

    def error_event(self, message: str) -> bytes:
        """Tells a client that its stream was cut."""
        if self.stream_error:
            return self.stream_error(message)
        return b"data: %s\n\n" % self.api.error_body(502, message)


def most_of(*limits: Any) -> int | None:
    """Servers differ in which limit they heed, and read a negative one as none."""
    stated = [limit for limit in limits if limit is not None]
    return max(stated) if stated and all(type(limit) is int and limit > 0 for limit in stated) else None


def choices_of(*counts: Any) -> int:
    stated: list[int] = [each for each in counts if each is not None]
    if not all(type(each) is int and 0 <= each <= MOST_CHOICES for each in stated):
        raise malformed(f"the number of choices must be a whole number up to {MOST_CHOICES}")
    return max([1, *stated])
