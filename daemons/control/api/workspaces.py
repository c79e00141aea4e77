"""Routes for workspaces."""

import signal
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter
from pydantic import BaseModel, Field

from appliance.addresses import workspace_address
from appliance.errors import ApplianceError, Conflict, Forbidden
from appliance.git.names import Repository, parse_repository
from appliance.names import parse_email, parse_name
from appliance.text import inert
from appliance.wire import hostd
from appliance.wire.commands import Command
from daemons.control.api.common import App, Body, OrgName, SignedIn, Worker, moment, visible_workspace
from daemons.control.api.images import place_of
from daemons.control.api.jobs import JobView, job_view
from daemons.control.api.templates import Choices
from daemons.control.directory import Actor, Member, Org, Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.images.templates import Wish

router = APIRouter(tags=["workspaces"])

LARGEST_OUTPUT = 16 << 20
CLONE_SECONDS = 3600
# Apart from the other routes' threads, so that slow commands cannot keep a revocation waiting.
COMMAND_THREADS = CapacityLimiter(512)


class NewWorkspace(Choices):
    name: str
    owner: str | None = None
    template: str | None = Field(None, description="The other fields win over its choices.")
    wait: bool = Field(True, description="Whether to answer only once it is set up.")


class SizeView(BaseModel):
    name: str
    cpus: float
    memory_bytes: int
    disk_bytes: int


class WorkspaceView(BaseModel):
    id: str
    org: str
    name: str
    owner: str | None
    state: str
    problem: str | None
    address: str
    image: str
    docker: hostd.Docker
    size: SizeView
    created: datetime


class Created(WorkspaceView):
    setup: JobView | None = Field(description="Its dev container, dotfiles and the like. It opens even if these fail.")


class NewCommand(Body):
    command: list[str] = Field(min_length=1)
    stdin: str = ""
    env: dict[str, str] = {}
    timeout: float = Field(600, gt=0, le=86400, description="Seconds, after which the command is killed.")


class CommandResult(BaseModel):
    """Output is read as UTF-8; other bytes are replaced."""

    exit_status: int
    stdout: str
    stderr: str


def view(app: App, workspace: Workspace, running: dict[str, hostd.Running] | None = None) -> WorkspaceView:
    directory = app.context.directory
    org, docker = directory.org_of(workspace.org_id), app.workspaces.admission.docker(workspace)
    return _described(app, org, directory.owner(workspace), workspace, running, docker)


def _described(
    app: App,
    org: Org,
    owner: Member | None,
    workspace: Workspace,
    running: dict[str, hostd.Running] | None,
    docker: hostd.Docker,
) -> WorkspaceView:
    state, problem = workspace.state, app.workspaces.problems.get(workspace.id)
    if state == "running" and running is not None:
        found = running.get(workspace.id)
        state = ("paused" if found.paused else "running") if found else "failed" if problem else "starting"
    return WorkspaceView(
        id=workspace.id,
        org=org.name,
        name=workspace.name,
        owner=owner.email if owner else None,
        state=state,
        problem=problem[1] if problem else None,
        address=workspace_address(workspace.address_slot),
        image=workspace.image,
        docker=docker,
        size=SizeView(**app.workspaces.sizes.of(workspace)._asdict()),
        created=moment(workspace.created),
    )


def _running(app: App) -> dict[str, hostd.Running] | None:
    with suppress(ApplianceError):
        return app.context.survey(patience=0).running
    return None


@router.get("/{org}/workspaces")
def list_workspaces(app: App, caller: SignedIn, org: OrgName) -> list[WorkspaceView]:
    directory, running = app.context.directory, _running(app)
    docker = app.workspaces.admission.docker_of_many()
    return [
        _described(app, found, members.get(workspace.owner_id or ""), workspace, running, docker(workspace))
        for found in directory.orgs(org)
        for members in [{member.id: member for member in directory.members(found)}]
        for workspace in directory.workspaces(found)
        if caller.sees(workspace)
    ]


@router.post("/{org}/workspaces", status_code=201)
async def create_workspace(app: App, caller: Worker, org: OrgName, body: NewWorkspace) -> Created:
    """Returns once the workspace can run a command. If the repository cannot be cloned, there is no workspace."""
    return await to_thread.run_sync(_create, app, caller, org, body, limiter=COMMAND_THREADS)


