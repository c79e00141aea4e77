"""The agent's approvals, as the inbox shows them. They are not stored here, so none outlasts its turn."""

from contextlib import suppress

import msgspec
from anyio import from_thread

from appliance.errors import NotFound, Unavailable
from appliance.wire import chat
from daemons.control.chat.access import Access
from daemons.control.chat.relay import perform, request_for
from daemons.control.directory import Org
from daemons.control.identity.accounts import Caller
from daemons.control.inbox import Request

KIND = "agent"
PREFIX = "approval_"


def _theirs(access: Access, caller: Caller, orgs: list[Org], approval_id: str | None = None) -> list[chat.Waiting]:
    """Only whoever can answer one sees it, since it quotes the chat."""
    every = access.ask(chat.ListWaiting(approval_id), chat.AllWaiting, 1, patience=0).approvals
    ids = {org.id for org in orgs}
    return [each for each in every if each.seat.org.id in ids and access.may(caller, each.seat, "work")]


def as_request(waiting: chat.Waiting) -> Request:
    seat = waiting.seat
    facts = waiting.thread_id, f"{seat.workspace}: {waiting.summary}", "pending", waiting.created
    return Request(waiting.id, seat.org.id, KIND, seat.workspace_id, seat.owner_id, *facts)


def requests(access: Access, caller: Caller, orgs: list[Org]) -> list[Request]:
    with suppress(Unavailable):
        return [as_request(each) for each in _theirs(access, caller, orgs) if access.owns(caller, each.seat)]
    return []


def find(access: Access, caller: Caller, orgs: list[Org], approval_id: str) -> chat.Waiting:
    for waiting in _theirs(access, caller, orgs, approval_id):
        access.record(caller, waiting.seat, "read", waiting.thread_id)
        return waiting
    raise NotFound("no approval of yours with that id is waiting; it may have been settled")


def decide(access: Access, caller: Caller, waiting: chat.Waiting, decision: str) -> None:
    request = request_for(access, caller, waiting.seat, "work", "POST", f"/v1/approvals/{waiting.id}")
    from_thread.run(perform, request, msgspec.json.encode({"decision": decision}))
