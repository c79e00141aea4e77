"""The pages of members, and of one's own account."""

from contextlib import suppress

from fastapi import APIRouter, Response

from appliance.errors import Forbidden
from appliance.policy.roles import SCOPES, Need
from daemons.control.api import account, people, sso
from daemons.control.api.common import InPerson, OrgName, Overseer
from daemons.control.console.pages import Page
from daemons.control.directory import ANY_ORG
from daemons.control.identity.passwords import SHORTEST

router = APIRouter(include_in_schema=False)


@router.get("/orgs/{org}/members")
def members(page: Page, caller: Overseer, org: OrgName, q: str = "") -> Response:
    every, wanted = people.list_members(page.app, caller, org), q.strip().lower()
    matching = [each for each in every if wanted in f"{each.email} {each.name.lower()} {each.role}"]
    provider = next(iter(sso.list_providers_of_identity(page.app, caller, page.arrival, org)), None)
    return page.show("members", org, q=q, total=len(every), members=page.slice(matching), provider=provider)


@router.get("/orgs/{org}/members/{email:path}")
def member(page: Page, caller: Overseer, org: OrgName, email: str) -> Response:
    found = page.app.context.directory.member(org, email)
    view = next(each for each in people.list_members(page.app, caller, org) if each.id == found.id)
    manages, sessions = False, None
    if page.can(Need.ADMINISTER) and page.can(Need.SESSION):
        sessions = page.slice(account.list_sessions(page.app, caller, org, email))
        with suppress(Forbidden):
            caller.require_above(page.app.context.accounts.of(found))
            manages = True
    return page.show("member", view.org, member=view, manages=manages, sessions=sessions)


@router.get("/account")
def own_account(page: Page, caller: InPerson) -> Response:
    caller.own()
    sessions = account.list_sessions(page.app, caller, caller.org.name if caller.org else ANY_ORG)
    return page.show(
        "account",
        identity=account.who_am_i(caller),
        sessions=page.slice([each for each in sessions if each.kind != "token"]),
        tokens=page.slice([each for each in sessions if each.kind == "token"], "tokens"),
        scopes=SCOPES,
        shortest=SHORTEST,
    )


@router.get("/account/second-factor")
def second_factor(page: Page, caller: InPerson) -> Response:
    return page.show("second_factor", offer=account.offer_second_factor(page.app, caller))
