"""One workspace, as the git broker knows it: its rights, its connections, and its share of the record."""

import logging
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import h11
from twisted.internet.defer import CancelledError, Deferred, DeferredSemaphore
from twisted.internet.protocol import Factory
from twisted.internet.task import deferLater

from appliance.audit.events import AnyEvent
from appliance.audit.events.git import GitFlood, GitRefused
from appliance.errors import ApplianceError, Forbidden, Unavailable
from appliance.git.names import Repository
from appliance.policy.egress import Subject
from appliance.policy.git import Rights
from appliance.rates import Allowance
from appliance.wire.codec import peer_pid
from daemons.common.brokers import Caller
from daemons.common.streams import SILENT_SECONDS, HttpStream
from daemons.common.tenants import UNCONFIRMED, Gateway, Office
from daemons.git.broker import Broker
from daemons.git.exchange import Exchange
from daemons.git.mounts import MountedTokens

log = logging.getLogger(__name__)

MOST_CONNECTIONS = 128
PUSHES_AT_ONCE = 8
HOOK_SECONDS = 8 * 3600
"""How long git may take between asking for the refs and pushing."""
BURST_REQUESTS = 1000
REQUESTS_PER_SECOND = 50
"""Of those that get an event of their own. More are slowed down."""

Handler = Callable[["Client", Exchange], Awaitable[None]]


def _run_of_gh(listener: str, connection: socket.socket) -> int | None:
    """All of a computer's connections come from the front door's process, so it names its own, where it can."""
    name, _, process = listener.partition(" ")
    return (int(process or 0) or peer_pid(connection)) if name == "gh" else None


class _Connection:
    def __init__(self, client: "Client", stream: HttpStream, process: int | None) -> None:
        self._client = client
        self._process = process
        self.about_to_push: Repository | None = None
        self._stream = stream
        self.exchange: Exchange | None = None
        self._task = Deferred.fromCoroutine(self._serve())
        self._task.addBoth(self._ended)
        stream.when_lost = self._abandon

    def _abandon(self) -> None:
        """What follows a whole answer goes on."""
        if not (self.exchange and self.exchange.answered):
            self._task.cancel()

    def cut(self, why: ApplianceError) -> None:
        if self.exchange and not self.exchange.answered:
            self._fail(self.exchange, why)
            self._task.cancel()
        self._stream.close()

    def _fail(self, exchange: Exchange, error: ApplianceError) -> None:
        # Half way through an answer, only a push has a place for an explanation.
        with suppress(h11.LocalProtocolError):
            exchange.explain(error)
        if not exchange.answered or self._stream.http.our_state is h11.ERROR:
            self._stream.abort()

    def _ended(self, result: Any) -> None:
        self._client.connections.discard(self)
        self._stream.close()
        if result and not result.check(CancelledError, OSError):
            log.error("unexpected failure: %s", result.getTraceback())

    async def _serve(self) -> None:
        stream, client = self._stream, self._client
        while isinstance(request := await stream.receive(), h11.Request) and stream.open:
            exchange = self.exchange = Exchange(stream, request, self._process)
            try:
                if not client.office.is_current():
                    raise Unavailable(UNCONFIRMED.reason)
                exchange.read_target()
                await client.handler(client, exchange)
            except ApplianceError as error:
                if error.status in (Forbidden.status, 422):
                    client.refused(f"{exchange.host}{exchange.path}"[:300], str(error))
                self._fail(exchange, error)
            except (CancelledError, ConnectionError, TimeoutError):
                raise
            except Exception:
                log.exception("unexpected failure")
                self._fail(exchange, Unavailable("the git broker failed; its log on the host has the details"))
            self.exchange, self.about_to_push = None, exchange.about_to_push
            stream.patience = HOOK_SECONDS if self.about_to_push else SILENT_SECONDS
            # A client that is still sending would not see the answer if the connection were closed under it.
            async for _ in stream.body():
                pass
            if not stream.open or (stream.http.our_state, stream.http.their_state) != (h11.DONE, h11.DONE):
                return
            stream.http.start_next_cycle()
            await stream.drained()


