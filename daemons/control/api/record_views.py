"""What the record's routes take and give."""

from datetime import date, datetime
from typing import Annotated, Any

from fastapi import Depends, Query
from pydantic import BaseModel, Field

from appliance.policy.rehearsal import Attempt
from appliance.policy.spend import Heading, Totals

_TIME = "A day, a time like 2027-01-31T14:00Z, or a time ago like 7d."


async def _filters(
    since: Annotated[str | None, Query(description=_TIME)] = None,
    until: Annotated[str | None, Query(description=f"{_TIME} A day is included, and a time is not.")] = None,
    type: Annotated[str | None, Query(description="How the type starts, or several such, parted by commas.")] = None,
    member: Annotated[str | None, Query(description="Who acted, or who was acted on.")] = None,
    workspace: str | None = None,
    outcome: Annotated[str | None, Query(description="ok, allow, observe, deny or error.")] = None,
) -> dict[str, str | None]:
    return {"since": since, "until": until, "type": type, "member": member, "workspace": workspace, "outcome": outcome}


Filters = Annotated[dict[str, str | None], Depends(_filters)]
ChainName = Annotated[str | None, Query(description="For an operator, under `-`: `platform`, or an organisation's id.")]


class EventPage(BaseModel):
    events: list[dict[str, Any]] = Field(description="Newest first.")
    next: str | None = Field(description="The `cursor` of the next page, if there is one.")
    indexing: bool = Field(description="The index is catching up, so some events may be missing.")


class Figures(BaseModel):
    bytes_out: int
    bytes_in: int
    connections: int
    refusals: int


class DayFigures(Figures):
    day: date


class HostFigures(Figures):
    host: str


class EgressTotals(BaseModel):
    days: list[DayFigures] = Field(description="Each day in UTC, oldest first.")
    hosts: list[HostFigures] = Field(description="Those with the most bytes.")
    refused_hosts: list[HostFigures] = Field(description="Those with the most refusals.")


class _FromRecord(BaseModel):
    org: str
    horizon: datetime | None = Field(description="Up to when retention has dropped the record, if it has.")


class UsageInRecord(_FromRecord):
    rows: list[tuple[Heading, Totals]]


class AttemptsInRecord(_FromRecord):
    attempts: list[tuple[Attempt, int]]


class CollectorView(BaseModel):
    name: str
    address: str
    waiting: int = Field(description="How many events it has yet to confirm.")
    delivered: datetime | None
    problem: str | None
