"""Charts of spend and egress, and searching the record."""

from datetime import UTC, datetime, timedelta
from typing import Annotated
from urllib.parse import urlencode

from fastapi import APIRouter, Query, Response

from appliance.audit.events import PLATFORM_CHAIN, of_types, type_of
from appliance.audit.formats import FORMATS
from appliance.errors import Invalid, Unavailable
from appliance.policy.roles import Need
from daemons.control.api import models, record
from daemons.control.api.common import Auditor, OrgName, SignedIn
from daemons.control.api.record_views import Filters
from daemons.control.console import charts
from daemons.control.console.pages import ROWS, Page
from daemons.control.directory import ANY_ORG

router = APIRouter(include_in_schema=False)

RANKED = 8


@router.get("/orgs/{org}/usage")
def usage(page: Page, caller: SignedIn, org: OrgName, days: Annotated[int, Query(ge=2, le=90)] = 30) -> Response:
    org, last = page.app.context.directory.org(org).name, datetime.now(UTC).date()
    first = last - timedelta(days - 1)

    def added_up(by: str, figure: str = "cost_usd") -> dict[str, float]:
        return {str(row[by]): float(row[figure]) for row in rows.get(by, ())}

    # Each half has a daemon of its own, and is shown without the other.
    groups, span = ("model", "member" if caller.oversees else "workspace"), (first.isoformat(), last.isoformat())
    rows, egress, problems = {}, None, {}
    try:
        rows = {by: models.report_usage(page.app, caller, org, by, *span) for by in ("day", *groups)}
    except Unavailable as error:
        problems["spend"] = str(error)
    try:
        egress = record.egress_totals(page.app, caller, org, days, RANKED) if page.can(Need.AUDIT) else None
    except Unavailable as error:
        problems["egress"] = str(error)
    carried = {each.day.isoformat(): each.bytes_in + each.bytes_out for each in egress.days} if egress else {}
    return page.show(
        "usage",
        org,
        days=days,
        problems=problems,
        spend=charts.daily(added_up("day"), first, last),
        unpriced=sum(added_up("day", "unpriced_calls").values()),
        ranked={by: sorted(added_up(by).items(), key=lambda pair: -pair[1])[:RANKED] for by in groups},
        egress=egress,
        busiest=[(each.host, each.bytes_in + each.bytes_out) for each in egress.hosts] if egress else [],
        refused=[(each.host, each.refusals) for each in egress.refused_hosts] if egress else [],
        carried=charts.daily(carried, first, last, base=1024),
    )


@router.get("/orgs/{org}/audit")
def search(
    page: Page, caller: Auditor, org: OrgName, filters: Filters, platform: bool = False, cursor: str | None = None
) -> Response:
    scope, chain = (ANY_ORG, PLATFORM_CHAIN) if platform else (org, None)
    found, problem = None, None
    try:
        found = record.search_events(page.app, caller, scope, filters, chain, ROWS, cursor)
    except Invalid as error:
        problem = str(error)
    chosen = urlencode({name: value for name, value in (filters | {"chain": chain}).items() if value})
    types = {type_of(kind) for kind in of_types("")}
    return page.show(
        "audit",
        org,
        asked=filters,
        platform=platform,
        cursor=cursor,
        found=found,
        problem=problem,
        types=sorted(types | {each.partition(".")[0] for each in types}),
        formats=list(FORMATS),
        export=f"/v1/orgs/{scope}/audit/export?{chosen}",
    )
