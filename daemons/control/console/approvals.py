"""The inbox, and one request with its diff."""

from fastapi import APIRouter, Response

from appliance.approvals import CUT_SHORT, omissions
from daemons.control.api import approvals
from daemons.control.api.common import OrgName, SignedIn
from daemons.control.chat import waiting
from daemons.control.console.pages import Page

router = APIRouter(include_in_schema=False)


@router.get("/orgs/{org}/approvals")
def inbox(page: Page, caller: SignedIn, org: OrgName, decided: bool = False) -> Response:
    requests = approvals.visible_requests(page.app, caller, org, decided)
    # New requests join at the end, so that no button moves from under a pointer.
    shown = page.slice([each for each in reversed(requests) if each.state != "pending"] if decided else requests)
    views = [approvals.view_of(page.app, caller, each) for each in shown.rows]
    return page.show("approvals", org, decided=decided, shown=shown, requests=views)


@router.get("/orgs/{org}/approvals/{request_id}")
def request(page: Page, caller: SignedIn, org: OrgName, request_id: str) -> Response:
    found = approvals.show_request(page.app, caller, org, request_id)
    if found.kind == waiting.KIND:
        return page.show("agent_approval", found.org, request=found, omitted=(found.detail or "").endswith(CUT_SHORT))
    return page.show("approval", found.org, request=found, omitted=omissions(found.detail or ""))
