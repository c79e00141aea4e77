"""The courier and its carriers, between the archive's real answers and collectors on loopback."""

import http.server
import json
import socket
import ssl
import subprocess
import threading
from types import SimpleNamespace

import pytest
from twisted.internet.testing import MemoryReactorClock

from appliance import config
from appliance.audit.collectors import Collector
from appliance.audit.onward import last_delivery
from appliance.errors import Unavailable, error_for
from appliance.wire.calls import Failed
from daemons.archive.answers import Answers
from daemons.common.dialler import Dialler
from daemons.common.outbound import Outbound
from daemons.common.resolver import Resolver
from daemons.forward import carriers
from daemons.forward.__main__ import dial
from daemons.forward.courier import Courier
from tests.audit.keeping import ACME, GLOBEX, SENDER, Record


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    path = tmp_path_factory.mktemp("tls") / "collector.pem"
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=collector"
    path.write_bytes(
        subprocess.check_output([*new.split(), "-addext", "subjectAltName=DNS:siem.test"], stderr=subprocess.DEVNULL)
    )
    return path


@pytest.fixture
def server_tls(pem):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem)
    return context


@pytest.fixture
def record(tmp_path):
    return Record(tmp_path, 700, ACME, forward={"siem": ""}).add(7)


def deliver(record, carrier):
    """As a forwarder that has just started."""
    replies = []
    answers = Answers(record.shelf, record.folder, record.settings, SENDER, replies.append)

    def request(_, verb):
        answers.answer("forward", verb)
        if isinstance(replies[-1], Failed):
            raise error_for(replies[-1].status, replies[-1].message)
        return replies[-1]

    courier = Courier("siem", carrier, SimpleNamespace(request=request))
    while courier.deliver(None):
        pass


def route(listener, pem, secret=None, host="siem.test"):
    return carriers.Route(
        Collector("https", host, 443, "/in"),
        lambda: socket.create_connection(listener.getsockname()),
        lambda: secret,
        pem,
    )


def test_a_webhook_gets_every_line_once_in_order_with_checkpoints_across_its_outage(record, pem, server_tls):
    statuses, received = iter([200, 503, 302]), []

    class Hook(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body, status = self.rfile.read(int(self.headers["Content-Length"])), next(statuses, 204)
            if status < 300 and (self.path, self.headers["Authorization"]) == ("/in", "Bearer dummy"):
                received.extend(body.splitlines())
            self.send_response(status)
            self.end_headers()

    other = Record(record.folder, 700, GLOBEX).add(2)
    with http.server.HTTPServer(("127.0.0.1", 0), Hook) as server:
        server.socket = server_tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with pytest.raises(Unavailable, match="certificate"):
            deliver(record, carriers.Webhook(route(server.socket, pem, host="other.test")))
        hook = carriers.Webhook(route(server.socket, pem, b"Bearer dummy"))
        for status in ("503", "302"):
            with pytest.raises(Unavailable, match=status):
                deliver(record, hook)
        deliver(record, hook)
        first_note = record.note
        deliver(record.add(1), hook)
        server.shutdown()
    notes = [json.loads(line)["note"] for line in received if b'"type":"checkpoint"' in line]
    assert notes == [other.note, first_note, record.note]
    for each in (record, other):
        assert [line for line in received if each.chain.encode() in line and b'"prev"' in line] == each.lines


@pytest.mark.parametrize("fate", ["lives", "dies with it unread", "dies once it has read", "hangs"])
def test_syslog_counts_as_delivered_only_what_a_living_collector_has_read(record, pem, server_tls, monkeypatch, fate):
    monkeypatch.setattr(carriers, "SETTLE_SECONDS", 5 if fate == "dies once it has read" else 0.05)
    monkeypatch.setattr(carriers, "SILENT_SECONDS", 1 if fate == "hangs" else 30)
    server_tls.verify_mode = ssl.CERT_REQUIRED
    server_tls.load_verify_locations(pem)
    received, over = bytearray(), threading.Event()

    def collect():
        with server_tls.wrap_socket(listener.accept()[0], server_side=True) as connection:
            while fate in ("lives", "dies once it has read") and (part := connection.recv(1 << 16)):
                received.extend(part)
                if fate != "lives" and b"checkpoint" in received:
                    return
            over.wait({"dies with it unread": 0.5, "hangs": 30}.get(fate, 0))

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=collect, daemon=True).start()
        carrier = carriers.Syslog(route(listener, pem, pem.read_bytes()), SENDER)
        if fate == "lives":
            deliver(record, carrier)
            assert all(line in received for line in record.lines)
        else:
            with pytest.raises(Unavailable, match="the syslog collector"):
                deliver(record, carrier)
        over.set()
    assert last_delivery(record.shelf, "siem").seq(ACME) == (7 if fate == "lives" else 0)


def test_a_chain_that_cannot_be_read_is_reported_and_keeps_no_other_from_being_confirmed(record):
    Record(record.folder, 700, GLOBEX).add(2)
    (record.folder / f"{GLOBEX}.jsonl").write_text("damaged\n")
    with pytest.raises(Unavailable, match=GLOBEX):
        deliver(record, SimpleNamespace(carry=list))
    assert last_delivery(record.shelf, "siem").seq(ACME) == 7


@pytest.mark.parametrize(("granted", "dialled"), [([], []), (["10.20.0.0/16"], [("10.20.0.9", 6514)])])
def test_a_collector_at_a_private_address_is_dialled_only_if_the_operator_grants_it(granted, dialled):
    reactor, attempts = MemoryReactorClock(), []
    reactor.callFromThread = lambda work: work()

    def connect(address, port):
        attempts.append((address, port))
        raise ConnectionRefusedError(111, "Connection refused")

    dialler = Dialler(reactor, config.Network(private_destinations=granted), Resolver(reactor, None), None, connect)
    with pytest.raises(Unavailable, match="refused" if granted else "a private address"):
        dial(reactor, Outbound(dialler), Collector("tls", "10.20.0.9", 6514, ""))
    assert attempts == dialled
