"""The process that serves one workspace's chat. Whatever a workspace can make slow or large, it makes so only here."""

import asyncio
import gc
import os
import resource
import socket
import threading
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from appliance import paths
from appliance.agent.api.calls import Caller
from appliance.agent.records import headline
from appliance.agent.runtime import Runtime
from appliance.agent.store.store import Store
from appliance.approvals import CUT_SHORT
from appliance.config import GIB, MIB
from appliance.errors import ApplianceError
from appliance.text import inert_source
from appliance.wire.chat import Seat, Serve, Ticket, Waiting
from appliance.wire.codec import Channel, Message, decoder_for
from daemons.chat import serving
from daemons.chat.hosted import VISIT, Hosted
from daemons.chat.link import Asked, Idle, Revise, Revised, Settled, ToWorker
from daemons.chat.shelves import WORKSPACE_BYTES, Shelf
from daemons.common.notes import Notes
from daemons.common.process import HEARTBEAT_SECONDS, Watchdog, begin
from daemons.common.threads import in_background

IDLE_SECONDS = 60
MOST_MEMORY = 2 * GIB
MOST_REQUESTS = 512
LONGEST_DETAIL = 200_000
_OVERRUN_BYTES = 64 * MIB
"""For the turns that are under way when the history becomes full, and for writing down their end."""
_TO_WORKER = decoder_for(ToWorker)


class Worker:
    def __init__(self, link: socket.socket, seat: Seat) -> None:
        self._channel, self._sending = Channel(link, _TO_WORKER), threading.Lock()
        self._seat, self._shelf = seat, Shelf.of(paths.CHAT_STATE, seat.org.id, seat.workspace_id)
        self._notes = Notes()
        self._place = Hosted(seat, self._shelf, self._notes)
        self._runtime: Runtime | None = None
        self._requests: dict[asyncio.Task[None], Ticket] = {}
        self._served, self._used = 0, time.monotonic()
        self._loop, self._dismissed = asyncio.get_running_loop(), asyncio.Event()

    async def run(self) -> None:
        self._notes.start()
        in_background(self._listen)
        watchdog = Watchdog()
        while not self._dismissed.is_set():
            watchdog.feed()
            if self._requests or self._place.turns:
                self._used = time.monotonic()
            elif time.monotonic() - self._used > IDLE_SECONDS:
                self._tell(Idle(self._served))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._dismissed.wait(), HEARTBEAT_SECONDS)
        if self._runtime:
            await self._runtime.close()
            # So that streams carry each turn's end.
            await asyncio.sleep(0.05)
            self._runtime.store.db.close()
        self._notes.flush()

    def _tell(self, message: Message) -> None:
        with self._sending, suppress(OSError):
            self._channel.send(message)

    def _listen(self) -> None:
        """On a thread of its own, so that new terms bind the next call even while the loop is busy."""
        with suppress(OSError):
            while True:
                passed: list[int] = []
                message = self._channel.receive(passed)
                if isinstance(message, Revise):
                    self._place.revise(dict(message.verdicts), message.full)
                    self._loop.call_soon_threadsafe(self._enforce)
                    self._tell(Revised(message.number))
                else:
                    self._loop.call_soon_threadsafe(self._take, message, socket.socket(fileno=passed[0]))
        self._loop.call_soon_threadsafe(self._dismissed.set)

    def _enforce(self) -> None:
        for request, ticket in self._requests.items():
            if self._place.refusal(ticket):
                request.cancel()
        for thread_id, ticket in self._place.turns.items():
            if (why := self._place.hindrance(ticket)) and self._runtime:
                self._runtime.running[thread_id].interrupt(why)

    def _take(self, request: Serve, connection: socket.socket) -> None:
        self._served, self._used = self._served + 1, time.monotonic()
        task = asyncio.create_task(self._serve(request, connection))
        self._requests[task] = request.ticket
        task.add_done_callback(self._requests.pop)

    async def _serve(self, request: Serve, connection: socket.socket) -> None:
        VISIT.set(request)
        async with serving.exchange(request, connection) as exchange:
            await exchange.hear()
            try:
                runtime = self._runtime = self._runtime or self._open()
                serving.admit(request, self._place, len(runtime.running), len(self._requests) > MOST_REQUESTS)
            except ApplianceError as error:
                await exchange.refuse(error)
            else:
                await exchange.answer(
                    Caller(runtime, request.terms.actor, lambda: not self._place.refusal(request.ticket))
                )

    def _open(self) -> Runtime:
        store = Store(self._shelf.history)
        pages = (WORKSPACE_BYTES + _OVERRUN_BYTES) // store.db.value("PRAGMA page_size")
        store.db.rows(f"PRAGMA max_page_count = {pages}")
        store.db.rows(f"PRAGMA journal_size_limit = {4 * MIB}")
        store.events.listeners.append(self._hear)
        self._place.threads = store.threads
        return Runtime(store, self._place)

    def _hear(self, thread_id: str, name: str, payload: dict[str, Any]) -> None:
        if name == "thread.started":
            with suppress(OSError):
                self._shelf.label(self._seat)
        elif name == "approval.required":
            self._tell(Asked(_waiting(self._seat, payload)))
        elif name == "approval.decided":
            self._tell(Settled(payload["approval_id"]))


def _waiting(seat: Seat, approval: dict[str, Any]) -> Waiting:
    detail = f"{approval['description']}\n\n{approval['diff'] or approval['command'] or approval['intent_summary']}"
    detail = inert_source(detail[:LONGEST_DETAIL]) + CUT_SHORT * (len(detail) > LONGEST_DETAIL)
    summary = f"{approval['tool_name']}: {headline(approval['intent_summary'])}"
    return Waiting(approval["id"], seat, approval["thread_id"], summary, time.time(), detail)


def main(link: socket.socket, seat: Seat) -> None:
    # What was imported is shared with the other workers, until a collection writes to it.
    gc.freeze()
    begin("chat")
    os.nice(5)
    Path("/proc/self/oom_score_adj").write_text("500")
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))

    async def work() -> None:
        await Worker(link, seat).run()
        # A thread may still be waiting for hostd or the record.
        os._exit(0)

    asyncio.run(work())
