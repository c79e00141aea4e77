"""One connection from a workspace to a registry: each request is judged, and none is passed on as it came."""

import logging
import re
from typing import Any

import h11
from OpenSSL import SSL
from twisted.internet.defer import CancelledError, Deferred
from twisted.internet.task import deferLater

from appliance import paths
from appliance.errors import ApplianceError, Unavailable
from appliance.packages import queries
from appliance.packages.locations import identify
from appliance.policy.packages import Refused
from daemons.common.connections import Origin
from daemons.common.streams import HttpStream
from daemons.packages import files, pages, writes
from daemons.packages.call import Call
from daemons.packages.guest import Guest

log = logging.getLogger(__name__)

SILENT_SECONDS = 300
DISTRUSTED = (
    "a client did not trust the organisation's CA for package registries; "
    f"point it at {paths.RUNTIME_INSIDE}/{paths.CA_BUNDLE.name}"
)


async def _route(call: Call) -> None:
    call.require(lambda: call.guest.require_reach(call.origin))
    call.locate()
    if call.method in ("GET", "HEAD"):
        if call.has_body:
            raise Refused(f"a {call.method} to a package registry may have no body", "body")
        file = identify(call.registries, call.location)
        await (files.serve(call, file) if file else pages.serve(call))
    elif call.method == "POST" and (reader := queries.reader_at(call.registries, call.location.path)):
        await writes.query(call, reader)
    else:
        await writes.publish(call)


class Conversation:
    def __init__(self, guest: Guest, origin: Origin, stream: HttpStream) -> None:
        self._guest = guest
        self._origin = origin
        self._stream = stream
        self._call: Call | None = None
        stream.patience = SILENT_SECONDS
        guest.connections.add(self)
        self._task = Deferred.fromCoroutine(self._serve())
        self._task.addBoth(self._ended)
        stream.when_lost = self._task.cancel

    def review(self) -> None:
        if call := self._call:
            try:
                for condition in call.conditions:
                    condition()
            except Refused as refusal:
                self._guest.refused(self._origin, call.method, refusal)
                self.cut()

    def cut(self) -> None:
        self._stream.abort()
        self._task.cancel()

    def _ended(self, result: Any) -> None:
        self._guest.connections.discard(self)
        self._stream.close()
        if isinstance(self._stream.ending, SSL.Error) and re.search("unknown ca|certificate", str(self._stream.ending)):
            self._guest.report(
                self._origin.host, self._origin.port, f"{self._origin.host}: {DISTRUSTED}", askable=False
            )
        if result and not result.check(CancelledError, OSError):
            log.error("unexpected failure: %s", result.getTraceback())

    async def _serve(self) -> None:
        stream = self._stream
        while isinstance(request := await stream.receive(), h11.Request):
            call = self._call = Call(self._guest, self._origin, stream, request)
            problem = await self._attempt(call)
            self._call = None
            if problem and call.answering:
                # Its length or its last chunk is missing, so no client takes it for whole.
                stream.abort()
                return
            # A client that is still sending would report a broken pipe, and not the reason.
            if not stream.http.they_are_waiting_for_100_continue:
                async for _ in stream.body():
                    pass
            if problem:
                call.explain(problem.status, str(problem))
            if (stream.http.our_state, stream.http.their_state) != (h11.DONE, h11.DONE):
                return
            stream.http.start_next_cycle()
            await stream.drained()

    async def _attempt(self, call: Call) -> ApplianceError | None:
        guest, waits = self._guest, not self._guest.turns.tokens
        try:
            async with guest.turns:
                if waits:
                    # Or waiters that are refused at once would wake each other, a level deeper in the stack each time.
                    await deferLater(guest.proxy.reactor, 0)
                await _route(call)
        except Refused as refusal:
            guest.refused(self._origin, call.method, refusal)
            return refusal
        except ApplianceError as error:
            guest.report(self._origin.host, self._origin.port, str(error), askable=False)
            return error
        except (CancelledError, ConnectionError, TimeoutError):
            raise
        except Exception:
            log.exception("unexpected failure")
            return Unavailable("the package proxy failed; its log on the host has the details")
        return None
