"""A thread's events, as server-sent events."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing, suppress
from typing import Annotated

import msgspec
from starlette.responses import Response, StreamingResponse

from appliance.agent.api.calls import HEADERS, Call, Caller, route
from appliance.agent.api.threads import THREAD
from appliance.agent.changes import parsed
from appliance.agent.store.events import Stored
from appliance.errors import Unavailable

KEEPALIVE_SECONDS = 15


class _Replay(msgspec.Struct):
    since_seq: Annotated[int, msgspec.Meta(ge=0, le=1 << 62)] = 0
    replay_limit: Annotated[int, msgspec.Meta(ge=0, le=4096)] | None = None


def frame(event: Stored) -> bytes:
    return b"id: %d\nevent: %s\ndata: %s\n\n" % (event.seq, event.name.encode(), event.data)


def stream_events(call: Call, framed: Callable[[Stored], bytes] = frame) -> Response:
    asked, events = call.query(_Replay), call.runtime.store.events
    thread_id = call.runtime.store.threads.get(call["thread"]).id
    since = asked.since_seq
    # A browser reconnects to the address that it first used, so the header outranks the query.
    if resumed := call.request.headers.get("last-event-id"):
        since = max(since, parsed({"since_seq": resumed}, _Replay, strict=False).since_seq)
    elif asked.replay_limit is not None:
        since = max(since, events.before_last(thread_id, asked.replay_limit))
    return event_stream(frames(call.caller, thread_id, since, framed))


def event_stream(content: AsyncIterator[bytes]) -> Response:
    return StreamingResponse(content, headers=HEADERS | {"x-accel-buffering": "no"}, media_type="text/event-stream")


async def frames(
    caller: Caller, thread_id: str, since: int, framed: Callable[[Stored], bytes], first: bytes = b""
) -> AsyncIterator[bytes]:
    if first:
        yield first
    last_sent = time.monotonic()
    with suppress(Unavailable):  # The store has failed, as the client's next request will be told.
        async with aclosing(caller.runtime.store.events.follow(thread_id, since)) as batches:
            async for batch in batches:
                if not caller.still():
                    return
                if not batch:
                    caller.runtime.close_abandoned(thread_id)
                if batch or time.monotonic() - last_sent >= KEEPALIVE_SECONDS:
                    last_sent = time.monotonic()
                    yield b"".join(map(framed, batch)) or b": keepalive\n\n"


ROUTES = [route("GET", f"{THREAD}/events", stream_events)]
