"""The package proxy on a reactor of its own. Names resolve from a table, and every dial goes to a loopback registry."""

import http.client
import json
import socket
import socketserver
import ssl
import threading
from concurrent.futures import Future
from functools import partial
from types import SimpleNamespace
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from cryptography import x509
from twisted.internet.defer import succeed
from twisted.internet.epollreactor import EPollReactor
from twisted.internet.protocol import Factory

from appliance.certificates import load_into
from appliance.config import HostConfig, Network
from appliance.packages.hosts import login_name
from appliance.packages.names import parse_selector
from appliance.policy.egress import Rule, RuleSet, Subject
from appliance.policy.packages import PackagePolicy, PackageRule, Terms
from appliance.wire import hostd
from appliance.wire.codec import framed
from appliance.wire.packages import Introduction
from appliance.wire.policy import OrgPolicy, Snapshot
from daemons.common.dialler import Dialler, start_connecting
from daemons.common.outbound import Outbound
from daemons.common.resolver import Resolved, Resolver
from daemons.common.tenants import Office
from daemons.hostd.authority import certificate_of, issue, make_ca
from daemons.hostd.registry_authorities import RegistryAuthorities
from daemons.packages.assembly import build
from daemons.packages.reception import Reception
from tests.daemons.egress.harness import PUBLIC, Record
from tests.lab.addresses import APT, NPM, PYPI, PYPI_FILES
from tests.lab.outside import web
from tests.lab.outside.services.registries import Registries
from tests.lab.registries.stock import Stock

SECONDS = 20
FORGED = "forged.lab.test"
"""A registry whose certificate is for other names."""
PRESETS = {"npm": [NPM, FORGED], "pypi": [PYPI, PYPI_FILES], "apt": [APT]}
INDEXES = {"npm": [f"https://{NPM}/"], "pypi": [f"https://{PYPI}/simple/"], "apt": [f"http://{APT}/dists/stable/"]}
ORGS = {"acme": "org_" + "a" * 20, "globex": "org_" + "b" * 20}


class Answer(NamedTuple):
    status: int
    reason: str
    headers: http.client.HTTPMessage
    body: bytes

    def json(self):
        return json.loads(self.body)


class Upstream(socketserver.ThreadingTCPServer):
    daemon_threads, scheme = True, ""

    def __init__(self, ca):
        self.registries, self.seen = Registries([]), []
        self.journal = SimpleNamespace(note=lambda _, __, **fields: self.seen.append(fields))
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        load_into(self._tls, issue(ca, "a registry", list(map(x509.DNSName, [NPM, PYPI, PYPI_FILES, APT]))))
        services = dict.fromkeys([NPM, PYPI, PYPI_FILES, APT], self.registries.answer)
        super().__init__(("127.0.0.1", 0), partial(web.Handler, {}, services))
        threading.Thread(target=self.serve_forever, args=[0.01]).start()

    def finish_request(self, request, address):
        request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        secure = request.recv(1, socket.MSG_PEEK) == b"\x16"
        with self._tls.wrap_socket(request, server_side=True) if secure else request as connection:
            super().finish_request(connection, address)

    def handle_error(self, *_):
        """Tests cut connections on purpose."""


class Rig:
    def __init__(self, folder, cache_bytes=1 << 30, network=None):
        self.cache, self._socket = folder / "cache", str(folder / "packages.sock")
        self.cache.mkdir(exist_ok=True)
        ca = make_ca("outside", x509.NameConstraints([x509.DNSName("test")], None))
        (folder / "roots.crt").write_text(certificate_of(ca))
        self.upstream, self.record, self.reactor = Upstream(ca), Record(), EPollReactor()
        self.seen, self.stock = self.upstream.seen, Stock(self.upstream.registries.arrange)
        self.authorities, self._logins, self.now = RegistryAuthorities(folder, PRESETS), {}, 0.0
        dialler = Dialler(
            self.reactor,
            network or Network(),
            Resolver(self.reactor, lambda _: succeed(Resolved([PUBLIC], 0, ""))),
            lambda *_: succeed(b"user:PROXYSECRET"),
            lambda *_: start_connecting(*self.upstream.server_address),
        )
        config = HostConfig(presets=PRESETS, package_indexes=INDEXES, package_cache_bytes=cache_bytes)
        office, outbound = Office(self.record, lambda: self.now), Outbound(dialler, folder / "roots.crt")
        self.proxy, self.tenants = build(self.reactor, office, config, outbound, self._hostd, self.cache)
        self.reactor.listenUNIX(self._socket, Factory.forProtocol(partial(Reception, self.tenants)), backlog=1024)
        self._thread = threading.Thread(target=self.reactor.run, args=[False])
        self._thread.start()
        self.set_policy()

    def _hostd(self, verb, *_, **__):
        if isinstance(verb, hostd.ReadCredential):
            return hostd.Secret(self._logins.get((verb.org_id, verb.name)))
        return hostd.Certificates([hostd.Served([verb.host], self.authorities.leaf(verb.org_id, verb.host))])

    def call(self, work):
        done = Future()
        self.reactor.callFromThread(lambda: done.set_result(work()))
        return done.result(SECONDS)

    def log_in(self, host, secret):
        self._logins[ORGS["acme"], login_name(host)] = secret
        self.call(self.proxy.vault.forget_logins)

    def set_policy(self, blocks=(), exempt=(), denied=(), **terms):
        stated = ([PackageRule(parse_selector(each), "it steals keys") for each in rules] for rules in (blocks, exempt))
        policy = {"packages": msgspec.msgpack.encode(PackagePolicy({"": Terms(**terms)}, *stated))}
        rules = [Rule("*.test", None, "allow", "a test"), *(Rule(host, None, "deny", "a test") for host in denied)]
        orgs = [
            OrgPolicy(org, name, msgspec.msgpack.encode(RuleSet(rules)), {"": Subject(workspace_id=name)}, policy)
            for name, org in ORGS.items()
        ]
        self.call(lambda: self.tenants.apply(Snapshot(1, orgs)))

    def connect(self, url, org="acme"):
        parts = urlsplit(url)
        port = parts.port or (443 if parts.scheme == "https" else 80)
        connection = socket.socket(socket.AF_UNIX)
        connection.settimeout(SECONDS)
        connection.connect(self._socket)
        connection.sendall(framed(Introduction(org, parts.hostname, port)))
        if parts.scheme == "https":
            trust = ssl.create_default_context(cadata=self.authorities.certificate(ORGS[org]))
            trust.set_alpn_protocols(["h2", "http/1.1"])
            trust.verify_flags |= ssl.VERIFY_X509_STRICT
            connection = trust.wrap_socket(connection, server_hostname=parts.hostname)
        return connection

    def begin(self, url, method="GET", headers=None, body=None, org="acme"):
        parts = urlsplit(url)
        client = http.client.HTTPConnection(parts.hostname, parts.port or (443 if parts.scheme == "https" else 80))
        client.sock = connection = self.connect(url, org)
        with connection:
            client.request(method, url[url.index("/", 8) :], body, headers or {})
            return client.getresponse()

    def ask(self, *request, **options):
        with self.begin(*request, **options) as response:
            return Answer(response.status, response.reason, response.headers, response.read())

    def close(self):
        self.call(lambda: [guest.depart() for guest in self.tenants.all()])
        self.reactor.callFromThread(self.reactor.stop)
        self._thread.join()
        self.upstream.shutdown()
        self.upstream.socket.close()
