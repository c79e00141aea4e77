"""Saved conversations and what they used. A session is a thread in which something was said, under the same id."""

from datetime import UTC, date, datetime, time
from itertools import islice
from typing import Any

import msgspec

from appliance.agent.api.calls import Call, route
from appliance.agent.changes import Limit, picked
from appliance.agent.records import Thread
from appliance.agent.store.spending import Grouping
from appliance.agent.store.store import Store
from appliance.errors import Invalid

SESSION = "/v1/sessions/{thread}"


class _Listing(msgspec.Struct):
    limit: Limit = 50
    search: str = ""
    include_archived: bool = False


class _Period(msgspec.Struct):
    since: str = ""
    until: str = ""
    group_by: Grouping = "day"


def session_of(store: Store, thread: Thread) -> dict[str, Any]:
    shared = ("id", "title", "created_at", "updated_at", "workspace", "mode", "archived", "model")
    return {name: getattr(thread, name) for name in shared} | {
        "message_count": store.history.count(thread.id),
        "total_tokens": store.spending.tokens_of(thread.id),
    }


def list_sessions(call: Call) -> dict[str, Any]:
    asked, store = call.query(_Listing), call.runtime.store
    threads = store.threads.newest_first(None if asked.include_archived else False)
    found = (session_of(store, each) for each in threads if asked.search.casefold() in each.title.casefold())
    return {"sessions": list(islice((each for each in found if each["message_count"]), asked.limit))}


def show_session(call: Call) -> dict[str, Any]:
    store = call.runtime.store
    thread = store.threads.get(call["thread"])
    messages = store.history.whole(thread.id)
    return {"metadata": session_of(store, thread), "messages": messages, "system_prompt": thread.system_prompt}


def change_session(call: Call) -> dict[str, Any]:
    if not (changes := picked(call.body, ("title", "archived"))):
        raise Invalid("give title or archived")
    thread = call.runtime.update(call["thread"], changes)
    changed = {name: getattr(thread, name) for name in changes}
    return {"session": session_of(call.runtime.store, thread), "changes": changed}


def delete_session(call: Call) -> None:
    call.runtime.delete(call["thread"])


def resume_session(call: Call) -> dict[str, Any]:
    thread = call.runtime.fork(call["thread"], picked(call.body, ("model", "mode")), call.caller.actor)
    count = call.runtime.store.history.count(thread.id)
    summary = f"Resumed {thread.title!r}, with {count} messages"
    return {"thread_id": thread.id, "session_id": call["thread"], "message_count": count, "summary": summary}


def _moment(text: str, name: str, of_day: time) -> datetime | None:
    if not text:
        return None
    try:
        if len(text) <= len("2027-01-01"):
            return datetime.combine(date.fromisoformat(text), of_day, UTC)
        # A plus sign that was not escaped arrives as a space.
        moment = datetime.fromisoformat(text[:11] + text[11:].replace(" ", "+"))
    except ValueError:
        raise Invalid(f"{name} is neither a date nor a time like 2027-01-31T09:00:00Z") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def report_usage(call: Call) -> dict[str, Any]:
    asked = call.query(_Period)
    since, until = _moment(asked.since, "since", time.min), _moment(asked.until, "until", time.max)
    if since and until and since > until:
        raise Invalid("since is later than until")
    return call.runtime.store.spending.report(since, until, asked.group_by)


ROUTES = [
    route("GET", "/v1/sessions", list_sessions),
    route("GET", SESSION, show_session),
    route("PATCH", SESSION, change_session),
    route("DELETE", SESSION, delete_session),
    route("POST", f"{SESSION}/resume-thread", resume_session, 201),
    route("GET", "/v1/usage", report_usage),
]
