"""The page of what members' agents have reported."""

from fastapi import APIRouter, Response

from daemons.control.api import telemetry
from daemons.control.api.common import OrgName, Overseer
from daemons.control.console.pages import Page

router = APIRouter(include_in_schema=False)
TITLES = {
    "counters": "Features",
    "errors": "Errors",
    "surface": "Interfaces",
    "exit_class": "How runs ended",
    "providers": "Providers",
    "app_version": "Versions",
    "duration_bucket": "Length of runs",
    "turn_wall": "Length of turns",
    "os": "Systems",
    "panic": "Crashes, by part",
}


@router.get("/orgs/{org}/usage/telemetry")
def totals(page: Page, caller: Overseer, org: OrgName, days: telemetry.Days = 30) -> Response:
    found = telemetry.report_telemetry(page.app, caller, page.arrival, org, days)
    return page.show("telemetry", org, days=days, found=found, titles=TITLES)
