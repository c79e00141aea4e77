"""Packages and versions as people write them, and when two spellings mean the same."""

import re
from functools import lru_cache
from typing import NamedTuple

from packaging.utils import canonicalize_version

from appliance.errors import Invalid
from appliance.names import REGISTRIES

_WRITTEN = re.compile(
    rf"(?:(?P<registry>{'|'.join(REGISTRIES)}):)?"
    r"(?P<name>\*|@[\w.~-]+/\*|(?:@[\w.~-]+/)?[\w.+~-]+\*?)"
    r"(?:\s*(?:@|==?)\s*v?(?P<version>[0-9][\w.+~:!-]{0,127}))?",
    re.ASCII | re.IGNORECASE,
)
_SEPARATORS = re.compile(r"[-_.]+")
_SERIES = re.compile(r"[0-9]+(?:\.[0-9]+)?")
"""No version in npm is so short. There, `1.3` means every 1.3.x."""
_LONGEST = 400


class Release(NamedTuple):
    registry: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name


def folded(name: str) -> str:
    """Two names that any registry takes for one fold alike."""
    return _SEPARATORS.sub("-", name).lower()


def _plain_name(registry: str, name: str) -> str:
    return folded(name) if registry == "pypi" else name.lower()


@lru_cache(4096)
def _plain_version(registry: str, version: str) -> str:
    if registry == "apt":
        # A file's name leaves out the epoch.
        return version.lower().rpartition(":")[2]
    return canonicalize_version(version) if registry == "pypi" else version.lower().partition("+")[0]


class Selector(NamedTuple):
    """An empty registry or version is every one. A name that ends in `*` is every name that starts so."""

    registry: str
    name: str
    version: str

    def __str__(self) -> str:
        return f"{self.registry}:" * bool(self.registry) + str(Release(*self))

    def covers(self, release: Release) -> bool:
        registry = release.registry
        own, name = _plain_name(registry, self.name), _plain_name(registry, release.name)
        if self.registry not in ("", registry) or not (name.startswith(own[:-1]) if own[-1] == "*" else name == own):
            return False
        if registry == "npm" and _SERIES.fullmatch(self.version):
            return release.version.startswith(f"{self.version}.")
        # 2.1.0+cpu is a build of 2.1.0.
        builds = [release.version, *[release.version.partition("+")[0]] * (registry == "pypi")]
        return not self.version or _plain_version(registry, self.version) in [
            _plain_version(registry, build) for build in builds
        ]


def parse_selector(text: str) -> Selector:
    written = text.removeprefix("\ufeff").strip()
    found = _WRITTEN.fullmatch(written) if len(written) <= _LONGEST else None
    if not found or re.search(r"\.x(\.x)?$", (found["version"] or "").lower()):
        raise Invalid(
            f"{text[:80]!r} is not a package: write NAME or NAME@VERSION with one exact version, like left-pad@1.3.0, "
            f"@scope/* or pypi:requests@2.32.0. The registries are {', '.join(REGISTRIES)}"
        )
    return Selector((found["registry"] or "").lower(), found["name"].lower(), (found["version"] or "").lower())
