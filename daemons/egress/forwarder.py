"""Plain HTTP. Each request is judged, and is parsed and written anew, so the server reads what we read."""

from urllib.parse import parse_qs

import h11
from twisted.internet.defer import Deferred

from appliance.addresses import HELP_HOST
from appliance.errors import Invalid
from appliance.protocols import http
from daemons.common.dialler import Connected
from daemons.common.sockets import Endpoint
from daemons.egress.passage import Passage
from daemons.egress.visit import HINT, Visit, in_http

IDLE_SECONDS = 120
_EVENTS_PER_TURN = 16
_READY_FOR_MORE = {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
_ERROR_PAGE_WITHHELD = "the error page is not shown, since it may come from the upstream proxy and quote its credential"
_KEPT_WITHOUT_THE_PAGE = (b"www-authenticate", b"retry-after", b"content-range", b"allow")
_NOT_HTTP = "this is neither valid HTTP nor TLS; another protocol needs a rule that names its host and port"


class _Peer:
    def __init__(self, endpoint: Endpoint, role: type[h11.CLIENT] | type[h11.SERVER], passage: Passage | None) -> None:
        self.endpoint = endpoint
        self.state = h11.Connection(role, http.LARGEST_HEAD)
        self.passage = passage
        self._events = 0

    async def next(self) -> object:
        lines = http.HeadLines() if self.state.their_state in (h11.IDLE, h11.SEND_RESPONSE) else None
        data = self.state.trailing_data[0] if lines else b""
        while not (lines and lines.too_many(data)):
            if (event := self.state.next_event()) is not h11.NEED_DATA:
                return event
            data = await self.endpoint.receive()
            self.state.receive_data(data)
            if self.passage:
                self.passage.bytes_in += len(data)
        raise h11.RemoteProtocolError("too many lines", 431)

    async def send(self, event: h11.Event) -> None:
        data = self.state.send(event) or b""
        await self.endpoint.send_all(data)
        if self.passage:
            self.passage.bytes_out += len(data)
        # One read can hold ten thousand tiny chunks; others get their turns in between.
        self._events += 1
        if self._events % _EVENTS_PER_TURN == 0:
            await self.endpoint.next_turn()


class Forwarder:
    def __init__(self, visit: Visit, dialled_port: int | None) -> None:
        self._visit = visit
        self._dialled_port = dialled_port
        self._client = _Peer(visit.client, h11.SERVER, None)
        self._server: _Peer | None = None
        self._server_is_reused = False
        visit.client.on_readable = None
        if visit.passage and visit.passage.upstream:
            # Plain HTTP inside a tunnel: the connection that was opened for it serves the first request.
            self._server = _Peer(visit.passage.upstream.endpoint, h11.CLIENT, visit.passage)
            visit.stop_relaying()

    async def run(self, received: bytes) -> None:
        visit = self._visit
        self._client.state.receive_data(received)
        try:
            while await self._exchange():
                self._client.state.start_next_cycle()
                visit.deadline = visit.guest.office.monotonic() + IDLE_SECONDS
        except Invalid as error:
            visit.refuse_malformed(400, str(error))
        except h11.RemoteProtocolError as error:
            # h11's own message quotes the offending line, which may hold a secret.
            too_large = error.error_status_hint == 431
            visit.refuse_malformed(error.error_status_hint, http.HEAD_TOO_LARGE if too_large else _NOT_HTTP)
        except OSError:
            visit.close()
        except Exception:
            visit.cut("the proxy failed")
            raise

    async def _exchange(self) -> bool:
        """Serve one request, and return whether the connection can take another."""
        visit = self._visit
        visit.wording = in_http
        request = await self._client.next()
        if not isinstance(request, h11.Request):
            visit.close()
            return False
        headers = request.headers.raw_items()
        if len(request.target) + sum(len(name) + len(value) for name, value in headers) > http.LARGEST_HEAD:
            raise h11.RemoteProtocolError("too large", 431)
        target = http.parse_target(request.target, headers, self._dialled_port)
        headers = http.forwarded_headers(headers, target)
        if request.method.upper() in (b"TRACE", b"TRACK"):
            raise Invalid("TRACE is not forwarded: its answer could show an upstream proxy's credential")
        if target.host == HELP_HOST:
            await self._explain(target.path)
            return False
        decision = visit.judge(target.host, target.port)
        if not decision:
            return False
        passage, server = visit.passage, self._server
        if not (passage and server and (passage.host, passage.port) == (target.host, target.port)):
            visit.leave_passage()
            reached: Deferred[Connected] = Deferred()
            visit.open(target.host, target.port, "http", decision, reached.callback)
            server = self._server = _Peer((await reached).endpoint, h11.CLIENT, visit.passage)
            self._server_is_reused = False
        assert visit.passage and visit.passage.upstream
        visit.deadline = server.endpoint.on_readable = None
        path, proxy_headers = target.path, visit.passage.upstream.proxy_headers
        if proxy_headers is not None:
            path, headers = b"http://" + target.authority + path.removeprefix(b"*"), headers + proxy_headers
        try:
            await server.send(h11.Request(method=request.method, target=path, headers=headers))
            Deferred.fromCoroutine(self._pass_body(server))
            return await self._pass_response(server, with_credential=bool(proxy_headers))
        except (h11.ProtocolError, Invalid, OSError):
            if self._server_is_reused and self._client.state.our_state is h11.SEND_RESPONSE:
                # The server closed an idle connection as we wrote to it. Clients retry when we do the same.
                visit.close()
            else:
                visit.fail(502, f"the exchange with {target.host} broke off before its answer was whole")
            return False

    async def _explain(self, path: bytes) -> None:
        guest = self._visit.guest
        if too_fast := guest.opening_too_fast():
            self._visit.refuse(429, HELP_HOST, None, too_fast)
            return
        route, _, query = path.decode("ascii", "replace").partition("?")
        if route not in ("/", "/why"):
            self._visit.part(http.text_reply(404, HINT))
            return
        host = parse_qs(query).get("host", [None])[0]
        self._visit.part(http.text_reply(200, await guest.proxy.questions.ask(guest.subject.workspace_id, host)))

    async def _pass_body(self, server: _Peer) -> None:
        """Runs beside the response, since a server may answer before, or instead of, reading the body."""
        while True:
            try:
                event = await self._client.next()
            except (h11.RemoteProtocolError, OSError):
                self._visit.fail(400, "the request's body was cut short or malformed")
                return
            try:
                await server.send(event if isinstance(event, h11.Data) else h11.EndOfMessage())
            except (h11.LocalProtocolError, OSError):
                return
            if not isinstance(event, h11.Data):
                return

    async def _pass_response(self, server: _Peer, with_credential: bool) -> bool:
        visit, client = self._visit, self._client
        while not isinstance(event := await server.next(), h11.EndOfMessage):
            if isinstance(event, h11.Data):
                await client.send(event)
                continue
            if not isinstance(event, h11.InformationalResponse | h11.Response):
                raise ConnectionError
            if with_credential and event.status_code >= 400:
                # Some proxies quote the whole request in their error pages, the credential included.
                kept = [header for header in event.headers if header[0] in _KEPT_WITHOUT_THE_PAGE]
                visit.part(http.text_reply(event.status_code, _ERROR_PAGE_WITHHELD, kept))
                return False
            interim = event.status_code < 200
            if interim and client.state.their_http_version == b"1.0":
                continue
            visit.wording = None
            headers = http.end_to_end(event.headers.raw_items())
            await client.send(type(event)(status_code=event.status_code, reason=event.reason, headers=headers))
            if event.status_code == 101:
                self._become_tunnel(server)
                return False
        await client.send(h11.EndOfMessage())
        if client.state.states != _READY_FOR_MORE or server.state.our_state not in (h11.DONE, h11.MUST_CLOSE):
            visit.part(b"")
            return False
        if server.state.states == _READY_FOR_MORE and not server.state.trailing_data[0]:
            server.state.start_next_cycle()
            server.endpoint.when_readable(visit.leave_passage)
            self._server_is_reused = True
        else:
            visit.leave_passage()
        return True

    def _become_tunnel(self, server: _Peer) -> None:
        early = server.state.trailing_data[0]
        assert server.passage
        server.passage.bytes_in -= len(early)
        inward, outward = self._visit.join(server.endpoint)
        inward.start(early)
        if self._visit.passage:
            outward.start(self._client.state.trailing_data[0])
