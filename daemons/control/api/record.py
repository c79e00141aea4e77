"""Routes for reading the record. To an operator, the organisation `-` is every chain."""

from datetime import UTC, datetime, timedelta
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query, Response
from pydantic import Field
from starlette.concurrency import run_in_threadpool

from appliance.audit.export import Order
from appliance.audit.formats import FORMATS, FormatName
from appliance.audit.selection import EPOCH, fields_of, parse_selection
from appliance.audit.walk import Verdict
from appliance.errors import Unavailable
from appliance.wire import archive
from daemons.control.api.common import App, Auditor, Operator, OrgName, SignedIn
from daemons.control.api.record_streams import answer, streamed
from daemons.control.api.record_views import (
    AttemptsInRecord,
    ChainName,
    CollectorView,
    EgressTotals,
    EventPage,
    Filters,
    UsageInRecord,
)

router = APIRouter(tags=["record"])
host_router = APIRouter(tags=["record"])

_ZIP = "application/zip"
_JSON_LINES = FORMATS["json"].media_type


@host_router.get("/audit/keys")
def list_keys(app: App, _: SignedIn) -> list[str]:
    """The public keys that verify checkpoints and labels, newest first."""
    return app.record.ask(archive.ReadKeys(), archive.Texts).texts


@host_router.get("/audit/collectors")
def list_collectors(app: App, _: Operator) -> list[CollectorView]:
    found = app.record.ask(archive.Inspect(), archive.Inspected).collectors
    return [CollectorView(**msgspec.structs.asdict(each)) for each in found]


@router.get("/{org}/audit/events")
def search_events(
    app: App,
    caller: Auditor,
    org: OrgName,
    filters: Filters,
    chain: ChainName = None,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    cursor: str | None = None,
) -> EventPage:
    page = app.record.search(caller, app.record.chains(caller, org, chain), limit, cursor, **filters)
    return EventPage(events=list(map(fields_of, page.lines)), next=page.next, indexing=page.indexing)


@router.get("/{org}/audit/egress")
def egress_totals(
    app: App,
    caller: Auditor,
    org: OrgName,
    days: Annotated[int, Query(ge=1, le=366, description="How many, ending today.")] = 30,
    top: Annotated[int, Query(ge=1, le=100, description="How many hosts in each list.")] = 10,
) -> EgressTotals:
    """Bytes count on the day that their connection closed."""
    today = datetime.now(UTC).date()
    traffic = app.record.traffic(caller, app.record.chains(caller, org), today - timedelta(days - 1), today, top)
    return EgressTotals.model_validate(msgspec.to_builtins(traffic))


@router.post("/{org}/audit/checkpoint")
def make_checkpoints(app: App, caller: Auditor, org: OrgName, chain: ChainName = None) -> list[str]:
    """Sign now, and give each chain's checkpoint."""
    chains = app.record.chains(caller, org, chain)
    app.record.sign(caller, chains)
    return app.record.ask(archive.ReadCheckpoints(list(chains)), archive.Texts).texts


@router.get(
    "/{org}/audit/export",
    response_class=Response,
    responses={200: {"content": {kind: {} for kind in (_ZIP, *(each.media_type for each in FORMATS.values()))}}},
)
async def export(
    app: App,
    caller: Auditor,
    org: OrgName,
    filters: Filters,
    chain: ChainName = None,
    format: FormatName = "json",
    bundle: Annotated[bool, Query(description="A zip archive that also holds the checkpoints and proofs.")] = False,
    extends: Annotated[
        list[Annotated[int, Field(ge=1, lt=1 << 62)]] | None,
        Query(max_length=1000, description="Sizes of earlier checkpoints, which the proofs must then cover."),
    ] = None,
    fresh: Annotated[bool, Query(description="If false, it ends at the last checkpoint that there is.")] = True,
) -> Response:
    """Oldest first, chain after chain. `appliance audit verify` reads a bundle of JSON as it is."""
    selection = parse_selection(**filters)
    chains = await run_in_threadpool(app.record.chains, caller, org, chain)
    await run_in_threadpool(app.record.note_export, caller, chains, format, **filters)
    try:
        if fresh:
            await run_in_threadpool(app.record.sign, caller, chains)
    except Unavailable as error:
        raise Unavailable(f"{error}. What was signed before can be exported with --last-signed") from None
    name = (next(org or chain for chain, org in chains.items()) if len(chains) == 1 else "all") + "-record"
    suffix, media_type = ("zip", _ZIP) if bundle else FORMATS[format][:2]
    verb = archive.Export(Order(list(chains), selection, format, extends or [], as_it_is=not fresh), bundle)
    return await streamed(app, caller, verb, media_type, f"{name}-{datetime.now(UTC):%Y%m%d-%H%M%S}.{suffix}")


@router.get("/{org}/audit/tail", response_class=Response, responses={200: {"content": {_JSON_LINES: {}}}})
async def tail(
    app: App,
    caller: Auditor,
    org: OrgName,
    filters: Filters,
    chain: ChainName = None,
    lines: Annotated[int, Query(ge=0, le=100_000)] = 200,
    follow: Annotated[
        bool, Query(description="Go on with new lines, and an empty one after 20 quiet seconds.")
    ] = False,
) -> Response:
    """The newest stored lines, oldest first."""
    selection = parse_selection(**filters)
    chains = await run_in_threadpool(app.record.chains, caller, org, chain)
    await run_in_threadpool(app.record.note_reading, caller, chains, "tail", **filters)
    verb = archive.Tail(list(chains), selection, lines, follow, caller.operator and len(chains) > 1)
    return await streamed(app, caller, verb, _JSON_LINES)


@router.get("/{org}/audit/verify")
async def verify(app: App, caller: Auditor, org: OrgName, chain: ChainName = None) -> list[Verdict]:
    """The host's own check of its chains. To trust the host with nothing, verify an export."""
    chains = await run_in_threadpool(app.record.chains, caller, org, chain)
    await run_in_threadpool(app.record.note_reading, caller, chains, "verify")
    return (await answer(app, caller, archive.Verify(list(chains)), archive.Verdicts)).verdicts


@router.get("/{org}/audit/usage")
async def recorded_usage(app: App, caller: Auditor, org: OrgName, since: str | None = None) -> list[UsageInRecord]:
    """Each organisation's model calls, added up by day. It may hold some from before `since`."""
    start, reports = parse_selection(since=since).since or EPOCH, []
    for found in await run_in_threadpool(app.context.directory.orgs, org):
        await run_in_threadpool(app.record.note_reading, caller, {found.id: found.name}, "usage", since=since)
        sums = await answer(app, caller, archive.SumUsage(found.id, start), archive.UsageSums)
        reports.append(UsageInRecord(org=found.name, horizon=sums.horizon, rows=sums.rows))
    return reports


@router.get("/{org}/audit/attempts")
async def recorded_attempts(app: App, caller: Auditor, org: OrgName, since: str = "7d") -> AttemptsInRecord:
    """Each different connection that policy judged, with how often it was made."""
    start = parse_selection(since=since).since or EPOCH
    found = await run_in_threadpool(app.context.directory.org, org)
    await run_in_threadpool(app.record.note_reading, caller, {found.id: found.name}, "attempts", since=since)
    listed = await answer(app, caller, archive.ListAttempts(found.id, start), archive.Attempts)
    return AttemptsInRecord(org=found.name, horizon=listed.horizon, attempts=listed.attempts)
