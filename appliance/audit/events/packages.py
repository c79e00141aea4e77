"""The package proxy's events, and changes of its rules. None holds a path, which could hold a token."""

from appliance.audit.events.base import Counted, Event


class PackageFetched(Event, kw_only=True, tag="package.fetch"):
    """A workspace fetched a package's file or a part of it, or confirmed its own copy. No byte comes before this."""

    registry: str
    package: str
    version: str
    file: str
    host: str
    cached: bool


class PackageWritten(Event, kw_only=True, tag="package.publish"):
    """A write to a registry that allows publishing, before any byte of it left."""

    host: str
    method: str
    bytes_out: int


class PackageRefused(Counted, kw_only=True, tag="package.refuse"):
    """A request to a registry was refused, or a file did not match its hash."""

    host: str
    method: str
    package: str | None
    version: str | None
    rule: str


class PackageFlood(Counted, kw_only=True, tag="package.flood"):
    """Refusals that were only counted."""


class PackageRuleChanged(Event, kw_only=True, tag="policy.package"):
    """A block, or an exemption from the minimum age, was added or removed."""

    kind: str
    pattern: str
    in_force: bool


PackageEvent = PackageFetched | PackageWritten | PackageRefused | PackageFlood | PackageRuleChanged
