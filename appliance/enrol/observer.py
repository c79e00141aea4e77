"""The local proxy. It blocks nothing, and notes of each connection its host, port and bytes, and no more."""

import asyncio
import socket
import sqlite3
import time
from asyncio import StreamReader, StreamWriter
from collections.abc import AsyncIterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from typing import Any

import h11

from appliance.cli.dialling import CONNECT_SECONDS, parse_proxy, proxy_for, reach
from appliance.enrol.spool import Spool
from appliance.errors import Invalid, Unavailable
from appliance.policy.hosts import authority
from appliance.protocols.http import ESTABLISHED, end_to_end, forwarded_headers, parse_connect, parse_target
from appliance.wire.computer import PIECE_BYTES, Passage

PART_SECONDS = 60
DIALS_AT_ONCE = 64


class _Outward:
    """A connection to somewhere else, which counts its bytes."""

    reader: StreamReader
    writer: StreamWriter

    def __init__(self, host: str, port: int) -> None:
        self.host, self.port, self.began = host, port, time.time()
        self.bytes_out = self.bytes_in = 0
        self.report_at = time.monotonic() + PART_SECONDS
        self.proxy_headers: dict[str, str] | None = None
        """Set if it leads to the member's own proxy, which takes whole URLs."""

    def dial(self, plain: bool) -> socket.socket:
        """This blocks."""
        if not plain or f".{self.host}".endswith(".localhost"):
            return reach(self.host, self.port)
        place: tuple[str, int] = (self.host, self.port)
        if proxy := proxy_for("http", self.host, self.port):
            to, self.proxy_headers = parse_proxy(proxy, self.host)
            place = (to.host, to.port)
        return socket.create_connection(place, CONNECT_SECONDS)

    def part(self, state: str) -> Passage:
        passage = Passage(self.host, self.port, self.began, self.bytes_out, self.bytes_in, state)
        self.bytes_out = self.bytes_in = 0
        self.report_at = time.monotonic() + PART_SECONDS
        return passage

    async def read(self, most: int) -> bytes:
        data = await self.reader.read(most)
        self.bytes_in += len(data)
        return data

    async def send(self, data: bytes) -> None:
        self.bytes_out += len(data)
        self.writer.write(data)
        await self.writer.drain()


async def _next(http: h11.Connection, source: StreamReader | _Outward) -> Any:
    while (event := http.next_event()) is h11.NEED_DATA:
        http.receive_data(await source.read(PIECE_BYTES))
    return event


async def _splice(reader: StreamReader, writer: StreamWriter, outward: _Outward) -> None:
    async def out() -> None:
        while data := await reader.read(PIECE_BYTES):
            await outward.send(data)
        outward.writer.write_eof()

    async def back() -> None:
        while data := await outward.read(PIECE_BYTES):
            writer.write(data)
            await writer.drain()
        writer.write_eof()

    try:
        async with asyncio.TaskGroup() as both:
            both.create_task(out())
            both.create_task(back())
    except* OSError:
        writer.close()


class Observer:
    def __init__(self, spool: Spool) -> None:
        self._spool = spool
        self._diallers = ThreadPoolExecutor(DIALS_AT_ONCE)
        self.open: set[_Outward] = set()

    def note_progress(self) -> None:
        for outward in self.open:
            if (outward.bytes_out or outward.bytes_in) and time.monotonic() >= outward.report_at:
                self._spool.add(outward.part("open"))

    def note_end(self) -> None:
        while self.open:
            self._spool.add(self.open.pop().part("closed"))

    @asynccontextmanager
    async def _outward(self, host: str, port: int, plain: bool = False) -> AsyncIterator[_Outward]:
        outward, state = _Outward(host, port), "failed"
        self.open.add(outward)
        with suppress(sqlite3.Error):
            self._spool.mark_busy()
        try:
            try:
                connection = await asyncio.get_running_loop().run_in_executor(self._diallers, outward.dial, plain)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, True)
                outward.reader, outward.writer = await asyncio.open_connection(sock=connection, limit=PIECE_BYTES)
            except OSError as error:
                raise Unavailable(f"cannot reach {authority(host, port)} ({error.strerror or error})") from None
            state = "closed"
            try:
                yield outward
            finally:
                outward.writer.close()
        finally:
            if outward in self.open:
                self.open.remove(outward)
                self._spool.add(outward.part(state))

    async def serve(self, head: bytes, reader: StreamReader, writer: StreamWriter) -> None:
        if head.startswith(b"CONNECT "):
            async with self._outward(*parse_connect(head)) as outward:
                writer.write(ESTABLISHED)
                await _splice(reader, writer, outward)
            return
        client = h11.Connection(h11.SERVER)
        client.receive_data(head)
        try:
            while isinstance(request := await _next(client, reader), h11.Request):
                await self._forward(request, client, reader, writer)
                if (client.our_state, client.their_state) != (h11.DONE, h11.DONE):
                    return
                client.start_next_cycle()
        except (h11.ProtocolError, OSError, Invalid) as error:
            if client.our_state not in (h11.IDLE, h11.SEND_RESPONSE):
                writer.transport.abort()
            elif isinstance(error, Invalid):
                raise
            else:
                raise Unavailable("the request or its answer was cut short, or is not valid HTTP") from None

    async def _forward(
        self, request: h11.Request, client: h11.Connection, reader: StreamReader, writer: StreamWriter
    ) -> None:
        """Each request has a connection of its own, so none can reach a host that it was not reported for."""
        target, server = parse_target(request.target, request.headers, None), h11.Connection(h11.CLIENT)
        path, headers = target.path, forwarded_headers(request.headers.raw_items(), target)

        async def send_body() -> None:
            with suppress(OSError):
                try:
                    while client.their_state is h11.SEND_BODY:
                        await outward.send(server.send(await _next(client, reader)) or b"")
                except h11.ProtocolError:
                    outward.writer.transport.abort()

        async with self._outward(target.host, target.port, plain=True) as outward:
            if outward.proxy_headers is not None:
                path = b"http://" + target.authority + path
                headers += [(name.encode(), value.encode()) for name, value in outward.proxy_headers.items()]
            await outward.send(server.send(h11.Request(method=request.method, target=path, headers=headers)))
            sending = asyncio.create_task(send_body())
            try:
                while server.their_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
                    event = await _next(server, outward)
                    if isinstance(event, h11.Response | h11.InformationalResponse):
                        kept = end_to_end(event.headers.raw_items())
                        event = type(event)(status_code=event.status_code, reason=event.reason, headers=kept)
                    writer.write(client.send(event) or b"")
                    await writer.drain()
            finally:
                sending.cancel()
                await asyncio.wait([sending])
            if server.their_state is h11.SWITCHED_PROTOCOL:
                writer.write(server.trailing_data[0])
                await outward.send(client.trailing_data[0])
                await _splice(reader, writer, outward)
