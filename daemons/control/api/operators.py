"""Routes for operators, and for the rights that only they give."""

from fastapi import APIRouter
from pydantic import Field

from daemons.control.api.account import Identity, identity_of
from daemons.control.api.common import App, Arrived, Body, Operator, OrgName
from daemons.control.api.people import LinkView, link_view, require_in_person
from daemons.control.identity.rights import Right

router = APIRouter(tags=["identity"])


class NewOperatorLink(Body):
    email: str | None = Field(None, description="An operator to reset. Left out, the link makes a new one.")


class Held(Body):
    held: bool


@router.get("/operators")
def list_operators(app: App, _: Operator) -> list[Identity]:
    return list(map(identity_of, app.context.accounts.where("operator")))


@router.post("/operators/links", status_code=201)
def make_operator_link(app: App, caller: Operator, arrival: Arrived, body: NewOperatorLink) -> LinkView:
    require_in_person(caller)
    whose = None if body.email is None else app.context.accounts.operator(body.email)
    return link_view(arrival, *app.links.make(caller, whose))


@router.put("/operators/{email:path}/rights/{right}", status_code=204)
def set_operators_right(app: App, caller: Operator, email: str, right: Right, body: Held) -> None:
    """Root on the host is always an operator, so the last one can go too."""
    require_in_person(caller)
    app.rights.set(caller, app.context.accounts.operator(email), right, body.held)


@router.put("/orgs/{org}/members/{email:path}/rights/{right}", status_code=204)
def set_members_right(app: App, caller: Operator, org: OrgName, email: str, right: Right, body: Held) -> None:
    require_in_person(caller)
    app.rights.set(caller, app.context.accounts.of(app.context.directory.member(org, email)), right, body.held)
