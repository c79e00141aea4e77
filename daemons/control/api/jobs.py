"""Routes for long steps: imports, builds, and setting a workspace up."""

from datetime import datetime
from typing import Annotated

import anyio
from anyio import to_thread
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from appliance.errors import Forbidden
from daemons.control.api.common import App, Body, OrgName, SignedIn, Worker, moment, visible_workspace
from daemons.control.images import logs
from daemons.control.images.jobs import JobRow, Kind

router = APIRouter(tags=["images"])

WAIT_SECONDS = 1
_LOOK_SECONDS = 0.05


class JobView(BaseModel):
    id: str
    org: str
    kind: Kind
    subject: str = Field(description="The name of the image or workspace.")
    actor: str
    started: datetime
    state: str = Field(examples=["running", "done", "failed"])
    problem: str | None


class Progress(JobView):
    log: str = Field(description="The next lines. The log is whole once this is empty and the job has ended.")
    next: int


class Rebuild(Body):
    cache: bool = True
    devcontainer: str | None = Field(None, max_length=1000, description="Another file, from now on.")


def job_view(app: App, row: JobRow) -> JobView:
    fields = {name: getattr(row, name) for name in ("id", "kind", "subject", "actor", "state", "problem")}
    return JobView(**fields, org=app.context.directory.org_of(row.org_id).name, started=moment(row.started))


@router.get("/{org}/jobs")
def list_jobs(app: App, caller: SignedIn, org: OrgName, workspace: str | None = None) -> list[JobView]:
    """The latest imports and builds whose logs you may read, or one workspace's set-up and last start. Oldest first."""
    jobs = app.images.jobs
    if workspace is None:
        orgs = app.context.directory.orgs(org)
        rows = [row for found in orgs for row in jobs.where("org_id = ? AND workspace_id ISNULL", found.id)]
    else:
        rows = jobs.where("workspace_id = ?", visible_workspace(app, caller, org, workspace).id)
    readable = [job_view(app, row) for row in rows if jobs.may_read(caller, row)]
    if workspace and rows and not readable:
        raise Forbidden("a workspace's log is its owner's to read")
    return readable


@router.get("/{org}/jobs/{job_id}")
async def show_job(
    app: App, caller: SignedIn, org: OrgName, job_id: str, after: Annotated[int, Query(ge=0, lt=1 << 32)] = 0
) -> Progress:
    """Its log from `after`, which is an earlier answer's `next`. While it runs, this waits a second for news."""

    def look() -> Progress:
        row = app.images.jobs.find(caller, org, job_id)
        log, position = logs.read(row.log, after)
        return Progress(**job_view(app, row).model_dump(), log=log, next=position)

    progress, job = await to_thread.run_sync(look), app.images.jobs.running.get(job_id)
    if progress.log or progress.state != "running":
        return progress
    with anyio.move_on_after(WAIT_SECONDS):
        while job and not job.ended.is_set() and job.log.size <= after:
            await anyio.sleep(_LOOK_SECONDS)
    return await to_thread.run_sync(look)


@router.post("/{org}/jobs/{job_id}/cancel", status_code=204)
def cancel_job(app: App, caller: Worker, org: OrgName, job_id: str) -> None:
    """It ends within a second. One that has ended is left as it is."""
    if job := app.images.jobs.running.get(app.images.jobs.find(caller, org, job_id).id):
        job.cancelled_by = caller.name


@router.post("/{org}/workspaces/{name}/rebuild", status_code=202)
def rebuild_workspace(app: App, caller: Worker, org: OrgName, name: str, body: Rebuild) -> JobView:
    """Apply its devcontainer.json as that is now. If the image changes, only the home folder is kept."""
    workspace = visible_workspace(app, caller, org, name)
    app.entrances.right(caller, workspace, "stream")
    workspace = app.workspaces.start(caller, workspace)
    app.entrances.enter(caller, workspace, "stream")
    return job_view(app, app.images.setups.rebuild(caller, workspace, body.devcontainer, afresh=not body.cache).row)
