"""Choosing events by time, type, member, workspace and outcome."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from typing import Any, get_args

import msgspec

from appliance.audit.events.base import Outcome
from appliance.durations import parse_duration
from appliance.errors import Invalid
from appliance.names import COMPUTER_PREFIX, OPERATOR, SYSTEM, parse_email

EPOCH = datetime.fromtimestamp(0, UTC)
UNREADABLE = {"type": "unreadable", "outcome": "error", "reason": "see `appliance audit verify`"}
_MOST_TYPES = 20


class Facts(msgspec.Struct, gc=False):
    """What a line is found by, and what it adds to the totals of traffic and of packages."""

    type: str
    time: datetime
    outcome: str
    actor: str = ""
    workspace: str | None = None
    member: Any = None
    host: Any = None
    count: Any = 1
    bytes_out: Any = 0
    bytes_in: Any = 0
    workspace_id: Any = None
    registry: Any = None
    package: Any = None
    version: Any = None


_decode_facts = msgspec.json.Decoder(Facts).decode
_decode_fields = msgspec.json.Decoder(dict[str, Any]).decode


def facts_of(line: bytes) -> Facts:
    try:
        facts = _decode_facts(line)
        if facts.time.tzinfo:
            return facts
    except (ValueError, RecursionError):
        pass
    return Facts(UNREADABLE["type"], EPOCH, UNREADABLE["outcome"])


def fields_of(line: bytes) -> dict[str, Any]:
    try:
        return _decode_fields(line)
    except (ValueError, RecursionError):
        return dict(UNREADABLE)


class Selection(msgspec.Struct, frozen=True):
    since: datetime | None = None
    until: datetime | None = None
    """The first moment that is left out."""
    types: tuple[str, ...] = ()
    member: str | None = None
    """Who acted, or who was acted on."""
    workspace: str | None = None
    outcome: str | None = None

    def matches(self, facts: Facts) -> bool:
        return (
            (not self.types or facts.type.startswith(self.types))
            and (self.since is None or facts.time >= self.since)
            and (self.until is None or facts.time < self.until)
            and (self.member is None or self.member in (facts.actor, facts.member))
            and self.workspace in (None, facts.workspace)
            and self.outcome in (None, facts.outcome)
        )

    def marks(self, lines: Sequence[bytes]) -> list[bool]:
        return [True] * len(lines) if self == Selection() else [self.matches(facts_of(line)) for line in lines]


def _parse_moment(text: str, days_later: int) -> datetime:
    with suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text) + timedelta(days_later), datetime.min.time(), UTC)
    with suppress(ValueError, OverflowError):
        moment = datetime.fromisoformat(text.upper())
        return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    with suppress(Invalid):
        return datetime.now(UTC) - timedelta(seconds=parse_duration(text))
    raise Invalid(
        f"{text[:80]!r} is not a time: write it like 2027-01-31 or 2027-01-31T14:00Z, or as a time ago like 7d"
    )


def _parse_types(text: str) -> tuple[str, ...]:
    prefixes = tuple(prefix.removesuffix("*") for prefix in text.replace(",", " ").split())
    if len(prefixes) > _MOST_TYPES or not all(re.fullmatch(r"[a-z0-9_.]{0,64}", prefix) for prefix in prefixes):
        raise Invalid(
            f"{text[:80]!r} is not the start of a type: write it like egress or git.push, {_MOST_TYPES} at most"
        )
    return prefixes


def parse_selection(**written: str | None) -> Selection:
    """From `since`, `until`, `type`, `member`, `workspace` and `outcome`. One that is empty chooses everything."""
    given = {name: text.strip().lower() for name, text in written.items() if text and text.strip()}
    since = _parse_moment(given["since"], 0) if "since" in given else None
    until = _parse_moment(given["until"], 1) if "until" in given else None
    if since and until and since >= until:
        raise Invalid(f"since ({given['since']}) is not before until ({given['until']}), so no event can lie between")
    member, workspace, outcome = given.get("member"), given.get("workspace"), given.get("outcome")
    if member and member not in (OPERATOR, SYSTEM, "inventory"):
        parse_email(member)
    # Wider than a name that a person may choose, for the gate's own workspaces.
    if workspace and not re.fullmatch(rf"({COMPUTER_PREFIX})?[a-z0-9-]{{1,64}}", workspace):
        raise Invalid(f"{workspace[:80]!r} is not a workspace's name")
    if outcome and outcome not in get_args(Outcome):
        raise Invalid(f"{outcome[:80]!r} is not an outcome: use one of {', '.join(get_args(Outcome))}")
    return Selection(since, until, _parse_types(given.get("type", "")), member, workspace, outcome)


def as_written(**written: str | None) -> str:
    """For the event that says what was read."""
    return " ".join(f"{name}={text.strip()[:200]}" for name, text in sorted(written.items()) if text and text.strip())
