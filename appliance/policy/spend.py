"""Adding up model calls. The proxy's ledger and a report from the record both do it here."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, date, datetime, timedelta
from operator import add, attrgetter
from typing import NamedTuple

import msgspec

from appliance.audit.events import type_of
from appliance.audit.events.model import ModelClosed
from appliance.durations import parse_duration
from appliance.errors import Invalid
from appliance.names import OPERATOR, parse_email, parse_place
from appliance.policy.settings import nearest

NANOS = 10**9
"""Money is counted in whole billionths of a dollar, so that sums are exact."""
GROUPS = ("member", "workspace", "model", "day")


class Heading(NamedTuple):
    org_id: str
    day: str
    member_id: str
    member: str
    workspace_id: str
    workspace: str
    model: str


class Totals(NamedTuple):
    calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    estimated_calls: int = 0
    unpriced_calls: int = 0
    nanos: int = 0

    def plus(self, other: "Totals") -> "Totals":
        return Totals._make(map(add, self, other))


Row = tuple[Heading, Totals]
_tokens = attrgetter(*Totals._fields[1:6])


def to_nanos(dollars: float | None) -> int:
    return round((dollars or 0) * NANOS)


def in_dollars(nanos: int) -> str:
    """Cents, and more places where those would hide the amount."""
    whole, _, places = f"{nanos / NANOS:,.{2 if nanos >= NANOS else 6}f}".partition(".")
    return f"${whole}.{places.rstrip('0'):0<2}"


def row_of(call: ModelClosed) -> Row:
    workspace = call.workspace_id or "", call.workspace or ""
    return (
        Heading(call.chain, call.day, call.member_id, call.actor, *workspace, f"{call.provider}/{call.model}"),
        Totals._make((1, *_tokens(call), int(call.estimated), int(call.cost_usd is None), to_nanos(call.cost_usd))),
    )


def recorded_rows(lines: Iterable[bytes]) -> Iterator[Row]:
    """An event may stand twice in the record, and counts once."""
    mark, seen = f'{{"type":"{type_of(ModelClosed)}"'.encode(), set()
    decode = msgspec.json.Decoder(ModelClosed).decode
    for call in (decode(line) for line in lines if line.startswith(mark)):
        if call.billed and call.call not in seen:
            seen.add(call.call)
            yield row_of(call)


class Question(msgspec.Struct, frozen=True):
    first_day: str
    last_day: str
    by: Sequence[str] = GROUPS
    member: str | None = None
    workspace: str | None = None

    def answer(self, rows: Iterable[Row]) -> list[dict[str, str | int | float]]:
        groups: dict[tuple[str, ...], Totals] = {}
        for heading, totals in rows:
            wanted = self.member in (None, heading.member) and self.workspace in (None, heading.workspace)
            if wanted and self.first_day <= heading.day <= self.last_day:
                key = tuple(getattr(heading, name) for name in self.by)
                groups[key] = groups.get(key, Totals()).plus(totals)
        return [
            {
                **dict(zip(self.by, key, strict=True)),
                **{name: figure for name, figure in totals._asdict().items() if name != "nanos"},
                "cost_usd": totals.nanos / NANOS,
            }
            for key, totals in sorted(groups.items())
        ]


def _parse_day(text: str) -> date:
    try:
        return date.fromisoformat(text.strip())
    except ValueError:
        pass
    try:
        return (datetime.now(UTC) - timedelta(seconds=parse_duration(text))).date()
    except Invalid:
        raise Invalid(f"{text[:80]!r} is not a day: write it like 2027-01-31, or as a time ago like 7d") from None


def parse_question(
    by: str | None, since: str | None, until: str | None, member: str | None, workspace: str | None
) -> Question:
    last = _parse_day(until) if until else datetime.now(UTC).date()
    first = _parse_day(since) if since else last.replace(day=1)
    if first > last:
        raise Invalid(f"{first} is after {last}, so there is no day to report on")
    groups = list(dict.fromkeys((by or "").lower().replace(",", " ").split()))
    for group in set(groups) - set(GROUPS):
        raise Invalid(f"usage cannot be reported by {group[:80]!r}: {nearest(group, list(GROUPS))}")
    return Question(
        first.isoformat(),
        last.isoformat(),
        groups or GROUPS,
        member if member in (None, OPERATOR) else parse_email(member),
        None if workspace is None else parse_place(workspace),
    )
