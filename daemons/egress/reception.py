"""Reading where a new connection wants to go, and checking that a tunnel carries what it said it would."""

from collections.abc import Callable

from twisted.internet.defer import Deferred

from appliance.errors import Invalid
from appliance.policy.egress import Decision
from appliance.policy.hosts import WEB_PORTS, Host, is_address, parse_host
from appliance.protocols import tls
from appliance.protocols.http import END_OF_HEAD, ESTABLISHED, HEAD_TOO_LARGE, LARGEST_HEAD, parse_connect
from daemons.common.dialler import Connected
from daemons.common.sockets import READ_BYTES
from daemons.egress.forwarder import Forwarder
from daemons.egress.visit import HEAD_SECONDS, Visit

UNNAMED_SECONDS = 10
_CONNECT = b"CONNECT "


def _in_tls(status: int, reason: str) -> bytes:
    """An alert has no room for words; `appliance why` has them."""
    return tls.ACCESS_DENIED if status < 500 else tls.INTERNAL_ERROR


class Reception:
    __slots__ = ("_hello", "_host", "_port", "_received", "_searched", "_step", "_visit")
    _host: Host
    _port: int
    _step: Callable[[], None]

    def __init__(self, visit: Visit) -> None:
        self._visit = visit
        self._received = bytearray()
        self._searched = 0
        self._hello: tls.HelloReader | None = None

    def as_proxy(self) -> None:
        """The client knows that it is talking to a proxy."""
        self._step = self._read_request
        if self._visit.guest.crowded:
            self._need_more()
        else:
            self._read()

    def by_name(self, port: int) -> None:
        """The client thinks that we are the server, and names it in TLS or HTTP."""
        self._port, self._step = port, self._read_name
        if port not in WEB_PORTS:
            # It may be waiting for the server to speak first, which is worth telling it soon.
            self._visit.unnamed_port = port
            self._visit.deadline = self._visit.guest.office.monotonic() + UNNAMED_SECONDS
        self._visit.client.when_readable(self._read)

    def by_address(self, host: Host, port: int) -> None:
        """The client dialled the address that stands for this host alone."""
        self._visit.wording = None
        self._open(host, port, "tcp", self._start_tunnel)

    def _read(self) -> None:
        visit = self._visit
        try:
            data = visit.client.socket.recv(READ_BYTES)
        except BlockingIOError:
            visit.client.when_readable(self._read)
            return
        except OSError:
            visit.close()
            return
        if data:
            self._received += data
            self._advance()
        elif visit.outward and not self._received:
            visit.outward.start()
        else:
            visit.close()

    def _advance(self) -> None:
        try:
            self._step()
        except Invalid as error:
            self._visit.refuse_malformed(400, str(error))
        except tls.BadHello as error:
            self._visit.refuse_malformed(400, f"the TLS ClientHello is unreadable: {error}")

    def _need_more(self) -> None:
        self._visit.client.when_readable(self._read)

    def _open(self, host: Host, port: int, via: str, then: Callable[[Connected], None]) -> None:
        self._host, self._port = host, port
        if decision := self._visit.judge(host, port):
            self._visit.open(host, port, via, decision, then)

    def _forward_http(self, dialled_port: int | None) -> None:
        Deferred.fromCoroutine(Forwarder(self._visit, dialled_port).run(bytes(self._received)))

    def _read_request(self) -> None:
        received = self._received
        if not _CONNECT.startswith(received[: len(_CONNECT)]):
            self._forward_http(None)
        elif end := END_OF_HEAD.search(received, self._searched, LARGEST_HEAD):
            host, port = parse_connect(received)
            del received[: end.end()]
            self._open(host, port, "connect", self._confirm_tunnel)
        elif len(received) >= LARGEST_HEAD:
            self._visit.refuse_malformed(431, HEAD_TOO_LARGE)
        else:
            self._searched = max(0, len(received) - 2)
            self._need_more()

    def _whole_hello(self) -> tls.HelloReader | None:
        visit = self._visit
        visit.wording = _in_tls
        hello = self._hello = self._hello or tls.HelloReader()
        if hello.complete(self._received):
            visit.deadline = None
            return hello
        visit.deadline = visit.deadline or visit.guest.office.monotonic() + HEAD_SECONDS
        self._need_more()
        return None

    def _read_name(self) -> None:
        if self._received[0] != tls.HANDSHAKE:
            self._forward_http(self._port)
        elif hello := self._whole_hello():
            if hello.server_name is None:
                raise Invalid("the TLS ClientHello names no server, so there is nothing to decide by")
            self._open(parse_host(hello.server_name), self._port, "tls", self._relay)

    def _relay(self, upstream: Connected) -> None:
        inward, outward = self._visit.join(upstream.endpoint)
        inward.start(upstream.already_read)
        if self._visit.passage:
            outward.start(bytes(self._received))

    def _confirm_tunnel(self, upstream: Connected) -> None:
        try:
            self._visit.client.socket.send(ESTABLISHED)
        except OSError:
            self._visit.close()
        else:
            self._start_tunnel(upstream)

    def _start_tunnel(self, upstream: Connected) -> None:
        """The server may speak at once. The client's first bytes are held until they have been looked at."""
        visit = self._visit
        visit.wording = None
        visit.join(upstream.endpoint)[0].start(upstream.already_read)
        self._step = self._screen
        if visit.passage and self._received:
            self._advance()
        else:
            self._need_more()

    def _screen(self) -> None:
        """Many sites share one address, so the name inside a tunnel must be the name that was judged."""
        visit, received, web = self._visit, self._received, self._port in WEB_PORTS
        assert visit.outward
        if received[0] != tls.HANDSHAKE or (not web and not b"\3".startswith(received[1:2])):
            if web:
                self._forward_http(self._port)
            else:
                visit.outward.start(bytes(received))
        elif hello := self._whole_hello():
            named = hello.server_name
            if named is None and (not web or is_address(self._host)):
                named = self._host
            if named == self._host or (named and parse_host(named) == self._host):
                visit.outward.start(bytes(received))
            else:
                reason = (
                    f"the tunnel is to {self._host}, but its TLS names {parse_host(named) if named else 'no server'}"
                )
                visit.refuse(403, self._host, self._port, Decision("deny", reason, "TLS name"))
