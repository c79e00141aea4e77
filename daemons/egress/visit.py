"""The life of one connection from a workspace: its passage outside, its refusal, and its end."""

import socket
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from appliance.audit.events import Outcome
from appliance.policy import destinations
from appliance.policy.egress import Decision
from appliance.policy.hosts import Host
from appliance.protocols.http import text_reply
from daemons.common.dialler import Connected, Unreached
from daemons.common.sockets import READ_BYTES, Endpoint
from daemons.egress.guest import Guest
from daemons.egress.passage import Passage
from daemons.egress.relay import Flow, narrow

HEAD_SECONDS = 30
"""How long a client has to say where it is going."""
PARTING_SECONDS = 2
DELIVERY_SECONDS = 60
"""How long one side has to take what the other sent before it broke."""
KEEPALIVE_AFTER_SECONDS = 30
HINT = "Run `appliance why` for more."

Wording = Callable[[int, str], bytes]
"""Puts a refusal's status and reason in the client's protocol."""


def in_http(status: int, reason: str) -> bytes:
    return text_reply(status, f"{reason}. {HINT}")


class Visit:
    def __init__(self, guest: Guest, connection: socket.socket) -> None:
        self.guest = guest
        self.client = Endpoint(guest.poller, connection)
        self.client.on_broken = self._client_broke
        self.wording: Wording | None = in_http
        self.passage: Passage | None = None
        self.inward: Flow | None = None
        self.outward: Flow | None = None
        self.resetting: str | None = None
        self.unnamed_port: int | None = None
        """The port that was dialled, if it is not a web port and the client has yet to name a host."""
        now = guest.office.monotonic()
        self.deadline: float | None = now + HEAD_SECONDS
        self.quiet_from: float | None = now + KEEPALIVE_AFTER_SECONDS
        guest.connections.add(self)
        guest.proxy.connections += 1

    def uses(self, endpoint: Endpoint) -> bool:
        upstream = self.passage.upstream if self.passage else None
        return endpoint is self.client or (upstream is not None and endpoint is upstream.endpoint)

    def judge(self, host: Host, port: int) -> Decision | None:
        """Return the decision that lets it through, or refuse the client."""
        self.unnamed_port = None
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
                self.refuse(403, host, port, Decision("deny", result.reason, destinations.RULE))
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

    def _flow_ended(self, flow: Flow) -> None:
        """One side's failure never costs the other the bytes that were already on their way to it."""
        assert self.inward and self.outward
        other = self.outward if flow is self.inward else self.inward
        error = flow.read_error or flow.write_error or other.write_error
        if other.ended and not error:
            self.close()
            return
        # A reset that a write ran into leaves the next read looking like a clean end, which it is not.
        if not (flow.read_error or flow.write_error or isinstance(other.write_error, ConnectionResetError)):
            with suppress(OSError):
                flow.sink.socket.shutdown(socket.SHUT_WR)
        if error and (flow.read_error or other.ended):
            self._reset_when_delivered(str(error.strerror).lower())

    def _reset_when_delivered(self, reason: str) -> None:
        """A reset is how many clients and servers hang up, and is passed on as one."""
        assert self.inward
        self.resetting = reason
        if not (self.inward.sink.delivering() or self.inward.source.delivering()):
            self._end("ok", reason, reset=True)
        elif self.deadline is None:
            self.deadline = self.guest.office.monotonic() + DELIVERY_SECONDS

    def _client_broke(self) -> None:
        if self.outward and not self.outward.ended and self.deadline is None:
            # What it sent before it broke is still on its way out.
            self.client.on_broken = None
            self.deadline = self.guest.office.monotonic() + DELIVERY_SECONDS
        else:
            self._end("ok", "the client went away", reset=True)

    def stop_relaying(self) -> None:
        if self.passage and self.inward and self.outward:
            self.passage.bytes_in += self.inward.carried
            self.passage.bytes_out += self.outward.carried
            for flow in (self.inward, self.outward):
                flow.release()
                flow.source.on_readable = flow.sink.on_writable = None
            self.inward = self.outward = self.resetting = None

    def leave_passage(self, outcome: Outcome = "ok", reason: str = "") -> None:
        self.stop_relaying()
        passage, self.passage = self.passage, None
        if passage:
            passage.close(outcome, reason)

    def refuse(self, status: int, host: str | None, port: int | None, decision: Decision) -> None:
        self.guest.record_refusal(host, port, decision)
        concerned = self.passage and (self.passage.host, self.passage.port) == (host, port)
        self.leave_passage(*(("deny", decision.reason) if concerned else ("ok", "")))
        self.fail(status, decision.reason)

    def refuse_malformed(self, status: int, reason: str) -> None:
        passage = self.passage
        host, port = (passage.host, passage.port) if passage else (None, self.unnamed_port)
        if self.unnamed_port:
            reason = f"a connection to port {port} named no host in TLS or HTTP; that needs a rule like HOST:{port}"
            self.unnamed_port = None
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
            elif decision.to_packages != passage.decision.to_packages:
                self.cut(f"cut: decryption was turned {'on' if decision.to_packages else 'off'} for {passage.host}")
            else:
                passage.decision = replace(passage.decision, expires=decision.expires)

    def tick(self, monotonic: float, now: float) -> None:
        passage = self.passage
        for flow in (self.inward, self.outward):
            if flow:
                flow.tick()
        if self.deadline is not None and monotonic > self.deadline:
            self._time_out()
        elif passage and passage.decision.expires is not None and passage.decision.expires <= now:
            self.review()
        elif self.resetting:
            self._reset_when_delivered(self.resetting)
        elif passage and passage.upstream and self.quiet_from is not None and monotonic > self.quiet_from:
            # Only a tunnel that lasts pays for this. It finds dead peers, and keeps NAT entries alive.
            self.quiet_from = None
            for endpoint in [self.client, *[passage.upstream.endpoint] * (not passage.decision.to_packages)]:
                endpoint.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                endpoint.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)

    def _time_out(self) -> None:
        if self.inward:
            self._end("error", "it timed out", reset=True)
        elif self.unnamed_port:
            self.wording = None
            self.refuse_malformed(400, "the client named no host")
        else:
            self.close()
