"""Threads, turns and approvals."""

from typing import Any

from appliance.agent.api.calls import Call, route
from appliance.agent.changes import EDITABLE, Decision, Listing, parsed, picked, turn_request
from appliance.agent.records import Thread, Turn
from appliance.errors import Invalid

THREAD = "/v1/threads/{thread}"


def create_thread(call: Call) -> Thread:
    return call.runtime.create_thread(picked(call.body, EDITABLE), call.caller.actor)


def list_threads(call: Call) -> list[Thread]:
    asked = call.query(Listing)
    return call.runtime.store.threads.listed(asked.limit, asked.archived)


def show_thread(call: Call) -> dict[str, Any]:
    return call.runtime.detail(call["thread"])


def change_thread(call: Call) -> Thread:
    if not (changes := picked(call.body, EDITABLE)):
        raise Invalid(f"give at least one of {', '.join(sorted(EDITABLE))}")
    return call.runtime.update(call["thread"], changes)


def resume_thread(call: Call) -> Thread:
    call.runtime.close_abandoned(call["thread"])
    return call.runtime.store.threads.get(call["thread"])


def fork_thread(call: Call) -> Thread:
    return call.runtime.fork(call["thread"], owner=call.caller.actor)


def _with_thread(call: Call, turn: Turn) -> dict[str, Any]:
    return {"thread": call.runtime.store.threads.get(turn.thread_id), "turn": turn}


def compact_thread(call: Call) -> dict[str, Any]:
    return _with_thread(call, call.runtime.compact(call["thread"], call.caller.actor))


def start_turn(call: Call) -> dict[str, Any]:
    return _with_thread(call, call.runtime.start_turn(call["thread"], *turn_request(call.body), call.caller.actor))


def steer_turn(call: Call) -> Turn:
    return call.runtime.steer(call["thread"], call["turn"], call.body.get("prompt"))


def interrupt_turn(call: Call) -> Turn:
    return call.runtime.interrupt(call["thread"], call["turn"])


def decide_approval(call: Call) -> dict[str, Any]:
    return parsed(call.body, Decision).deliver(call.runtime.approvals, call["approval"], call.caller.actor)


ROUTES = [
    route("POST", "/v1/threads", create_thread, 201),
    route("GET", "/v1/threads", list_threads),
    route("GET", THREAD, show_thread),
    route("PATCH", THREAD, change_thread),
    route("POST", f"{THREAD}/resume", resume_thread),
    route("POST", f"{THREAD}/fork", fork_thread, 201),
    route("POST", f"{THREAD}/compact", compact_thread, 202),
    route("POST", f"{THREAD}/turns", start_turn, 201),
    route("POST", THREAD + "/turns/{turn}/steer", steer_turn),
    route("POST", THREAD + "/turns/{turn}/interrupt", interrupt_turn),
    route("POST", "/v1/approvals/{approval}", decide_approval),
]
