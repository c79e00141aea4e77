"""Routes for SSH into a workspace: the host key, attach tokens, and the tunnel that they open."""

from datetime import datetime

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from appliance.errors import Forbidden, Invalid
from appliance.wire import hostd
from daemons.control.api.common import App, Arrived, Attacher, Body, OrgName, SignedIn, Worker, moment
from daemons.control.api.entrances import handed_over
from daemons.control.directory import Workspace
from daemons.control.identity.accounts import Caller

router = APIRouter(tags=["attach"])

TOKEN_SECONDS = 12 * 3600


class HostKey(BaseModel):
    key: str = Field(description="As OpenSSH writes it.")


class NewAttachToken(Body):
    seconds: int = Field(TOKEN_SECONDS, ge=1, le=TOKEN_SECONDS)


class AttachToken(BaseModel):
    id: str
    secret: str
    expires: datetime


@router.get("/ssh-host-key")
def show_host_key(app: App, _: SignedIn) -> HostKey:
    return HostKey(key=app.context.ask_hostd(hostd.ReadHostKey(), hostd.PublicHostKey).line)


def _require_right(app: App, caller: Caller, workspace: Workspace) -> None:
    try:
        app.entrances.right(caller, workspace, "attach")
    except Forbidden:
        app.entrances.enter(caller, workspace, "attach")  # Which refuses on the record.


@router.post("/orgs/{org}/workspaces/{name}/attach-tokens", status_code=201)
def create_attach_token(
    app: App, caller: Worker, arrival: Arrived, org: OrgName, name: str, body: NewAttachToken | None = None
) -> AttachToken:
    """It opens this workspace's tunnel and nothing else, and ends no later than the sign-in that asks for it."""
    workspace = app.context.directory.workspace(org, name)
    if caller.session is None:
        raise Invalid("SSH goes through the front door; sign in with `appliance login URL`")
    _require_right(app, caller, workspace)
    seconds = body.seconds if body else TOKEN_SECONDS
    issued = app.sessions.begin(
        caller, "attach", "session", f"SSH to {workspace.name}", arrival.address, seconds, workspace_id=workspace.id
    )
    return AttachToken(id=issued.session.id, secret=issued.secret, expires=moment(issued.session.expires))


@router.get("/orgs/{org}/workspaces/{name}/tunnel", status_code=101, response_class=Response)
def open_tunnel(app: App, caller: Attacher, arrival: Arrived, org: OrgName, name: str) -> Response:
    """A WebSocket whose binary frames carry SSH. A stopped workspace is started."""
    workspace = app.context.directory.workspace(org, name)
    return handed_over(app, caller, arrival, workspace, "attach")
