"""A thread as the client shows it: its latest entries with their Markdown parsed, and then each change."""

from typing import Any

import msgspec
from starlette.responses import Response

from appliance.agent.api.calls import Call, route
from appliance.agent.api.streams import event_stream, frames
from appliance.agent.api.threads import THREAD
from appliance.agent.conversation import Usage
from appliance.agent.records import UNFINISHED, Turn
from appliance.agent.store.events import Stored
from appliance.agent.store.store import Store
from appliance.agent.web.trees import Growing, trees
from appliance.errors import NotFound

PAGE = 80
_PAGE_CHARACTERS = 200_000
_PASSED_ON = ("thread.updated", "turn.started", "turn.usage", "approval.required", "approval.decided")

Entry = dict[str, Any]
"""An item, or the end of a turn."""


class _Earlier(msgspec.Struct):
    before: str


def _frame(name: str, payload: object) -> bytes:
    return b"data: %s\n\n" % msgspec.json.encode({"event": name, "payload": payload})


def _ending(turn: dict[str, Any]) -> Entry:
    kept = ("id", "status", "error", "usage", "duration_ms", "effective_model", "mode")
    return {"kind": "turn_end"} | {name: turn[name] for name in kept}


class _View:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._growing: dict[str, Growing] = {}

    def page(self, turns: list[Turn], before: str | None = None) -> dict[str, Any]:
        places = [(turn, each) for turn in turns for each in turn.item_ids + [turn.id] * bool(turn.ended_at)]
        if before is not None:
            ids = [each for _, each in places]
            if before not in ids:
                raise NotFound("the thread has no such item")
            del places[ids.index(before) :]
        entries, size, items = list[Entry](), 0, dict[str, Any]()
        while places and len(entries) < PAGE and size < _PAGE_CHARACTERS:
            turn, each = places.pop()
            if each == turn.id:
                entries.append(_ending(msgspec.to_builtins(turn)))
                continue
            if each not in items:
                items = {item.id: item for item in self._store.threads.items(turn)}
            size += len(items[each].detail)
            entries.append(self._entry(msgspec.to_builtins(items[each])))
        return {"entries": entries[::-1], "more": bool(places)}

    def _entry(self, item: dict[str, Any]) -> Entry:
        if item["kind"] == "agent_message" and item["status"] in UNFINISHED:
            self._growing[item["id"]] = growing = Growing()
            item["change"] = growing.add(item["detail"])
        elif item["kind"] == "agent_message":
            self._growing.pop(item["id"], None)
            item["change"] = {"from": 0, "blocks": trees(item["detail"]), "text": ""}
        return item

    def frame(self, stored: Stored) -> bytes:
        event = msgspec.json.decode(stored.data)
        payload, item_id = event["payload"], event["item_id"]
        if stored.name == "item.delta":
            growing = self._growing.get(item_id)
            change = growing.add(payload["delta"]) if growing else {"text": payload["delta"]}
            return _frame("change", change | {"id": item_id})
        if stored.name.startswith("item."):
            return _frame("entry", self._entry(payload["item"]))
        if stored.name == "turn.completed":
            return _frame("entry", _ending(payload["turn"]))
        return _frame(stored.name, payload) if stored.name in _PASSED_ON else b""


def view_thread(call: Call) -> Response:
    """Every connection starts from one moment's state, so a reload or a reconnection can miss or repeat nothing."""
    runtime, store = call.runtime, call.runtime.store
    runtime.close_abandoned(call["thread"])
    view = _View(store)
    with store.db.transaction(writing=False):
        thread, turns = store.threads.get(call["thread"]), store.threads.turns(call["thread"])
        since = store.events.latest(thread.id)
        snapshot = view.page(turns) | {
            "thread": thread,
            "running": next((turn.id for turn in turns if not turn.ended_at), None),
            "usage": sum((turn.usage for turn in turns), Usage()),
            "approvals": runtime.approvals.pending(thread.id),
        }
    return event_stream(frames(call.caller, thread.id, since, view.frame, _frame("snapshot", snapshot)))


def view_earlier(call: Call) -> dict[str, Any]:
    store = call.runtime.store
    with store.db.transaction(writing=False):
        turns = store.threads.turns(store.threads.get(call["thread"]).id)
        return _View(store).page(turns, call.query(_Earlier).before)


def view_activity(call: Call) -> dict[str, str]:
    waiting = {approval.thread_id for approval in call.runtime.approvals.pending()}
    return {thread_id: "waiting" if thread_id in waiting else "running" for thread_id in call.runtime.running}


ROUTES = [
    route("GET", f"{THREAD}/view", view_thread),
    route("GET", f"{THREAD}/view/earlier", view_earlier),
    route("GET", "/v1/activity", view_activity),
]
