"""What the API's routes share."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Path, Request
from pydantic import BaseModel, ConfigDict

from daemons.control.directory import ANY_ORG, Actor
from daemons.control.services import Services


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


async def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


async def _caller() -> Actor:
    """Only root can open the operator's socket, which is the one that this API is served on."""
    return Actor()


App = Annotated[Services, Depends(_services)]
Caller = Annotated[Actor, Depends(_caller)]
OrgName = Annotated[str, Path(description=f"An organisation's name, or `{ANY_ORG}` for whichever one fits.")]


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(int(seconds), UTC)
