"""The proxy on a reactor of its own, under control's real policy. Every dial goes to a loopback server.

The providers are the lab's stand-ins, over TLS. The endpoint `raw` is a bare socket that the test plays itself.
"""

import http.client
import json
import socket
import socketserver
import ssl
import threading
from concurrent.futures import Future
from functools import partial

from twisted.internet.defer import Deferred, succeed
from twisted.internet.epollreactor import EPollReactor

from appliance.audit.events.model import ModelClosed
from appliance.config import Endpoint, HostConfig, Limits, Network, PinnedMember, PinnedOrganisation
from appliance.wire import hostd
from appliance.wire.policy import Snapshot
from daemons.common.dialler import Dialler, start_connecting
from daemons.common.gateways import Reader
from daemons.common.outbound import Outbound
from daemons.common.resolver import Resolved, Resolver
from daemons.common.tenants import Office
from daemons.control.context import Context
from daemons.control.directory import Actor
from daemons.control.services import Services
from daemons.control.store import Store
from daemons.model import helper
from daemons.model.assembly import build
from daemons.model.desk import Desk
from tests.daemons.egress.harness import PUBLIC, Record, read, read_head
from tests.e2e.driving import eventually
from tests.lab.outside import web
from tests.lab.outside.services import models

SECONDS = 10
SECRET = b"sk-LABSECRET-0123456789"
HAIKU = "claude-haiku-4-5"
"""$1 for a million tokens in, and $5 for a million out."""
ENDPOINTS = [
    Endpoint("raw", "http://raw.test:8000/v1", "anthropic"),
    Endpoint("local", f"https://{models.COMPATIBLE}/v1"),
    Endpoint("keyless", f"https://{models.KEYLESS}/v1"),
]


def ask(text="ping", model=HAIKU, **fields):
    return {"model": model, "max_tokens": 100, "messages": [{"role": "user", "content": text}], **fields}


