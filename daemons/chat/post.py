"""The chat daemon's end of one worker. Nothing here waits for the worker without a limit."""

import logging
import multiprocessing
import queue
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress

from appliance.wire.chat import Seat, Serve, Terms, Ticket, Waiting
from appliance.wire.codec import Channel, decoder_for
from daemons.chat.link import Asked, FromWorker, Idle, Revise, Revised, Settled, ToWorker
from daemons.common.threads import in_background

log = logging.getLogger(__name__)

LEAVE_SECONDS = 5
_FROM_WORKER = decoder_for(FromWorker)

# Workers are forked from a process that has imported the agent, and is started with the first of them.
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["daemons.chat.worker", "appliance.agent.permissions.shell.syntax", "anyio._backends._asyncio"]
)
_forking = threading.Lock()


def _work(link: socket.socket, seat: Seat) -> None:
    from daemons.chat.worker import main

    main(link, seat)


class Post:
    def __init__(self, seat: Seat, on_idle: Callable[["Post", int], None], on_end: Callable[["Post"], None]) -> None:
        self.seat = seat
        self.terms: dict[Ticket, Terms] = {}
        self.waiting: dict[str, Waiting] = {}
        self.sent = 0
        self.leaving = False
        self.ended = threading.Event()
        self._full = ""
        self._revised = self._confirmed = 0
        self._confirming = threading.Condition()
        self._outgoing: queue.SimpleQueue[tuple[ToWorker, socket.socket | None] | None] = queue.SimpleQueue()
        ours, self._theirs = socket.socketpair()
        self._channel = Channel(ours, _FROM_WORKER)
        self._process = _FORKS.Process(target=_work, args=(self._theirs, seat))
        in_background(self._attend, on_idle, on_end)

    def hand_over(self, request: Serve, connection: socket.socket) -> None:
        self._outgoing.put((request, connection.dup()))
        self.sent += 1

    def revise(self, verdicts: Mapping[Ticket, Terms | str], full: str | None = None) -> None:
        changes = [(ticket, verdict) for ticket, verdict in verdicts.items() if self.terms.get(ticket) != verdict]
        if not changes and full in (None, self._full):
            return
        self.terms = {ticket: terms for ticket, terms in {**self.terms, **verdicts}.items() if isinstance(terms, Terms)}
        self._full, self._revised = self._full if full is None else full, self._revised + 1
        self._outgoing.put((Revise(changes, self._full, self._revised), None))

    def require_revised(self, seconds: float) -> None:
        """Return once the worker goes by all that it was told, or can do nothing more."""
        wanted = self._revised
        with self._confirming:
            if self._confirming.wait_for(lambda: self._confirmed >= wanted, seconds):
                return
        log.warning("the worker of %s has not applied a change in time, and is being stopped", self.seat.workspace_id)
        self.kill()

    def dismiss(self) -> None:
        """It interrupts its turns, and ends."""
        self.leaving = True
        with suppress(OSError):
            self._channel.connection.shutdown(socket.SHUT_RDWR)

    def kill(self) -> None:
        self.dismiss()
        if self._process.pid:
            self._process.kill()

    def _attend(self, on_idle: Callable[["Post", int], None], on_end: Callable[["Post"], None]) -> None:
        try:
            with self._theirs, _forking:
                self._process.start()
        except (OSError, EOFError):
            log.exception("cannot start a worker")
        in_background(self._send_all)
        with suppress(OSError):
            while True:
                self._hear(self._channel.receive(), on_idle)
        self.dismiss()
        self.waiting = {}
        if self._process.pid:
            self._process.join(LEAVE_SECONDS)
            self.kill()
            self._process.join()
        try:
            on_end(self)
        finally:
            self._outgoing.put(None)
            self.ended.set()

    def _hear(self, message: FromWorker, on_idle: Callable[["Post", int], None]) -> None:
        match message:
            case Revised(number):
                with self._confirming:
                    self._confirmed = number
                    self._confirming.notify_all()
            case Asked(approval):
                self.waiting[approval.id] = approval
            case Settled(approval_id):
                self.waiting.pop(approval_id, None)
            case Idle(served):
                on_idle(self, served)

    def _send_all(self) -> None:
        with self._channel:
            for message, connection in iter(self._outgoing.get, None):
                with suppress(OSError):
                    self._channel.send(message, [connection.fileno()] if connection else [])
                if connection:
                    connection.close()
