"""One request that control has passed on, given to the Runtime API."""

import asyncio
import re
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.responses import Response, StreamingResponse
from starlette.types import ASGIApp, Message

from appliance.agent.api.app import application
from appliance.agent.api.calls import Call, Caller, refusal, route
from appliance.agent.web import views
from appliance.errors import ApplianceError, Conflict, Forbidden, Throttled
from appliance.wire.chat import STARTS_TURN, Head, Piece, Serve
from appliance.wire.codec import decoder_for
from daemons.chat.hosted import Hosted
from daemons.common.frames import framed, receive

MOST_TURNS = 64
_PIECE_BYTES = 1 << 18
_PIECES = decoder_for(Piece)
_ADDS_NOTHING = re.compile(r"/v1/(approvals/[^/]+|threads/[^/]+/(resume|turns/[^/]+/interrupt))")


def export(call: Call) -> Response:
    """JSON lines: each thread, followed by its turns, each followed by its items."""
    threads = call.runtime.store.threads
    only = call.request.query_params.get("thread")
    chosen = [threads.get(only)] if only is not None else list(threads.newest_first(None))[::-1]

    def line(kind: str, record: object) -> bytes:
        return msgspec.json.encode({"type": kind} | msgspec.to_builtins(record)) + b"\n"

    async def lines() -> AsyncIterator[bytes]:
        for thread in chosen:
            yield line("thread", thread)
            for turn in threads.turns(thread.id):
                yield line("turn", turn) + b"".join(line("item", item) for item in threads.items(turn))
                await asyncio.sleep(0)

    return StreamingResponse(lines(), media_type="application/x-ndjson")


_APP = application([*views.ROUTES, route("GET", "/export", export)])


def admit(request: Serve, place: Hosted, turns: int, crowded: bool) -> None:
    if why := place.refusal(request.ticket):
        raise Forbidden(why)
    if request.method == "DELETE" or _ADDS_NOTHING.fullmatch(request.path):
        return
    if crowded:
        raise Throttled("this workspace's chat has too many requests open; close some streams")
    if request.method != "GET" and place.full:
        raise Conflict(place.full)
    if request.method == "POST" and STARTS_TURN.match(request.path) and turns >= MOST_TURNS:
        raise Throttled(f"this workspace has {MOST_TURNS} turns running, which is the limit; let one end first")


@dataclass
class Exchange:
    request: Serve
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    body: bytes | None = None

    async def hear(self) -> None:
        self.body = (await receive(self.reader, _PIECES)).data

    async def answer(self, caller: Caller) -> None:
        await self._run(_APP, {"caller": caller})

    async def refuse(self, error: ApplianceError) -> None:
        await self._run(refusal(error.status, str(error)), {})

    async def _run(self, app: ASGIApp, state: dict[str, Any]) -> None:
        request = self.request
        scope = {"type": "http", "method": request.method, "path": request.path, "query_string": request.query}
        await app(scope | {"headers": request.headers, "state": state}, self._receive, self._send)

    async def _receive(self) -> Message:
        if self.body is not None:
            body, self.body = self.body, None
            return {"type": "http.request", "body": body}
        with suppress(OSError):
            await self.reader.read()
        return {"type": "http.disconnect"}

    async def _send(self, message: Message) -> None:
        if message["type"] == "http.response.start":
            self.writer.write(framed(Head(message["status"], message["headers"])))
            return
        body = bytes(message.get("body", b""))
        for start in range(0, len(body) or 1, _PIECE_BYTES):
            end = start + _PIECE_BYTES
            self.writer.write(framed(Piece(body[start:end], end < len(body) or message.get("more_body", False))))
            await self.writer.drain()


@asynccontextmanager
async def exchange(request: Serve, connection: socket.socket) -> AsyncIterator[Exchange]:
    reader, writer = await asyncio.open_unix_connection(sock=connection)
    begun = Exchange(request, reader, writer)
    try:
        with suppress(ConnectionError):
            yield begun
    except asyncio.CancelledError:
        # What has not been sent yet is not for someone who has lost their right to it.
        writer.transport.abort()
        raise
    finally:
        writer.close()
