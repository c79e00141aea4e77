"""Routes for what workspaces are doing: what they use, and what they were refused."""

from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from daemons.control.api.common import App, OrgName, SignedIn, moment, visible_workspace

router = APIRouter(tags=["workspaces"])

MOST_GAUGED = 100


class Use(BaseModel):
    used: float | None
    limit: float


class ResourceView(BaseModel):
    workspace: str
    cpus: Use = Field(description="Since the last reading. `used` is null if there was none in the past minute.")
    memory_bytes: Use
    disk_bytes: Use
    processes: Use


class RefusalView(BaseModel):
    time: datetime
    reason: str
    sequel: str | None = Field(description="What has come of it since.")
    request: str | None = Field(description="The request for it, while that waits.")


@router.get("/{org}/resources")
def list_resources(
    app: App, caller: SignedIn, org: OrgName, workspace: Annotated[list[str], Query(max_length=MOST_GAUGED)]
) -> list[ResourceView]:
    """What the named workspaces use. Those that are not running are left out."""
    names = {found.id: found for name in workspace for found in [visible_workspace(app, caller, org, name)]}
    return [
        ResourceView(
            workspace=names[workspace_id].name,
            cpus=Use(used=cpus, limit=size.cpus),
            memory_bytes=Use(used=reading.memory_bytes, limit=size.memory_bytes),
            disk_bytes=Use(used=reading.disk_bytes, limit=size.disk_bytes),
            processes=Use(used=reading.processes, limit=app.context.config.limits.processes),
        )
        for workspace_id, (reading, cpus) in app.gauges.read(list(names)).items()
        for size in [app.workspaces.sizes.of(names[workspace_id])]
    ]


@router.get("/{org}/workspaces/{name}/refusals")
def list_refusals(app: App, caller: SignedIn, org: OrgName, name: str) -> list[RefusalView]:
    """The last few, newest first. The record has them all."""
    return [
        RefusalView(
            time=moment(each.time), reason=each.reason, sequel=each.sequel or None, request=each.request or None
        )
        for each in reversed(app.refusals.latest(visible_workspace(app, caller, org, name)))
    ]