class Client(Caller):
    flood = GitFlood

    def __init__(self, broker: Broker, handler: Handler, office: Office, gateway: Gateway, subject: Subject) -> None:
        super().__init__(office, gateway, subject)
        self.broker = broker
        self.handler = handler
        self.org_id = gateway.id
        self.rights = self._current_rights()
        self.connections: set[_Connection] = set()
        self.push_slots = DeferredSemaphore(PUSHES_AT_ONCE)
        self.notes: dict[Any, tuple[float, Any]] = {}
        """What one request leaves for the next, each with the time at which it lapses."""
        self._requests = Allowance(BURST_REQUESTS, REQUESTS_PER_SECOND, office.monotonic())
        self._mounted = MountedTokens(broker, self.org_id, subject.workspace_id, self.identity, self.record)
        self.started()

    def _current_rights(self) -> Rights:
        return Rights.of(self.gateway.broker_policy, self.subject)

    def take(self, listener: str, connection: socket.socket) -> None:
        with connection:
            if len(self.connections) < MOST_CONNECTIONS:
                stream = HttpStream(self.broker.reactor, h11.SERVER)
                with suppress(OSError):
                    factory = Factory.forProtocol(lambda: stream)
                    self.broker.reactor.adoptStreamConnection(connection.fileno(), connection.family, factory)
                    self.connections.add(_Connection(self, stream, _run_of_gh(listener, connection)))

    async def pace(self) -> None:
        while not self._requests.take(self.office.monotonic()):
            await deferLater(self.broker.reactor, len(self.connections) / REQUESTS_PER_SECOND)

    async def record(self, event: AnyEvent) -> None:
        await self.pace()
        await super().record(event)

    def refused(self, target: str, reason: str) -> None:
        if not self.folder.absorbs((target, reason), "deny", self.office.monotonic()):
            event = GitRefused(**self.identity, outcome="deny", reason=reason, target=target)
            self.folder.write((target, reason), event)

    def is_pushing(self, repository: Repository) -> bool:
        """git asks for the refs, and keeps that connection open while its hook uploads LFS objects."""
        return any(connection.about_to_push == repository for connection in self.connections)

    def remember(self, key: Any, value: Any, seconds: float) -> None:
        self.notes[key] = (self.office.monotonic() + seconds, value)

    def recall(self, key: Any) -> Any:
        until, value = self.notes.get(key, (0, None))
        return value if self.office.monotonic() < until else None

    def started(self) -> None:
        self._mounted.follow(self.rights, again=True)

    def revise(self) -> None:
        before, self.rights = self.rights, self._current_rights()
        self._mounted.follow(self.rights)
        for connection in list(self.connections) if before != self.rights else ():
            try:
                exchange = connection.exchange
                if exchange and exchange.relies_on(before) != exchange.relies_on(self.rights):
                    raise Forbidden("the policy changed while this was under way; try again")
            except ApplianceError as error:
                connection.cut(error)

    def tick(self) -> None:
        now = self.office.monotonic()
        self.notes = {key: note for key, note in self.notes.items() if note[0] > now}
        if not self.office.is_current():
            self._cut_all(Unavailable(UNCONFIRMED.reason))
        self._mounted.follow(self.rights if self.office.is_current() else None)

    def hang_up(self) -> None:
        self._cut_all(Forbidden("a session of the workspace's owner was revoked"))

    def depart(self) -> None:
        what = "the computer was cut off, or the" if self.subject.computer else "the workspace or the"
        self._cut_all(Unavailable(f"{what} git broker is stopping"))
        self._mounted.follow(None)
        super().depart()

    def _cut_all(self, why: ApplianceError) -> None:
        for connection in list(self.connections):
            connection.cut(why)
