"""What the API's routes share: their services, their caller, and what each asks of that caller.

Every route names exactly one of the callers below. The application refuses to start otherwise.
"""

from datetime import UTC, datetime
from typing import Annotated, NamedTuple

from fastapi import Depends, Path, Request
from pydantic import BaseModel, ConfigDict

from appliance.errors import Forbidden, NotFound, Unauthenticated
from appliance.names import parse_name
from appliance.policy.roles import Need
from daemons.control.directory import ANY_ORG, Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.services import Services

SAFE_METHODS = ("GET", "HEAD")


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Arrival(NamedTuple):
    """What is known of a request before it is routed."""

    caller: Caller | None
    address: str
    origin: str
    """The console's, as this client reaches it."""
    upgrade: bool = False
    stranger: str = "you are not signed in; sign in with `appliance login URL`"
    """Why there is no caller."""


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _arrival(request: Request) -> Arrival:
    arrival: Arrival = request.scope["arrival"]
    return arrival


class Needs:
    def __init__(self, need: Need) -> None:
        self.need = need

    async def __call__(self, request: Request) -> Caller | None:
        arrival = await _arrival(request)
        if self.need is not Need.NOTHING:
            if arrival.caller is None:
                raise Unauthenticated(arrival.stranger)
            arrival.caller.standing.require(self.need, changes=request.method not in SAFE_METHODS)
        return arrival.caller


async def _org_name(
    request: Request,
    org: Annotated[str, Path(description=f"An organisation's name, or `{ANY_ORG}` for whichever one fits.")],
) -> str:
    """Anyone but an operator has one organisation, and learns nothing of the others."""
    arrival = await _arrival(request)
    caller = arrival.caller
    if caller is None:
        raise Unauthenticated(arrival.stranger)
    if caller.operator:
        return org
    assert caller.org
    if org != ANY_ORG and parse_name(org, "organisation") != caller.org.name:
        raise NotFound(
            f"you are in no organisation named {parse_name(org, 'organisation')}; yours is {caller.org.name}"
        )
    return caller.org.name


App = Annotated[Services, Depends(_services)]
Arrived = Annotated[Arrival, Depends(_arrival)]
OrgName = Annotated[str, Depends(_org_name)]

Anyone = Annotated[Caller | None, Depends(Needs(Need.NOTHING))]
SignedIn = Annotated[Caller, Depends(Needs(Need.SIGN_IN))]
InPerson = Annotated[Caller, Depends(Needs(Need.SESSION))]
Worker = Annotated[Caller, Depends(Needs(Need.WORK))]
Overseer = Annotated[Caller, Depends(Needs(Need.OVERSEE))]
Auditor = Annotated[Caller, Depends(Needs(Need.AUDIT))]
Admin = Annotated[Caller, Depends(Needs(Need.ADMINISTER))]
Operator = Annotated[Caller, Depends(Needs(Need.OPERATE))]
Attacher = Annotated[Caller, Depends(Needs(Need.ATTACH))]


def visible_workspace(app: Services, caller: Caller, org: str, name: str) -> Workspace:
    workspace = app.context.directory.workspace(org, name)
    if not caller.sees(workspace):
        raise Forbidden(f"{workspace.name} is another member's workspace")
    return workspace


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