def _create(app: App, caller: Caller, org: str, body: NewWorkspace) -> Created:
    caller, name = app.context.accounts.afresh(caller), parse_name(body.name, "workspace")
    found, owner = _home(app, caller, org, body.owner)
    wish = Wish(**body.model_dump(include=set(Wish.__struct_fields__)))
    wish = app.images.templates.resolved(found, wish, body.template)
    with app.images.setups.first_image(found, owner, wish) as image:
        workspace = app.workspaces.create(caller, found, name, owner, image, wish.size)
    try:
        if wish.repo:
            _clone(caller, workspace, parse_repository(wish.repo))
    except ApplianceError as error:
        app.workspaces.remove(caller, workspace)
        raise Conflict(f"{name} was not created, because {error}") from error
    job = app.images.setups.begin(caller, workspace, wish)
    if job and body.wait:
        job.ended.wait()
        workspace = app.entrances.workspace(workspace.id)
    setup = job_view(app, next(iter(app.images.jobs.where("id = ?", job.row.id)), job.row)) if job else None
    return Created(**view(app, workspace).model_dump(), setup=setup)


def _home(app: App, caller: Caller, org: str, email: str | None) -> tuple[Org, Member | None]:
    """With no owner named it is the caller's, or in an organisation that is not theirs, the operators'."""
    directory = app.context.directory
    if email is not None and parse_email(email) != caller.name and not caller.administers:
        raise Forbidden("only an admin can create a workspace for someone else")
    if email is not None:
        owner = directory.member(org, email)
        return directory.org_of(owner.org_id), owner
    return place_of(app, caller, org)


def _clone(caller: Actor, workspace: Workspace, repository: Repository) -> None:
    clone = NewCommand(command=["git", "clone", "--quiet", repository.url], timeout=CLONE_SECONDS)
    result = _capture(hostd.Exec(workspace.id, caller.name, clone.command, {"GIT_TERMINAL_PROMPT": "0"}), clone)
    if result.exit_status:
        said = inert("; ".join(result.stderr.strip().splitlines()[:3]).removeprefix("remote: appliance: "))[:1000]
        raise Conflict(f"{repository.short} could not be cloned: {said}")


@router.get("/{org}/workspaces/{name}")
def show_workspace(app: App, caller: SignedIn, org: OrgName, name: str) -> WorkspaceView:
    return view(app, visible_workspace(app, caller, org, name), _running(app))


@router.post("/{org}/workspaces/{name}/start")
def start_workspace(app: App, caller: Worker, org: OrgName, name: str) -> WorkspaceView:
    return view(app, app.workspaces.start(caller, visible_workspace(app, caller, org, name)))


@router.post("/{org}/workspaces/{name}/stop")
def stop_workspace(app: App, caller: Worker, org: OrgName, name: str) -> WorkspaceView:
    return view(app, app.workspaces.stop(caller, visible_workspace(app, caller, org, name)))


@router.delete("/{org}/workspaces/{name}", status_code=204)
def remove_workspace(
    app: App, caller: Worker, org: OrgName, name: str, purge: bool = False, id: str | None = None
) -> None:
    """Its volume and snapshots are kept for a week, unless an admin purges them. With `id`, only if it has that id."""
    if purge and not caller.administers:
        raise Forbidden("only an admin can purge a workspace; without that, it is removed and kept for a week")
    workspace = visible_workspace(app, caller, org, name)
    if id not in (None, workspace.id):
        raise Conflict(f"{workspace.name} is now the name of another workspace, so nothing was removed")
    app.workspaces.remove(caller, workspace, keep=not purge)


@router.post("/{org}/workspaces/{name}/exec")
async def run_command(app: App, caller: Worker, org: OrgName, name: str, body: NewCommand) -> CommandResult:
    """Run a command to its end, and return up to 16 MB of each stream."""

    def run() -> CommandResult:
        workspace = visible_workspace(app, caller, org, name)
        if caller.session:
            app.entrances.enter(caller, workspace, "stream")
        else:
            app.workspaces.wake(caller, workspace)
        request = hostd.Exec(workspace.id, caller.name, body.command, body.env)
        return _capture(request, body, lambda: app.entrances.require_still(caller, workspace, "stream"))

    return await to_thread.run_sync(run, limiter=COMMAND_THREADS)


def _capture(request: hostd.Exec, body: NewCommand, still: Callable[[], None] | None = None) -> CommandResult:
    stdout, stderr, stdin = bytearray(), bytearray(), body.stdin.encode()

    def keep(output: bytearray, data: bytes) -> None:
        output += data
        if len(output) > LARGEST_OUTPUT:
            raise Conflict(
                f"the command wrote over {LARGEST_OUTPUT >> 20} MB and was killed; send its output to a file"
            )

    with Command(request) as command:
        command.feed([stdin])
        try:
            exited = command.follow(
                [lambda data: keep(stdout, data), lambda data: keep(stderr, data)], body.timeout, still
            )
        except TimeoutError:
            command.signal(signal.SIGKILL)
            raise Conflict(f"the command was killed after {body.timeout:g} seconds; `timeout` sets that") from None
        except ApplianceError:
            command.signal(signal.SIGKILL)
            raise
    errors = stderr.decode(errors="replace") + exited.problem
    return CommandResult(exit_status=exited.status, stdout=stdout.decode(errors="replace"), stderr=errors)
