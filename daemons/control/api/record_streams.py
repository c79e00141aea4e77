"""Readings of the record that take a while. Each ends with its caller's right to it, and holds no shared thread."""

import asyncio
import socket
from collections import Counter
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress
from typing import Any, TypeVar

from anyio import CapacityLimiter, to_thread
from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from appliance.errors import ApplianceError, Forbidden, Throttled, Unavailable, error_for
from appliance.policy.roles import Need
from appliance.wire.archive import ARCHIVE, Chunk
from appliance.wire.calls import Done, Failed, R
from appliance.wire.codec import Channel, Message
from daemons.control.identity.accounts import Caller
from daemons.control.record import MOST_AT_ONCE
from daemons.control.services import Services

RECHECK_SECONDS = 0.5

T = TypeVar("T")
_under_way = Counter[tuple[str, str | None]]()


class Reading:
    def __init__(self, app: Services, caller: Caller) -> None:
        self._app = app
        self._caller = caller
        self._who = (caller.name, caller.member_id)
        self._threads = CapacityLimiter(2)
        self._channel: Channel | None = None

    async def begin(self, verb: Message, replies: Any) -> Any:
        """The first reply. Unless this raises, `close` must follow."""
        if _under_way[self._who] >= MOST_AT_ONCE:
            raise Throttled(f"you have {MOST_AT_ONCE} readings of the record under way; let one end first")
        _under_way[self._who] += 1
        try:
            self._channel = await to_thread.run_sync(ARCHIVE.connect, replies, None, limiter=self._threads)
            with suppress(OSError):
                self._channel.send(verb)
            return await self.while_allowed(self.receive())
        except BaseException:
            self.close()
            raise

    async def receive(self) -> Any:
        assert self._channel
        try:
            reply = await to_thread.run_sync(self._channel.receive, abandon_on_cancel=True, limiter=self._threads)
        except OSError as error:
            raise Unavailable(f"{ARCHIVE.name} stopped answering ({error}); see `appliance status`") from error
        if isinstance(reply, Failed):
            raise error_for(reply.status, reply.message)
        return reply

    async def while_allowed(self, work: Awaitable[T]) -> T:
        task = asyncio.ensure_future(work)
        try:
            while not (await asyncio.wait([task], timeout=RECHECK_SECONDS))[0]:
                now = await to_thread.run_sync(self._app.context.accounts.afresh, self._caller, limiter=self._threads)
                now.standing.require(Need.AUDIT, changes=False)
                if self._caller.operator and not now.operator:
                    raise Forbidden("you are no longer an operator")
            return task.result()
        finally:
            task.cancel()

    def close(self) -> None:
        _under_way[self._who] -= 1
        if self._channel:
            # That wakes a thread that still waits in it, which then holds the last reference.
            with suppress(OSError):
                self._channel.connection.shutdown(socket.SHUT_RDWR)
            self._channel = None


async def answer(app: Services, caller: Caller, verb: Message, expected: type[R]) -> R:
    reading = Reading(app, caller)
    reply: R = await reading.begin(verb, expected)
    reading.close()
    return reply


class _Streamed(StreamingResponse):
    def __init__(self, reading: Reading, media_type: str, headers: dict[str, str]) -> None:
        self._reading = reading
        super().__init__(self._chunks(), headers=headers, media_type=media_type)

    async def _chunks(self) -> AsyncIterator[bytes]:
        while isinstance(reply := await self._reading.receive(), Chunk):
            yield reply.data

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            # A reply that is left unfinished is cut off, so no client takes it for whole.
            with suppress(ApplianceError):
                await self._reading.while_allowed(super().__call__(scope, receive, send))
        finally:
            self._reading.close()


async def streamed(
    app: Services, caller: Caller, verb: Message, media_type: str, saved_as: str | None = None
) -> StreamingResponse:
    reading = Reading(app, caller)
    await reading.begin(verb, Chunk | Done)
    return _Streamed(
        reading, media_type, {"content-disposition": f'attachment; filename="{saved_as}"'} if saved_as else {}
    )
