"""The proxy on a reactor of its own. Names resolve from a table, and every dial goes to a loopback server."""

import socket
import threading
from concurrent.futures import Future
from functools import partial

import msgspec
from twisted.internet.defer import succeed
from twisted.internet.epollreactor import EPollReactor

from appliance.config import Limits, Network
from appliance.policy.egress import Rule, RuleSet, Subject
from appliance.policy.hosts import parse_pattern
from appliance.wire.policy import OrgPolicy, Snapshot
from daemons.common.dialler import Dialler, start_connecting
from daemons.common.gateways import Reader
from daemons.common.resolver import Resolved, Resolver
from daemons.common.tenants import Office, Tenants
from daemons.egress.doors import serve_proxy
from daemons.egress.guest import Guest, Proxy
from daemons.egress.questions import Questions

PUBLIC = "93.184.216.34"
SECONDS = 5


class Record:
    def __init__(self):
        self.events = []
        self.stalled = None

    def record(self, event, then):
        if self.stalled is None:
            self.events.append(event)
            then(None)
        else:
            self.stalled.append(then)

    def note(self, event):
        self.events.append(event)

    def of(self, kind):
        return [event for event in self.events if type(event) is kind]


class Rig:
    def __init__(self, network=None, limits=None, secrets=None):
        self.reactor = EPollReactor()
        self.record = Record()
        self.now = 0.0
        self.names, self.resolved, self.dialled, self.unreachable = {}, [], [], set()
        self._sockets = []
        self.server = self._kept(socket.create_server(("127.0.0.1", 0)))
        self.server.settimeout(SECONDS)
        self.listener = self._kept(socket.create_server(("127.0.0.1", 0), backlog=512))
        self.listener.setblocking(False)
        office = Office(self.record, lambda: self.now)
        resolver = Resolver(self.reactor, self._look_up)
        self.dialler = Dialler(
            self.reactor, network or Network(), resolver, lambda _, name: succeed((secrets or {}).get(name)), self._dial
        )
        self.proxy = Proxy(
            self.reactor, office, self.dialler, limits or Limits(), 1000, Questions(self.reactor, office)
        )
        self.tenants = Tenants(office, partial(Guest, self.proxy))
        self.reactor.addReader(
            Reader(self.listener.fileno(), partial(serve_proxy, self.tenants, "org_1", self.listener))
        )
        self._thread = threading.Thread(target=self.reactor.run, args=[False])
        self._thread.start()
        self.allow("a.test", "b.test", "a.test:22")

    def _kept(self, opened):
        self._sockets.append(opened)
        return opened

    def _look_up(self, host):
        self.resolved.append(host)
        addresses = self.names.get(host, [PUBLIC])
        return succeed(Resolved(addresses, 0, "" if addresses else "no such name"))

    def _dial(self, address, port):
        self.dialled.append((address, port))
        if address in self.unreachable:
            raise OSError(101, "Network is unreachable")
        return start_connecting(*self.server.getsockname())

    def call(self, work):
        """Run it on the reactor's thread."""
        done = Future()
        self.reactor.callFromThread(lambda: done.set_result(work()))
        return done.result(SECONDS)

    def allow(self, *patterns, mode="deny"):
        rules = msgspec.msgpack.encode(RuleSet([Rule(*parse_pattern(each), "allow", "the test") for each in patterns]))
        subjects = {"127.0.0.1": Subject(workspace_id="ws_1", workspace="one", actor="dev", mode=mode)}
        self.call(lambda: self.tenants.apply(Snapshot(1, [OrgPolicy("org_1", "acme", rules, subjects)])))

    def advance(self, seconds):
        self.call(lambda: setattr(self, "now", self.now + seconds))
        self.call(lambda: [guest.tick() for guest in self.tenants.all()])

    def client(self, first=b"", source="127.0.0.1"):
        connection = self._kept(socket.create_connection(self.listener.getsockname(), SECONDS, (source, 0)))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(first)
        return connection

    def accept(self):
        connection = self._kept(self.server.accept()[0])
        connection.settimeout(SECONDS)
        return connection

    def tunnel(self, target="a.test:22"):
        client = self.client(connect(target))
        assert read_head(client).startswith(b"HTTP/1.1 200")
        self.call(lambda: None)  # Lets the turn that answered finish.
        return client, self.accept()

    def close(self):
        self.call(lambda: [guest.depart() for guest in self.tenants.all()])
        self.reactor.callFromThread(self.reactor.stop)
        self._thread.join()
        for opened in self._sockets:
            opened.close()


def connect(target):
    return f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n\r\n".encode()


def read_head(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += read(connection, 1)
    return head


def read(connection, size):
    data = bytearray()
    while len(data) < size:
        more = connection.recv(size - len(data))
        assert more, f"closed after {len(data)} of {size} bytes"
        data += more
    return bytes(data)


def read_to_end(connection):
    return b"".join(iter(partial(connection.recv, 1 << 20), b""))
