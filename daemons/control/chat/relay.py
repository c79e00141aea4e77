"""Passing a request to the chat daemon, and its answer back piece by piece. The daemon cuts what is revoked."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import suppress

import msgspec
from fastapi import Response
from fastapi.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from appliance.errors import Unavailable, error_for
from appliance.wire import chat
from appliance.wire.calls import RESTART_SECONDS, Failed
from appliance.wire.codec import decoder_for
from daemons.common.frames import framed, receive
from daemons.control.chat.access import Access
from daemons.control.identity.accounts import Caller

_HEADS, _PIECES = decoder_for(chat.Head | Failed), decoder_for(chat.Piece)


def request_for(access: Access, caller: Caller, seat: chat.Seat, use: chat.Use, method: str, path: str) -> chat.Serve:
    decided, ticket = time.monotonic_ns(), chat.Ticket(seat, caller.session.id if caller.session else None, use)
    return chat.Serve(ticket, access.terms(ticket), decided, method, path)


async def _connect() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    deadline = time.monotonic() + RESTART_SECONDS
    while True:
        try:
            return await asyncio.open_unix_connection(chat.CHAT.socket)
        except OSError:
            if time.monotonic() > deadline:
                raise Unavailable("the chat daemon is not answering; see `appliance status`") from None
        await asyncio.sleep(0.05)


class Relayed(StreamingResponse):
    def __init__(self, head: chat.Head, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        super().__init__(self._pieces(), head.status)
        self.raw_headers = head.headers

    async def _pieces(self) -> AsyncIterator[bytes]:
        try:
            while (piece := await receive(self._reader, _PIECES)).more:
                yield piece.data
            yield piece.data
        except OSError:
            # A client of events knows where it was. Any other reply is cut off, so that nobody takes it for whole.
            if "event-stream" not in self.headers.get("content-type", ""):
                raise

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with suppress(OSError):
                await super().__call__(scope, receive, send)
        finally:
            self._writer.close()

    async def or_raise(self) -> Response:
        """For a route of control's own, whose errors have control's form."""
        if self.status_code < 400:
            return self
        try:
            said = msgspec.json.decode(b"".join([piece async for piece in self._pieces()]))
        except (OSError, ValueError):
            raise Unavailable("the chat daemon failed; its log has the details") from None
        finally:
            self.close()
        raise error_for(self.status_code, said["error"]["message"])

    def close(self) -> None:
        self._writer.close()


async def relay(request: chat.Serve, body: bytes = b"") -> Relayed:
    reader, writer = await _connect()
    try:
        writer.write(framed(request) + framed(chat.Piece(body)))
        head = await receive(reader, _HEADS)
    except BaseException as error:
        writer.close()
        if isinstance(error, OSError):
            raise Unavailable("the chat daemon broke off before it answered, so the outcome is not known") from None
        raise
    if isinstance(head, Failed):
        writer.close()
        raise error_for(head.status, head.message)
    return Relayed(head, reader, writer)


async def perform(request: chat.Serve, body: bytes = b"") -> None:
    answer = await relay(request, body)
    await answer.or_raise()
    answer.close()
