"""One permitted connection to the outside: recorded, then dialled, and recorded again with its totals."""

from collections.abc import Callable
from functools import partial
from itertools import count
from secrets import token_hex

from appliance.audit.events import EgressClosed, EgressOpened, Outcome
from appliance.policy.egress import Decision
from appliance.policy.hosts import Host
from daemons.common.dialler import Connected, Dial, Unreached
from daemons.common.sockets import Endpoint
from daemons.egress.detour import Detour
from daemons.egress.guest import Guest

_RUN = token_hex(6)
_numbers = count(1)


class Passage:
    __slots__ = (
        "_dial",
        "_guest",
        "_id",
        "_opened_at",
        "_then",
        "_via",
        "bytes_in",
        "bytes_out",
        "decision",
        "host",
        "port",
        "upstream",
    )

    def __init__(
        self,
        guest: Guest,
        host: Host,
        port: int,
        via: str,
        decision: Decision,
        then: Callable[[Connected | Unreached], None],
    ) -> None:
        self.host = host
        self.port = port
        self.decision = decision
        self.upstream: Connected | None = None
        self.bytes_in = self.bytes_out = 0
        self._guest = guest
        self._via = via
        self._then: Callable[[Connected | Unreached], None] | None = then
        self._dial: Dial | Detour | None = None
        self._id = f"{_RUN}-{next(_numbers)}"
        self._opened_at = guest.office.monotonic()

    def open(self, client: Endpoint) -> None:
        """Record first: even resolving the name would carry something out."""
        decision = self.decision
        event = EgressOpened(
            **self._guest.identity,
            outcome=decision.outcome,
            reason=decision.reason,
            tunnel=self._id,
            host=self.host,
            port=self.port,
            via=self._via,
            rule=decision.rule,
        )
        self._guest.office.recorder.record(event, partial(self._recorded, client))

    def _recorded(self, client: Endpoint, problem: str | None) -> None:
        if problem:
            self._dialled(Unreached(503, f"refused, because it cannot be recorded: {problem}"))
        elif self._then and self._guest.crowded:
            client.when_writable(self._start_dialling)
        else:
            self._start_dialling()

    def _start_dialling(self) -> None:
        guest = self._guest
        if self._then and self.decision.to_packages:
            self._dial = Detour(guest, self.host, self.port, self._dialled)
            self._dial.start()
        elif self._then:
            self._dial = Dial(
                guest.proxy.dialler,
                guest.poller,
                guest.gateway.id,
                self.host,
                self.port,
                self._via == "http",
                self._dialled,
            )
            self._dial.start()

    def _dialled(self, result: Connected | Unreached) -> None:
        then, self._then, self._dial = self._then, None, None
        if isinstance(result, Connected):
            self.upstream = result
        if then:
            then(result)

    def close(self, outcome: Outcome, reason: str) -> None:
        self._then = None
        if self._dial:
            self._dial.cancel()
        if self.upstream and outcome == "ok":
            self.upstream.endpoint.close()
        elif self.upstream:
            self.upstream.endpoint.abort()
        office = self._guest.office
        office.recorder.note(
            EgressClosed(
                **self._guest.identity,
                outcome=outcome,
                reason=reason,
                tunnel=self._id,
                host=self.host,
                port=self.port,
                address=self.upstream.address or None if self.upstream else None,
                rule=self.decision.rule,
                bytes_out=self.bytes_out,
                bytes_in=self.bytes_in,
                duration_ms=int((office.monotonic() - self._opened_at) * 1000),
            )
        )
