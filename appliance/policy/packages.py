"""Which releases a workspace may have, and whether it may publish. Metadata and files are both judged here."""

from collections.abc import Iterable, Set
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import msgspec

from appliance.durations import parse_duration
from appliance.errors import Forbidden
from appliance.packages.names import Release, Selector, folded
from appliance.policy.settings import NO_LIMIT

MOST_RULES = 20_000
MIN_AGE = "packages.min_age"
DATED_REGISTRIES = frozenset(["npm", "pypi"])
"""apt states no dates, and its updates are mostly security fixes."""


class Refused(Forbidden):
    def __init__(self, reason: str, rule: str, release: Release | None = None) -> None:
        super().__init__(reason)
        self.rule = rule
        self.release = release


class PackageRule(NamedTuple):
    selector: Selector
    note: str = ""


class _Rulebook:
    """Indexed by name, since each of a package's thousands of versions is judged."""

    def __init__(self, rules: Iterable[PackageRule]) -> None:
        self.wildcards: list[PackageRule] = []
        self.by_name: dict[str, list[PackageRule]] = {}
        for rule in rules:
            name = rule.selector.name
            (self.wildcards if name[-1] == "*" else self.by_name.setdefault(_bare(name), [])).append(rule)

    def covering(self, release: Release) -> PackageRule | None:
        candidates = (*self.by_name.get(_bare(release.name), ()), *self.wildcards)
        return next((rule for rule in candidates if rule.selector.covers(release)), None)


def _bare(name: str) -> str:
    return folded(name.rpartition("/")[2])


class Terms(msgspec.Struct, frozen=True, dict=True):
    """What the settings say for one member's workspaces."""

    publishing: list[str] = []
    min_age: str = NO_LIMIT

    @cached_property
    def min_seconds(self) -> float:
        return 0 if self.min_age == NO_LIMIT else parse_duration(self.min_age)

    def publishes_to(self, registries: Set[str]) -> bool:
        """A path does not say which registry a write is for, so a host that serves several needs them all."""
        return registries <= set(self.publishing)


class PackagePolicy(msgspec.Struct, frozen=True, dict=True):
    terms: dict[str, Terms] = {}
    """By owner's id, which is empty for the operator's workspaces."""
    blocks: list[PackageRule] = []
    exemptions: list[PackageRule] = []

    @cached_property
    def _blocks(self) -> _Rulebook:
        return _Rulebook(self.blocks)

    @cached_property
    def _exemptions(self) -> _Rulebook:
        return _Rulebook(self.exemptions)

    def may_concern(self, terms: Terms, registries: Set[str], path: str) -> bool:
        """Whether what is described at this path could hold something to withhold."""
        blocks = self._blocks
        named = blocks.wildcards or any(folded(part) in blocks.by_name for part in path.split("/"))
        return bool(registries & DATED_REGISTRIES and (terms.min_seconds or named))

    def needs_date(self, terms: Terms, release: Release) -> bool:
        dated = terms.min_seconds and release.registry in DATED_REGISTRIES
        return bool(dated) and not self._exemptions.covering(release)

    def block(self, release: Release) -> Refused | None:
        if rule := self._blocks.covering(release):
            note = f": {rule.note}" if rule.note else ""
            return Refused(f"{release} is blocked by the organisation{note}", f"block {rule.selector}", release)
        return None

    def objection(self, terms: Terms, release: Release, released: float | None, now: float) -> Refused | None:
        if (blocked := self.block(release)) or not self.needs_date(terms, release):
            return blocked
        if released is not None and now - released >= terms.min_seconds:
            return None
        found = (
            f"the registry does not say when {release} was released"
            if released is None
            else f"{release} was released at {datetime.fromtimestamp(released, UTC):%Y-%m-%d %H:%M} UTC"
        )
        mend = f"an admin can let it through with `appliance packages exempt {Selector(*release)}`"
        return Refused(f"{found}, and the minimum age is {terms.min_age}; {mend}", MIN_AGE, release)


def write_refusal(host: str, registries: Set[str], terms: Terms) -> Refused:
    keys = [f"packages.{registry}" for registry in sorted(registries - set(terms.publishing))]
    mend = " and ".join(f"`appliance policy set {key} publish`" for key in keys)
    reason = f"{host} is read-only from this workspace, so nothing was sent to it. An admin can allow that with {mend}"
    return Refused(reason, f"{keys[0]} read-only")
