"""The answer to a push. git shows a refusal only if it comes with status 200, in the protocol's own words."""

from collections.abc import Mapping
from typing import Any

from appliance.errors import ApplianceError
from appliance.git import protocol
from appliance.git.protocol import DATA, FLUSH, KEEP_ALIVE, PROGRESS, Request, on_band, to_bytes
from appliance.text import inert, inert_lines
from daemons.common.links import Reactor
from daemons.git.exchange import Exchange
from daemons.git.remote import RECEIVE, media_type

KEEP_ALIVE_SECONDS = 5


class Refused(ApplianceError):
    """A push that did not land. `by_ref` has the reasons that concern single refs."""

    status = 409

    def __init__(self, reason: str, by_ref: Mapping[str, str] = {}) -> None:
        super().__init__(reason)
        self.by_ref = by_ref


class PushAnswer:
    def __init__(self, clock: Reactor, exchange: Exchange, request: Request) -> None:
        self._clock = clock
        self._exchange = exchange
        self._refs = list(request.updates)
        self._banded = b"side-band-64k" in request.capabilities
        self._timer: Any = None

    def _write(self, data: bytes) -> None:
        if not self._exchange.answering:
            self._exchange.begin(200, {"content-type": media_type(RECEIVE, "result")})
        if not self._exchange.answered:
            self._exchange.write(data)

    def keep_alive(self) -> None:
        self._timer = self._clock.callLater(KEEP_ALIVE_SECONDS, self._beat)

    def _beat(self) -> None:
        self._write(KEEP_ALIVE if self._banded else b"")
        self.keep_alive()

    def stop(self) -> None:
        if self._timer and self._timer.active():
            self._timer.cancel()

    def relay(self, text: bytes) -> None:
        if self._banded:
            self._write(on_band(PROGRESS, text))

    def say(self, text: str) -> None:
        self.relay(to_bytes(inert_lines(text)))

    def finish(self, error: ApplianceError | None = None) -> None:
        self.stop()
        by_ref = error.by_ref if isinstance(error, Refused) else {}
        otherwise = "another ref of this push was refused" if by_ref else str(error)
        report = protocol.report({ref: inert(by_ref.get(ref, otherwise)) if error else None for ref in self._refs})
        self._write(on_band(DATA, report) + FLUSH if self._banded else report)
        self._exchange.end()
