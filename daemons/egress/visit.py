"""The life of one connection from a workspace: its passage outside, its refusal, and its end."""

import socket
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from appliance.audit.events import Outcome
from appliance.policy.egress import Decision
from appliance.policy.hosts import Host
from appliance.protocols.http import text_reply
from daemons.egress.dialler import Connected, Unreached
from daemons.egress.guest import Guest
from daemons.egress.passage import Passage
from daemons.egress.relay import Flow, narrow
from daemons.egress.sockets import READ_BYTES, Endpoint

HEAD_SECONDS = 30
"""How long a client has to say where it is going."""
PARTING_SECONDS = 2
KEEPALIVE_AFTER_SECONDS = 30
HINT = "Run `appliance why` for more."

Wording = Callable[[int, str], bytes]
"""Puts a refusal's status and reason in the client's protocol."""


def in_http(status: int, reason: str) -> bytes:
    return text_reply(status, f"{reason}. {HINT}")


class Visit:
    __slots__ = ("client", "deadline", "guest", "inward", "outward", "passage", "quiet_from", "wording")

    def __init__(self, guest: Guest, connection: socket.socket) -> None:
        self.guest = guest
        self.client = Endpoint(guest.poller, connection)
        self.client.on_broken = self._client_broke
        self.wording: Wording | None = in_http
        self.passage: Passage | None = None
        self.inward: Flow | None = None
        self.outward: Flow | None = None
        now = guest.office.monotonic()
        self.deadline: float | None = now + HEAD_SECONDS
        self.quiet_from: float | None = now + KEEPALIVE_AFTER_SECONDS
        guest.connections.add(self)
        guest.proxy.connections += 1

    def judge(self, host: Host, port: int) -> Decision | None:
        """Return the decision that lets it through, or refuse the client."""
        decision = self.guest.decide(host, port)
        if decision.outcome != "deny":
            return decision
        self.refuse(403, host, port, decision)
        return None

    def open(self, host: Host, port: int, via: str, decision: Decision, then: Callable[[Connected], None]) -> None:
        """Call `then` once the host is reached. If it is not, the client is told and the visit ends."""
        if too_fast := self.guest.opening_too_fast():
            self.refuse(429, host, port, too_fast)
            return

        def dialled(result: Connected | Unreached) -> None:
            if isinstance(result, Connected):
                if via == "http" and self.guest.crowded:
                    narrow(result.endpoint, self.client)
                    narrow(self.client, result.endpoint)
                then(result)
            elif result.status == 403:
                self.refuse(403, host, port, Decision("deny", result.reason, "network.private_destinations"))
            else:
                self.guest.report(host, port, result.reason, askable=False)
                self.fail(result.status, result.reason)

        self.deadline = None
        self.client.on_readable = None
        self.passage = Passage(self.guest, host, port, via, decision, dialled)
        self.passage.open(self.client)

    def join(self, upstream: Endpoint) -> tuple[Flow, Flow]:
        """Make the two flows of a tunnel, inward first. The caller starts them."""
        self.inward = Flow(upstream, self.client, self.guest.buffers, self._flow_ended)
        self.outward = Flow(self.client, upstream, self.guest.buffers, self._flow_ended)
        return self.inward, self.outward

    def _flow_ended(self, error: OSError | None) -> None:
        if error:
            # A reset is how many clients and servers hang up, and is passed on as one.
            self._end("ok", str(error.strerror).lower(), reset=True)
        elif self.inward and self.outward and self.inward.ended and self.outward.ended:
            self.close()

    def _client_broke(self) -> None:
        self._end("ok", "the client went away", reset=True)

    def leave_passage(self, outcome: Outcome = "ok", reason: str = "") -> None:
        passage, self.passage = self.passage, None
        if passage is None:
            return
        if self.inward and self.outward:
            passage.bytes_in += self.inward.carried
            passage.bytes_out += self.outward.carried
            self.inward.release()
            self.outward.release()
            self.inward = self.outward = self.client.on_writable = None
        passage.close(outcome, reason)

    def refuse(self, status: int, host: str | None, port: int | None, decision: Decision) -> None:
        self.guest.record_refusal(host, port, decision)
        concerned = self.passage and (self.passage.host, self.passage.port) == (host, port)
        self.leave_passage(*(("deny", decision.reason) if concerned else ("ok", "")))
        self.fail(status, decision.reason)

    def refuse_malformed(self, status: int, reason: str) -> None:
        passage = self.passage
        host, port = (passage.host, passage.port) if passage else (None, None)
        self.refuse(status, host, port, Decision("deny", reason, "malformed"))

    def fail(self, status: int, reason: str) -> None:
        self.leave_passage("error", reason)
        if self.wording:
            self.part(self.wording(status, reason))
        else:
            self._end("error", reason, reset=True)

    def part(self, last_words: bytes) -> None:
        """Closing with input unread would send a reset, which can wipe out what we said. So read on briefly."""
        self.leave_passage()
        self.deadline = self.guest.office.monotonic() + PARTING_SECONDS
        try:
            self.client.socket.send(last_words)
            self.client.socket.shutdown(socket.SHUT_WR)
        except OSError:
            self.close()
        else:
            self.client.when_readable(self._discard_input)

    def _discard_input(self) -> None:
        with suppress(OSError):
            if self.client.socket.recv(READ_BYTES):
                return
        self.close()

    def close(self) -> None:
        self._end("ok", "", reset=False)

    def cut(self, reason: str) -> None:
        self._end("deny", reason, reset=True)

    def _end(self, outcome: Outcome, reason: str, reset: bool) -> None:
        if self not in self.guest.connections:
            return
        self.guest.connections.remove(self)
        self.guest.proxy.connections -= 1
        if reset:
            self.client.abort()
            if self.passage and self.passage.upstream:
                self.passage.upstream.endpoint.abort()
        self.client.close()
        self.leave_passage(outcome, reason)

    def review(self) -> None:
        if passage := self.passage:
            decision = self.guest.decide(passage.host, passage.port)
            if decision.outcome == "deny":
                self.guest.report(passage.host, passage.port, f"an open connection was cut: {decision.reason}", False)
                self.cut(f"cut: {decision.reason}")
            else:
                passage.decision = replace(passage.decision, expires=decision.expires)

    def tick(self, monotonic: float, now: float) -> None:
        passage = self.passage
        if self.deadline is not None and monotonic > self.deadline:
            self.close()
        elif passage and passage.decision.expires is not None and passage.decision.expires <= now:
            self.review()
        elif passage and passage.upstream and self.quiet_from is not None and monotonic > self.quiet_from:
            # Only a tunnel that lasts pays for this. It finds dead peers, and keeps NAT entries alive.
            self.quiet_from = None
            for endpoint in (self.client, passage.upstream.endpoint):
                endpoint.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                endpoint.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
