"""What the proxy keeps for one workspace: its connections, its limits and its share of the reactor."""

import time
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Protocol

from appliance import paths
from appliance.audit.events import EgressFlood, EgressRefused
from appliance.config import Limits
from appliance.policy.egress import Decision, Subject
from appliance.rates import Allowance
from daemons.common.dialler import Dialler
from daemons.common.links import Reactor
from daemons.common.sockets import Endpoint, Poller
from daemons.common.tenants import Gateway, Office, Tenant
from daemons.egress.questions import Questions
from daemons.egress.relay import Buffers, PipePool

BURST_SECONDS = 1000
"""A workspace may spend this many seconds' worth of new connections at once."""
CROWDED_CONNECTIONS = 96
ASSURED_CONNECTIONS = 32
"""What a workspace can still open when the proxy as a whole is nearly full."""


@dataclass
class Proxy:
    """What all workspaces share."""

    reactor: Reactor
    office: Office
    dialler: Dialler
    limits: Limits
    capacity: int
    questions: Questions
    connections: int = 0
    pipes: PipePool = field(default_factory=PipePool)
    packages: Path = paths.PACKAGES_SOCKET


class Connection(Protocol):
    def uses(self, endpoint: Endpoint) -> bool: ...
    def review(self) -> None: ...
    def tick(self, monotonic: float, now: float) -> None: ...
    def cut(self, reason: str) -> None: ...


class Guest(Tenant):
    flood = EgressFlood

    def __init__(self, proxy: Proxy, gateway: Gateway, subject: Subject) -> None:
        super().__init__(proxy.office, gateway, subject)
        self.proxy = proxy
        self.buffers = Buffers(proxy.pipes)
        self.connections: set[Connection] = set()
        self.kept_waiting = 0
        """Connections over the limit whose refusal is being put off."""
        rate = proxy.limits.connections_per_second
        self._openings = Allowance(rate * BURST_SECONDS, rate, self.office.monotonic())

    @cached_property
    def poller(self) -> Poller:
        return Poller(
            self.proxy.reactor,
            lambda: len(self.connections) + self.kept_waiting == self.proxy.connections,
            self._abandon,
        )

    def _abandon(self, endpoint: Endpoint) -> None:
        for connection in [connection for connection in self.connections if connection.uses(endpoint)]:
            connection.cut("the proxy failed")

    @property
    def crowded(self) -> bool:
        """Its work then waits for its own turns, where a quiet workspace's is done on the spot."""
        return len(self.connections) > CROWDED_CONNECTIONS

    def too_many_open(self) -> Decision | None:
        proxy, held = self.proxy, len(self.connections)
        if held >= proxy.limits.connections:
            reason = f"this workspace has {held} connections open, which is its limit"
            return Decision("deny", reason, "workspaces.connections")
        if proxy.connections >= proxy.capacity * (1 if held < ASSURED_CONNECTIONS else 0.75):
            return Decision("deny", "the proxy has too many connections open; try again shortly", "proxy capacity")
        return None

    def opening_too_fast(self) -> Decision | None:
        """Each tunnel writes two events that cannot be folded, so their rate is what bounds the record."""
        if self._openings.take(self.office.monotonic()):
            return None
        reason = (
            f"this workspace is over its limit of {self.proxy.limits.connections_per_second} new connections a second"
        )
        return Decision("deny", reason, "workspaces.connections_per_second")

    def record_refusal(self, host: str | None, port: int | None, decision: Decision) -> None:
        key = (host, port, decision.reason)
        if not self.folder.absorbs(key, "deny", self.office.monotonic()):
            event = EgressRefused(
                **self.identity, outcome="deny", reason=decision.reason, host=host, port=port, rule=decision.rule
            )
            self.folder.write(key, event)
            self.report(host or "", port, decision.reason, decision.askable)

    def revise(self) -> None:
        for connection in list(self.connections):
            connection.review()

    def tick(self) -> None:
        monotonic, now = self.office.monotonic(), time.time()
        if not self.office.is_current():
            self.revise()
        for connection in list(self.connections):
            connection.tick(monotonic, now)

    def depart(self) -> None:
        for connection in list(self.connections):
            connection.cut("the workspace or the proxy stopped")
        if "poller" in self.__dict__:
            self.poller.close()
            del self.poller
        super().depart()
