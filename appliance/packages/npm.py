"""npm's description of a package, or of one version."""

import base64
import re
from collections.abc import Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec import Raw
from msgspec.json import decode, encode

from appliance.packages.listings import Listed, Listing, parse_time
from appliance.packages.names import Release

BRIEF = "application/vnd.npm.install-v1+json; q=1.0, application/json; q=0.8"
DATED = "application/json"
"""Only the full form says when each version was published."""

_SEMVER = re.compile(r"([0-9]{1,16})\.([0-9]{1,16})\.([0-9]{1,16})(?:-([\w.-]{1,200}))?(?:\+.*)?", re.ASCII)


class _Dist(msgspec.Struct):
    tarball: Any = ""
    integrity: Any = ""
    shasum: Any = ""


class _Manifest(msgspec.Struct):
    dist: _Dist = msgspec.field(default_factory=_Dist)


class _Top(msgspec.Struct, rename={"tags": "dist-tags"}):
    name: str
    versions: dict[str, Raw] | None = None
    tags: Any = None
    time: Any = None
    version: Any = None
    dist: Any = None


def _digest(dist: _Dist) -> str | None:
    if stated := re.search(r"sha512-([A-Za-z0-9+/]{86}==)", str(dist.integrity)):
        return f"sha512:{base64.b64decode(stated[1]).hex()}"
    return f"sha1:{dist.shasum.lower()}" if re.fullmatch(r"[0-9a-fA-F]{40}", str(dist.shasum)) else None


def _order(version: str) -> tuple[Any, ...]:
    found = _SEMVER.fullmatch(version)
    if not found:
        return ((-1,), False, ())
    marks = [(0, int(mark), "") if mark.isdecimal() else (1, 0, mark) for mark in (found[4] or "").split(".")]
    return tuple(map(int, found.groups()[:3])), not found[4], tuple(marks)


def _fallback(tag: str, version: str, kept: Set[str]) -> str | None:
    """The newest before it, and never a pre-release in place of a release if there is any other."""
    limit = _order(version)
    older = [(order, each) for each in kept if (order := _order(each)) < limit]
    alike = [(order, each) for order, each in older if order[1] == limit[1]]
    if alike or tag != "latest":
        return max(alike)[1] if alike else None
    # yarn and pnpm cannot do without this tag.
    return max(older)[1] if older else min(kept, key=_order, default=None)


class Packument:
    registry = "npm"

    def __init__(self, content: bytes) -> None:
        """Raises ValueError if it is something else."""
        self._content = content
        self._top = top = decode(content, type=_Top)
        if top.versions is None and not (isinstance(top.version, str) and isinstance(top.dist, dict)):
            raise ValueError("it lists no version")
        self._versions = {top.version: Raw(content)} if top.versions is None else top.versions
        self._times = top.time if isinstance(top.time, dict) else {}

    def listing(self) -> Listing:
        listing = {}
        for version, manifest in self._versions.items():
            dist = _Dist()
            with suppress(ValueError):
                dist = decode(manifest, type=_Manifest).dist
            listing[version] = Listed(str(dist.tarball), _digest(dist), parse_time(self._times.get(version)))
        return listing

    def release(self, key: str) -> Release:
        return Release("npm", self._top.name, key)

    def without(self, keys: Set[str]) -> bytes | None:
        if self._top.versions is None:
            return None
        whole: dict[str, Any] = decode(self._content, type=dict[str, Raw])
        kept = whole["versions"] = {version: each for version, each in self._versions.items() if version not in keys}
        if self._times:
            whole["time"] = {version: time for version, time in self._times.items() if version not in keys}
        if isinstance(self._top.tags, dict):
            moved = {
                tag: _fallback(tag, version, kept.keys()) if version in keys else version
                for tag, version in self._top.tags.items()
                if isinstance(version, str)
            }
            whole["dist-tags"] = {tag: version for tag, version in moved.items() if version}
        return encode(whole)
