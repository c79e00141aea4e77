"""The agent: its listeners, the link that they lead to, and its answers to the command line."""

import asyncio
import hmac
import json
import logging
import os
import socket
import sqlite3
import sys
import time
from asyncio import StreamReader, StreamWriter
from contextlib import suppress
from functools import partial
from http.client import responses
from pathlib import Path
from secrets import token_hex

import msgspec

from appliance import __version__
from appliance.enrol import environment, ports
from appliance.enrol.channels import hang_up
from appliance.enrol.home import Home, Running, Standing
from appliance.enrol.link import Link
from appliance.enrol.observer import Observer
from appliance.enrol.spool import Spool
from appliance.errors import ApplianceError, Forbidden, Invalid, Unauthenticated
from appliance.protocols.http import HEAD_TOO_LARGE, LARGEST_HEAD, text_reply
from appliance.wire.computer import PIECE_BYTES, Profile

log = logging.getLogger(__name__)

PORTS = ("git", "model", "proxy", "control")
HEAD_SECONDS = 60
LINK_SECONDS = 15
ANSWER_SECONDS, FIRST_ANSWER_SECONDS = 3, 8
TICK_SECONDS = 1
ALIVE_SECONDS = 30
"""How often it shows that it lives. One that has missed three hands neither ports nor secret on to the next."""
_STRANGER = "this port serves only what its owner starts with `appliance run`; if that is you, start it again"
_CHALLENGE = [(b"Proxy-Authenticate", b'Basic realm="appliance"')]


def _explanation(listener: str, status: int, text: str) -> bytes:
    """In the form that this kind of client shows."""
    text = f"appliance: {text}"
    if listener in ("git", "proxy"):
        return text_reply(status, text, _CHALLENGE * (status == 407))
    body = json.dumps(
        {"type": "error", "message": text, "error": {"type": "api_error", "code": status, "message": text}}
    )
    head = f"HTTP/1.1 {status} {responses[status]}\r\nContent-Type: application/json\r\nConnection: close\r\n"
    return f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode()


