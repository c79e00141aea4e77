"""Routes into a workspace: its streams, its editor and its previews."""

from base64 import b64encode
from typing import Annotated

from fastapi import APIRouter, Path, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel

from appliance.addresses import BROKER_PORTS
from appliance.door.origins import EDITOR, ENTER_PATH, Site, parse_label
from appliance.errors import Invalid, NotFound
from appliance.wire import hostd
from appliance.wire.codec import encode
from appliance.wire.door import HANDOVER_HEADER, Purpose
from daemons.control.api.common import App, Arrival, Arrived, InPerson, OrgName, SignedIn, Worker, visible_workspace
from daemons.control.directory import Workspace
from daemons.control.identity.accounts import Caller
from daemons.control.services import Services

router = APIRouter(tags=["workspaces"])
browser_router = APIRouter(include_in_schema=False)

Port = Annotated[int, Path(ge=1, le=65535)]


class PortView(BaseModel):
    port: int
    url: str
    listening: bool
    shared: bool


class Addresses(BaseModel):
    editor: str
    ports: list[PortView]


class SharedPreview(BaseModel):
    org: str
    workspace: str
    owner: str | None
    port: int
    url: str


def handed_over(app: Services, caller: Caller, arrival: Arrival, workspace: Workspace, purpose: Purpose) -> Response:
    """The front door takes this reply as its cue to accept the WebSocket."""
    if not arrival.upgrade:
        app.entrances.right(caller, workspace, purpose)
        raise Invalid("this route takes a WebSocket")
    admission = app.entrances.hand_over(caller, workspace, purpose)
    return Response(headers={HANDOVER_HEADER: b64encode(encode(admission)).decode()})


@router.get("/{org}/workspaces/{name}/stream", status_code=101, response_class=Response)
def open_stream(app: App, caller: Worker, arrival: Arrived, org: OrgName, name: str) -> Response:
    """A WebSocket that runs one command or terminal. docs/api.md has its messages."""
    return handed_over(app, caller, arrival, app.context.directory.workspace(org, name), "stream")


def editor_url(arrival: Arrival, workspace_id: str) -> str:
    return Site(workspace_id, EDITOR).origin(arrival.origin) + "/"


def _port_view(arrival: Arrival, workspace: Workspace, port: int, listening: list[int], shared: list[int]) -> PortView:
    url = Site(workspace.id, port).origin(arrival.origin) + "/"
    return PortView(port=port, url=url, listening=port in listening, shared=port in shared)


def _listening(app: Services, workspace: Workspace) -> list[int]:
    reading = app.context.ask_hostd(hostd.Gauge([workspace.id]), hostd.Readings).by_workspace.get(workspace.id)
    return reading.ports if reading else []


@router.get("/{org}/workspaces/{name}/ports")
def list_ports(app: App, caller: SignedIn, arrival: Arrived, org: OrgName, name: str) -> Addresses:
    """The editor's address, and each port that is listened on, shared, or forwarded by its dev container."""
    workspace = visible_workspace(app, caller, org, name)
    listening, shared = _listening(app, workspace), app.entrances.shared(workspace)
    ports = sorted({*listening, *shared, *app.images.setups.of(workspace.id)[1].ports} - set(BROKER_PORTS))
    return Addresses(
        editor=editor_url(arrival, workspace.id),
        ports=[_port_view(arrival, workspace, port, listening, shared) for port in ports],
    )


@router.get("/{org}/workspaces/{name}/ports/{port}")
def show_port(app: App, caller: SignedIn, arrival: Arrived, org: OrgName, name: str, port: Port) -> PortView:
    workspace = visible_workspace(app, caller, org, name)
    return _port_view(arrival, workspace, port, _listening(app, workspace), app.entrances.shared(workspace))


@router.put("/{org}/workspaces/{name}/ports/{port}/shared", status_code=204)
def share_port(app: App, caller: Worker, org: OrgName, name: str, port: Port) -> None:
    """With everyone who is signed in to the organisation."""
    app.entrances.share(caller, visible_workspace(app, caller, org, name), port, True)


@router.delete("/{org}/workspaces/{name}/ports/{port}/shared", status_code=204)
def unshare_port(app: App, caller: Worker, org: OrgName, name: str, port: Port) -> None:
    """Returns once the others' connections are closed."""
    app.entrances.share(caller, visible_workspace(app, caller, org, name), port, False)


@router.get("/{org}/previews")
def list_shared_previews(app: App, _: SignedIn, arrival: Arrived, org: OrgName) -> list[SharedPreview]:
    directory, orgs = app.context.directory, {found.id: found.name for found in app.context.directory.orgs(org)}
    statement = "SELECT workspaces.*, port FROM shared_ports JOIN workspaces ON id = workspace_id ORDER BY name, port"
    rows = ((Workspace(*row[:-1]), row[-1]) for row in app.context.store.execute(statement))
    return [
        SharedPreview(
            org=orgs[workspace.org_id],
            workspace=workspace.name,
            owner=owner.email if (owner := directory.owner(workspace)) else None,
            port=port,
            url=Site(workspace.id, port).origin(arrival.origin) + "/",
        )
        for workspace, port in rows
        if workspace.org_id in orgs and workspace.state == "running"
    ]


@browser_router.get("/enter")
def enter_site(app: App, caller: InPerson, arrival: Arrived, to: str, state: str, path: str = "/") -> Response:
    """Where the front door sends a browser that has no pass for an editor or preview."""
    site = parse_label(to)
    if site is None:
        raise NotFound("there is no such workspace")
    app.entrances.enter(caller, app.entrances.workspace(site.workspace_id), site.purpose, site.port)
    code = app.entrances.code_for(caller, site, state, path)
    return RedirectResponse(f"{site.origin(arrival.origin)}{ENTER_PATH}?code={code}", 303)
