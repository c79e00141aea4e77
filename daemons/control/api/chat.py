"""Routes of hosted chat: each workspace's Runtime API, and its history as a whole."""

import re
from datetime import datetime
from typing import Annotated, Literal

from anyio import from_thread
from fastapi import APIRouter, Query, Request, Response
from msgspec.structs import replace
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from appliance.wire import chat
from appliance.wire.calls import Done
from daemons.control.api.common import App, OrgName, SignedIn, Worker, moment
from daemons.control.chat.relay import perform, relay, request_for
from daemons.control.identity.accounts import Caller

router = APIRouter(tags=["chat"])

RUNTIME = re.compile(r"/v1/orgs/[^/]+/workspaces/[^/]+/agent/v1/")
"""Errors below it have the Runtime API's form, which is why it is not in the OpenAPI description."""
_RUNTIME = "/{org}/workspaces/{name}/agent/v1/{route:path}"
_THREAD = re.compile(r"(?:threads|sessions)/([^/]+)")

ThreadId = Annotated[str | None, Query(pattern=r"^thr_[0-9a-f]{16}$", description="Left out, every thread.")]


class HistoryView(BaseModel):
    org: str
    workspace: str
    id: str = Field(description="The workspace's. It stands in for the name, also once the workspace is removed.")
    owner: str | None
    removed: bool
    size_bytes: int
    updated: datetime
    readable: bool
    deletable: bool


def _admitted(app: App, caller: Caller, org: str, name: str, method: str, route: str) -> chat.Serve:
    access, path = app.chats, f"/v1/{route}"
    seat, thread = access.seat(org, name), (found := _THREAD.match(route)) and found[1]
    if method in ("GET", "DELETE"):
        action: Literal["read", "delete"] = "read" if method == "GET" else "delete"
        access.require(caller, seat, action)
        access.record(caller, seat, action, thread)
        return request_for(access, caller, seat, action, method, path)
    access.require(caller, seat, "work")
    # Root alone works in another's workspace, and the replies quote what is there.
    access.record(caller, seat, "read", thread)
    workspace = app.entrances.workspace(seat.workspace_id)
    if chat.STARTS_TURN.match(path):
        app.workspaces.wake(caller, workspace)
    offers = [] if route.startswith("approvals/") or route.endswith("/interrupt") else access.offers(workspace)
    clone = app.images.setups.of(workspace.id)[0].folder
    return replace(request_for(access, caller, seat, "work", method, path), offers=offers, clone=clone)


async def _pass_on(app: App, caller: Caller, org: str, name: str, route: str, request: Request) -> Response:
    body = await request.body()
    admitted = await run_in_threadpool(_admitted, app, caller, org, name, request.method, route)
    headers = [each for each in request.headers.raw if each[0] == b"last-event-id"]
    return await relay(replace(admitted, query=request.scope["query_string"], headers=headers), body)


@router.get(_RUNTIME, include_in_schema=False)
async def read_runtime(app: App, caller: SignedIn, org: OrgName, name: str, route: str, request: Request) -> Response:
    return await _pass_on(app, caller, org, name, route, request)


@router.api_route(_RUNTIME, methods=["POST", "PATCH"], include_in_schema=False)
async def use_runtime(app: App, caller: Worker, org: OrgName, name: str, route: str, request: Request) -> Response:
    return await _pass_on(app, caller, org, name, route, request)


@router.delete(_RUNTIME, include_in_schema=False)
async def trim_runtime(app: App, caller: SignedIn, org: OrgName, name: str, route: str, request: Request) -> Response:
    return await _pass_on(app, caller, org, name, route, request)


@router.get("/{org}/chats")
def list_histories(app: App, caller: SignedIn, org: OrgName) -> list[HistoryView]:
    """One for each workspace that has had a chat. Admins and auditors see that it exists, even if it is private."""
    access = app.chats
    return [
        HistoryView(
            org=seat.org.name,
            workspace=seat.workspace,
            id=seat.workspace_id,
            owner=seat.owner,
            removed=access.workspace(seat) is None,
            size_bytes=history.size_bytes,
            updated=moment(history.updated),
            readable=access.may(caller, seat, "read"),
            deletable=access.may(caller, seat, "delete"),
        )
        for history in sorted(access.histories(org), key=lambda each: -each.updated)
        if access.owns(caller, seat := history.seat) or caller.oversees
    ]


@router.get(
    "/{org}/chats/{name}/export", response_class=Response, responses={200: {"content": {"application/x-ndjson": {}}}}
)
def export_history(app: App, caller: SignedIn, org: OrgName, name: str, thread: ThreadId = None) -> Response:
    """JSON lines: each thread, followed by its turns, each followed by its items."""
    seat = app.chats.seat(org, name)
    request = request_for(app.chats, caller, seat, "read", "GET", "/export")
    app.chats.record(caller, seat, "export", thread)
    answer = from_thread.run(relay, replace(request, query=f"thread={thread}".encode() * bool(thread)))
    answer.headers["content-disposition"] = f'attachment; filename="chat-{thread or seat.workspace}.jsonl"'
    return from_thread.run(answer.or_raise)


@router.delete("/{org}/chats/{name}", status_code=204)
def delete_history(app: App, caller: SignedIn, org: OrgName, name: str, thread: ThreadId = None) -> None:
    """Deleting every thread also ends their turns. The record keeps its events."""
    seat = app.chats.seat(org, name)
    request = request_for(app.chats, caller, seat, "delete", "DELETE", f"/v1/sessions/{thread}")
    app.chats.record(caller, seat, "delete", thread)
    if thread:
        from_thread.run(perform, request)
    else:
        app.chats.ask(chat.Erase(seat.org.id, seat.workspace_id), Done)
