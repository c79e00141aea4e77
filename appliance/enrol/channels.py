"""Local connections to the brokers, carried side by side in one WebSocket."""

import asyncio
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from itertools import count

from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed

from appliance.errors import Throttled, Unavailable
from appliance.wire import computer as wire
from appliance.wire.computer import CLOSE, COUNT, CREDIT, DATA, FRAME, OPEN

LINGER_SECONDS = 10
"""A client may read its refusal only once it has sent its whole request."""


class _Channel:
    def __init__(self, writer: StreamWriter) -> None:
        self.writer = writer
        self.credit, self.owed = wire.UPWARD_WINDOW, 0
        self.credited, self.indebted = asyncio.Event(), asyncio.Event()
        self.ended = asyncio.Event()
        self.answered = False


class Channels:
    def __init__(self, websocket: ClientConnection) -> None:
        self._websocket = websocket
        self._open: dict[int, _Channel] = {}
        self._numbers = count(1)
        self._lost: str | None = None

    def take(self, frame: bytes) -> None:
        kind, number = FRAME.unpack_from(frame)
        channel, payload = self._open.get(number), frame[FRAME.size :]
        if channel is None:
            return
        if kind == DATA:
            channel.answered = True
            channel.writer.write(payload)
            channel.owed += len(payload)
            if channel.owed >= wire.CREDIT_BYTES:
                channel.indebted.set()
        elif kind == CREDIT:
            channel.credit += COUNT.unpack(payload)[0]
            channel.credited.set()
        else:
            del self._open[number]
            channel.ended.set()

    def lose(self, why: str) -> None:
        self._lost = why
        for channel in self._open.values():
            channel.ended.set()

    async def _send(self, kind: int, number: int, payload: bytes = b"") -> None:
        with suppress(ConnectionClosed):
            await self._websocket.send(FRAME.pack(kind, number) + payload)

    async def carry(self, listener: str, data: bytes, reader: StreamReader, writer: StreamWriter) -> None:
        """`data` has been read already. An error is raised only while the client can still be told of it."""
        if len(self._open) >= wire.MOST_CONNECTIONS:
            raise Throttled(f"this computer has {wire.MOST_CONNECTIONS} connections to the brokers open")
        number = next(self._numbers)
        channel = self._open[number] = _Channel(writer)
        tasks = [
            asyncio.create_task(self._upward(number, channel, listener, data, reader)),
            asyncio.create_task(self._repay(number, channel)),
        ]
        try:
            await channel.ended.wait()
        finally:
            for task in tasks:
                task.cancel()
            still_open = self._open.pop(number, None)
        await asyncio.wait(tasks)
        if still_open:
            await self._send(CLOSE, number)
        if not channel.answered:
            raise Unavailable(self._lost or "the broker is not answering; try again in a moment")
        if still_open:
            writer.transport.abort()

    async def _upward(self, number: int, channel: _Channel, listener: str, data: bytes, reader: StreamReader) -> None:
        await self._send(OPEN, number, listener.encode())
        with suppress(OSError):
            while data and not self._lost:
                while channel.credit <= 0:
                    channel.credited.clear()
                    await channel.credited.wait()
                channel.credit -= len(data)
                await self._send(DATA, number, data)
                data = await reader.read(wire.PIECE_BYTES)
        channel.ended.set()

    async def _repay(self, number: int, channel: _Channel) -> None:
        with suppress(OSError):
            while await channel.indebted.wait():
                await channel.writer.drain()
                channel.indebted.clear()
                owed, channel.owed = channel.owed, 0
                await self._send(CREDIT, number, COUNT.pack(owed))
        channel.ended.set()


async def hang_up(reader: StreamReader, writer: StreamWriter) -> None:
    """Close once the client has had all that was written."""
    with suppress(OSError):
        if not writer.is_closing():
            writer.write_eof()
            async with asyncio.timeout(LINGER_SECONDS):
                while await reader.read(wire.PIECE_BYTES):
                    pass
    writer.close()
