"""What a registry says of its files."""

import re
from collections.abc import Set
from contextlib import suppress
from datetime import UTC, datetime
from typing import NamedTuple, Protocol

from appliance.packages.names import Release

HASHES = {"npm": ("sha512", "sha1"), "pypi": ("sha256",), "apt": ("sha256",), "open-vsx": ()}
"""Those that each registry states, the best first."""

_PACKAGED = re.compile(rb"\x1f\x8b|PK\x03\x04|!<arch>|BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|-----BEGIN PGP S|[A-Z][\w-]+: ")


class Listed(NamedTuple):
    link: str
    digest: str | None
    """Like `sha256:HEX`."""
    released: float | None


Listing = dict[str, Listed]
"""For npm by version, for Python by file name, and for apt by path."""


class Document(Protocol):
    """A registry's description of one package."""

    registry: str

    def listing(self) -> Listing: ...

    def release(self, key: str) -> Release | None: ...

    def without(self, keys: Set[str]) -> bytes | None:
        """None if it describes one version, and so has no older one to offer."""


def parse_time(written: object) -> float | None:
    with suppress(ValueError, OverflowError):
        if isinstance(written, str):
            moment = datetime.fromisoformat(written)
            return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()
    return None


def looks_packaged(start: bytes) -> bool:
    """Whether it starts as an archive, an apt index or a wheel's metadata does."""
    return bool(_PACKAGED.match(start))
