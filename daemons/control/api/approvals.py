"""Routes for the approvals inbox."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from appliance.durations import parse_duration
from appliance.errors import Forbidden, Invalid
from appliance.policy.roles import Need
from appliance.wire.chat import Waiting
from daemons.control.api.common import App, Body, OrgName, SignedIn, moment
from daemons.control.chat import waiting
from daemons.control.git import checks
from daemons.control.identity.accounts import Caller
from daemons.control.inbox import Request
from daemons.control.refusals import Reach

router = APIRouter(tags=["approvals"])


class Grant(Body):
    scope: Reach = "workspace"
    duration: str | None = Field(None, description="Left out, the grant is for good.", examples=["1h"])
    port: int | None = Field(None, ge=1, le=65535, description="For a refused lookup, which shows no port.")


class Granted(BaseModel):
    rule: str


class RequestView(BaseModel):
    id: str
    kind: str
    summary: str
    org: str
    workspace: str
    subject: str
    state: str
    created: datetime
    decided_by: str | None
    own: bool = Field(description="Whether it is the caller's, who then cannot allow it, unless it is an agent's.")


class RequestDetail(RequestView):
    detail: str | None = Field(description="For a push that has not landed, or an agent's call: why, and what.")


def view_of(app: App, caller: Caller, request: Request) -> RequestView:
    return RequestView(
        id=request.id,
        kind=request.kind,
        summary=request.summary,
        org=app.context.directory.org_of(request.org_id).name,
        workspace=app.inbox.workspace(request).name,
        subject=request.subject,
        state=request.state,
        created=moment(request.created),
        decided_by=request.decided_by,
        own=caller.member_id is not None and request.requester_id == caller.member_id,
    )


def visible_requests(app: App, caller: Caller, org: str, decided: bool = False) -> list[Request]:
    orgs = app.context.directory.orgs(org)
    requests = (request for found in orgs for request in app.inbox.requests(found, only_pending=not decided))
    stored = [request for request in requests if caller.oversees or request.requester_id == caller.member_id]
    return sorted(stored + waiting.requests(app.chats, caller, orgs), key=lambda request: request.created)


def _waiting(app: App, caller: Caller, org: str, request_id: str) -> Waiting | None:
    """The agent's request with that id, if it is one of those."""
    if not request_id.startswith(waiting.PREFIX):
        return None
    return waiting.find(app.chats, caller, app.context.directory.orgs(org), request_id)


def _require_no_terms(body: Grant, what: str) -> None:
    if (body.scope, body.duration, body.port) != ("workspace", None, None):
        raise Invalid(f"an approval is for that one {what}: it takes no scope, length of time or port")


@router.get("/{org}/approvals")
def list_requests(app: App, caller: SignedIn, org: OrgName, decided: bool = False) -> list[RequestView]:
    """Those that are pending, and with `decided` those of the last week too."""
    return [view_of(app, caller, request) for request in visible_requests(app, caller, org, decided)]


@router.get("/{org}/approvals/{request_id}")
def show_request(app: App, caller: SignedIn, org: OrgName, request_id: str) -> RequestDetail:
    if call := _waiting(app, caller, org, request_id):
        return RequestDetail(**view_of(app, caller, waiting.as_request(call)).model_dump(), detail=call.detail)
    request = app.inbox.get(app.context.directory.orgs(org), request_id)
    view = view_of(app, caller, request)
    if not (view.own or caller.oversees):
        raise Forbidden(f"{request.id} is another member's request")
    # A diff is source code, which an auditor has no need of.
    detail = app.push_checks.detail(request) if view.own or caller.administers else None
    return RequestDetail(**view.model_dump(), detail=detail)


@router.post("/{org}/approvals/{request_id}/allow")
def allow_request(app: App, caller: SignedIn, org: OrgName, request_id: str, body: Grant) -> Granted:
    """An agent's request is its workspace's owner's to decide, and any other is an admin's."""
    if call := _waiting(app, caller, org, request_id):
        _require_no_terms(body, "call")
        waiting.decide(app.chats, caller, call, "allow")
        return Granted(rule=call.summary)
    caller.standing.require(Need.ADMINISTER, changes=True)
    request = app.inbox.get(app.context.directory.orgs(org), request_id)
    if request.kind == checks.KIND:
        _require_no_terms(body, "push")
        app.inbox.close(caller, request, "allowed")
        return Granted(rule=request.summary)
    seconds = None if body.duration is None else parse_duration(body.duration)
    return Granted(rule=app.refusals.grant(caller, request, body.scope, seconds, body.port))


@router.post("/{org}/approvals/{request_id}/deny", status_code=204)
def deny_request(app: App, caller: SignedIn, org: OrgName, request_id: str) -> None:
    if call := _waiting(app, caller, org, request_id):
        waiting.decide(app.chats, caller, call, "deny")
        return
    caller.standing.require(Need.ADMINISTER, changes=True)
    app.inbox.close(caller, app.inbox.get(app.context.directory.orgs(org), request_id), "denied")
    app.context.journal.settle()