class Agent:
    def __init__(self, home: Home, spool: Spool) -> None:
        self._home, self._spool = home, spool
        self._link, self._observer = Link(home, spool, self._follow), Observer(spool)
        self._profile: Profile | None = None
        self._visits: set[asyncio.Task[object] | None] = set()
        self.stopping = asyncio.Event()
        self._listeners, secret = self._listen(home.read(Running))
        numbers = {name: listener.getsockname()[1] for name, listener in self._listeners.items()}
        gh_socket = str(ports.place_for_gh_socket(home.folder))
        self._running = Running(os.getpid(), numbers, secret, gh_socket, token_hex(16), token_hex(16))

    def _listen(self, last: Running | None) -> tuple[dict[str, socket.socket], str]:
        """Open shells outlast a restart. But while no agent ran, a stranger on its port may have heard the secret."""
        if last:
            ports.remove_gh_socket(Path(last.gh_socket))
            if abs(time.time() - self._home.path_of(Running).stat().st_mtime) < 3 * ALIVE_SECONDS:
                with suppress(OSError, KeyError):
                    return {name: ports.listen(last.ports[name]) for name in PORTS}, last.secret
        return {name: ports.listen(0) for name in PORTS}, token_hex(ports.SECRET_BYTES)

    def _follow(self, profile: Profile) -> None:
        if profile != self._profile:
            try:
                environment.write_settings(self._home, self._running, profile)
                self._home.write(profile)
                self._profile = profile
            except OSError as error:
                log.warning("git's settings cannot be written: %s", error)

    async def run(self) -> None:
        for name, listener in self._listeners.items():
            visit = partial(self._visit, name)
            await asyncio.start_server(visit, sock=listener, limit=PIECE_BYTES, backlog=ports.BACKLOG)
        try:
            await self._serve_gh(Path(self._running.gh_socket))
        except OSError as error:
            log.warning("gh cannot be served: %s", error)
        if profile := self._home.read(Profile):
            self._follow(profile)
        self._home.write(self._running)
        async with asyncio.TaskGroup() as tasks:
            work = [tasks.create_task(self._link.keep()), tasks.create_task(self._tick())]
            await self.stopping.wait()
            self._observer.note_end()
            self._write_down()
            with suppress(ApplianceError):
                deadline = time.monotonic() + ANSWER_SECONDS
                while self._spool.waiting() and time.monotonic() < deadline:
                    await self._link.catch_up(deadline - time.monotonic())
            for task in work:
                task.cancel()
        self._observer.note_end()
        self._write_down()
        ports.remove_gh_socket(Path(self._running.gh_socket))

    async def _serve_gh(self, path: Path) -> None:
        if sys.platform == "win32":
            from appliance.enrol import windows_sockets

            async def visit(connection: socket.socket) -> None:
                await self._visit("gh", *await asyncio.open_connection(sock=connection, limit=PIECE_BYTES))

            loop = asyncio.get_running_loop()
            windows_sockets.serve(path, lambda connection: asyncio.run_coroutine_threadsafe(visit(connection), loop))
        else:
            await asyncio.start_unix_server(partial(self._visit, "gh"), path, limit=PIECE_BYTES)

    def _write_down(self) -> None:
        # On a full disk they wait in memory.
        with suppress(sqlite3.Error):
            if self._spool.write(busy=bool(self._observer.open)):
                self._link.reports_due.set()

    async def _tick(self) -> None:
        while True:
            for _ in range(ALIVE_SECONDS // TICK_SECONDS):
                await asyncio.sleep(TICK_SECONDS)
                self._observer.note_progress()
                self._write_down()
            try:
                os.utime(self._home.path_of(Running))
            except FileNotFoundError:
                self.stopping.set()

    async def _visit(self, listener: str, reader: StreamReader, writer: StreamWriter) -> None:
        # The loop keeps only a weak hold on a task.
        self._visits.add(task := asyncio.current_task())
        try:
            if listener != "gh":
                peer, own = map(writer.get_extra_info, ("peername", "sockname"))
                if not peer or ports.is_another_users(peer, own):
                    writer.write(_explanation(listener, Forbidden.status, _STRANGER))
                    return
                writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            await self._serve(listener, reader, writer)
        except ApplianceError as error:
            # At a 401, git would ask for a password.
            writer.write(
                _explanation(listener, 403 if isinstance(error, Unauthenticated) else error.status, str(error))
            )
        except (OSError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
            writer.transport.abort()
        finally:
            await hang_up(reader, writer)
            self._visits.discard(task)

    async def _serve(self, listener: str, reader: StreamReader, writer: StreamWriter) -> None:
        async with asyncio.timeout(HEAD_SECONDS):
            head = await reader.readuntil(b"\r\n\r\n")
        if len(head) > LARGEST_HEAD:
            raise Invalid(HEAD_TOO_LARGE)
        if listener == "control":
            await self._answer(head.split(), writer)
        elif listener != "gh" and not ports.shows_secret(head, self._running.secret):
            writer.write(_explanation(listener, 401 if listener == "model" else 407, _STRANGER))
        elif listener == "proxy":
            await self._observer.serve(head, reader, writer)
        else:
            if listener == "gh":
                listener += f" {ports.process_at(writer.get_extra_info('socket'))}"
            await (await self._link.channels(LINK_SECONDS)).carry(listener, head, reader, writer)

    async def _answer(self, words: list[bytes], writer: StreamWriter) -> None:
        if len(words) != 2 or not hmac.compare_digest(words[0], self._running.password.encode()):
            raise Forbidden(_STRANGER)
        trouble = None
        if words[1] == b"stop":
            self.stopping.set()
        elif self.stopping.is_set():
            return
        else:
            self._home.use_network()
            self._write_down()
            try:
                await self._link.catch_up(ANSWER_SECONDS if self._profile else FIRST_ANSWER_SECONDS)
            except ApplianceError as error:
                trouble = error
        refused = isinstance(trouble, Forbidden | Unauthenticated)
        standing = Standing(
            self._running.countersign,
            __version__,
            str(trouble) if trouble else None,
            refused,
            self._spool.waiting(),
        )
        writer.write(msgspec.json.encode(standing))