class StandIns(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size, scheme = True, 512, "https"

    def __init__(self, certificate):
        super().__init__(("127.0.0.1", 0), partial(web.Handler, {}, dict.fromkeys(models.HOSTS, models.answer)))
        self.journal, self.seen = self, []
        self._context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._context.load_cert_chain(certificate)
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def note(self, kind, _client, **fields):
        self.seen.append({"kind": kind, **fields})

    def finish_request(self, request, client_address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with self._context.wrap_socket(request, server_side=True) as secured:
            super().finish_request(secured, client_address)

    def handle_error(self, request, client_address):
        """Tests cut connections on purpose."""


class _LibraryHere:
    """Spares each test the start of a process."""

    async def ask(self, job):
        return helper.perform(job)

    def tick(self):
        pass

    stop = tick


class Rig:
    def __init__(self, folder, stand_ins, certificate, prices=None, limits=None):
        self.folder, self.stand_ins, self.certificate = folder, stand_ins, certificate
        stand_ins.seen.clear()
        members = [PinnedMember("ann@a.test"), PinnedMember("bob@a.test")]
        acme = PinnedOrganisation(name="acme", members=members, endpoints=ENDPOINTS)
        self.config = HostConfig(organisations=[acme], model_prices=prices or {}, limits=limits or Limits())
        self.keys = dict.fromkeys(["anthropic", "openai", "gemini", "model-local", "model-raw"], SECRET)
        self.record, self.now, self.dials, self.addresses = Record(), 0.0, 0, [PUBLIC]
        self._sockets = []
        self.raw = self._kept(socket.create_server(("127.0.0.1", 0), backlog=512))
        self.raw.settimeout(SECONDS)
        self._start_control()
        self.listeners = {name: self._kept(socket.create_server(("127.0.0.1", 0), backlog=512)) for name in self.ws}
        self.start()

    def _start_control(self):
        def ask_hostd(verb, expected, **_):
            return hostd.Surveyed([], {}, [], "image", 0, 0, []) if expected is hostd.Surveyed else hostd.Done()

        self.context = context = Context(self.config, Store(":memory:"), ask_hostd, lambda _: {})
        context.publisher.wait = lambda *_, **__: []
        context.journal.settle = lambda: None
        self.control = Services(context)
        self.control.people.apply_inventory()
        self.org = context.directory.org("acme")
        owners = {"one": "ann@a.test", "two": "ann@a.test", "bobs": "bob@a.test"}
        self.ws = {
            name: self.control.workspaces.create(Actor(), self.org, name, context.directory.member("acme", email))
            for name, email in owners.items()
        }

    def start(self):
        self.reactor = reactor = EPollReactor()
        resolver = Resolver(reactor, lambda _: succeed(Resolved(self.addresses)))
        outbound = Outbound(Dialler(reactor, Network(), resolver, lambda *_: succeed(None), self._dial))
        office = Office(self.record, lambda: self.now)
        self.proxy, self.tenants = build(
            reactor, office, self.config, outbound, self._read_key, self.folder, self.certificate, 1000
        )
        self.real_library, self.proxy.prices.library = self.proxy.prices.library, _LibraryHere()
        self.desk = Desk(self.proxy, self.tenants)
        for name, listener in self.listeners.items():
            reactor.addReader(Reader(listener.fileno(), partial(self._accept, name)))
        self._thread = threading.Thread(target=reactor.run, args=[False])
        self._thread.start()
        self.publish()

    def _read_key(self, _org, name, _patient):
        return self.keys.get(name)

    def _accept(self, name):
        connection = self.listeners[name].accept()[0]
        connection.setblocking(False)
        self.tenants.by_workspace[self.ws[name].id].take("model", connection)

    def _dial(self, _address, port):
        self.dials += 1
        return start_connecting(*(self.stand_ins.server_address if port == 443 else self.raw.getsockname()))

    def _kept(self, opened):
        self._sockets.append(opened)
        return opened

    def call(self, work):
        """Run it on the reactor's thread. It may be a coroutine."""
        done = Future()

        async def run():
            try:
                result = work()
                done.set_result(await result if hasattr(result, "__await__") else result)
            except Exception as error:
                done.set_exception(error)

        self.reactor.callFromThread(lambda: Deferred.fromCoroutine(run()))
        return done.result(SECONDS)

    def publish(self):
        snapshot = Snapshot(1, [self.context.policies.for_daemons(self.org)])
        self.call(lambda: self.tenants.apply(snapshot))

    def set(self, key, value, member=None, ws=None):
        directory, workspace = self.context.directory, self.ws.get(ws)
        person = directory.owner(workspace) if ws else member and directory.member("acme", member)
        self.control.settings.change(Actor(), self.org, person, key, value and str(value), workspace)
        self.publish()

    def advance(self, seconds, confirmed=True):
        def advance():
            self.now += seconds
            if confirmed:
                self.tenants.confirm()
            for guest in self.tenants.all():
                guest.tick()

        self.call(advance)

    def key(self, ws="one"):
        return self.context.models.furnishings(self.org, None, self.ws[ws]).env["APPLIANCE_MODEL_KEY"]

    def connect(self, ws="one"):
        return self._kept(socket.create_connection(self.listeners[ws].getsockname(), SECONDS))

    def send(self, body=None, path="/anthropic/v1/messages", ws="one", headers=None, method="POST"):
        """The connection, with the request sent."""
        client = self._kept(http.client.HTTPConnection(*self.listeners[ws].getsockname(), timeout=SECONDS))
        content = json.dumps(body or ask()) if isinstance(body, dict | None) else body
        client.request(method, path, content, {"x-api-key": self.key(ws)} if headers is None else headers)
        return client

    def post(self, *arguments, **options):
        reply = self.send(*arguments, **options).getresponse()
        reply.text = reply.read().decode()
        return reply

    def provider(self):
        """The next call to `raw`: its connection, head and body."""
        connection = self._kept(self.raw.accept()[0])
        connection.settimeout(SECONDS)
        head = read_head(connection)
        return connection, head, read(connection, int(head.partition(b"content-length: ")[2].split()[0]))

    def stream(self, body=None, path="/raw/v1/messages", ws="one"):
        """A stream from `raw` that has begun: the client's reply, and the provider's connection."""
        client = self.send(body or ask(stream=True), path, ws)
        provider = self.provider()[0]
        provider.sendall(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
        reply = client.getresponse()
        reply.hang_up = lambda: (reply.close(), client.close())
        return reply, provider

    @property
    def forwarded(self):
        return [seen for seen in self.stand_ins.seen if seen["kind"] == "http"]

    def closed(self, count=1):
        eventually(lambda: len(self.record.of(ModelClosed)) >= count)
        return self.record.of(ModelClosed)

    def crash(self):
        """The reactor stops with nothing put away."""
        self.reactor.callFromThread(self.reactor.stop)
        self._thread.join()
        for each in (self.proxy.reader, self.real_library):
            each.stop()

    def close(self):
        self.call(lambda: [guest.depart() for guest in self.tenants.all()])
        self.crash()
        for opened in self._sockets:
            opened.close()


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


def begun(tokens=1000):
    return event("message_start", message={"usage": {"input_tokens": tokens, "output_tokens": 1}})


def ended(tokens=10):
    return chunk(event("message_delta", usage={"output_tokens": tokens}) + event("message_stop")) + chunk(b"")
