"""The page of members' own computers."""

from fastapi import APIRouter, Response

from appliance.policy.risks import COMPUTER_LIMITS
from daemons.control.api import computers, policy
from daemons.control.api.common import OrgName, SignedIn
from daemons.control.console.pages import Page

router = APIRouter(include_in_schema=False)


@router.get("/orgs/{org}/computers")
def list_computers(page: Page, caller: SignedIn, org: OrgName, q: str = "") -> Response:
    found = policy.show_policy(page.app, caller, org)
    every, wanted = computers.list_computers(page.app, caller, org), q.strip().lower()
    matching = [each for each in every if wanted in f"{each.name} {each.owner} {each.system}".lower()]
    return page.show(
        "computers",
        found.org,
        q=q,
        total=len(every),
        computers=page.slice(matching),
        granted=found.settings["computers.granted"].value == "true",
        enabled=found.settings["computers.enabled"].value == "true",
        limits=COMPUTER_LIMITS,
    )
