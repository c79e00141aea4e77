import fcntl
import random
import socket
import termios
import threading
import time
from contextlib import suppress

import pytest

from appliance.audit.events import EgressClosed, EgressOpened, EgressRefused
from appliance.config import Limits
from appliance.protocols.http import LARGEST_HEAD
from appliance.protocols.tls import ACCESS_DENIED
from appliance.wire.policy import TRUST_SECONDS
from daemons.egress import guest
from daemons.egress.relay import WIDE_FLOWS_PER_WORKSPACE, Flow
from daemons.egress.visit import HEAD_SECONDS
from tests.daemons.egress.harness import connect, read, read_head, read_to_end
from tests.e2e.driving import eventually
from tests.protocols.hellos import client_hello, in_records


def closing_event(rig):
    return eventually(lambda: rig.record.of(EgressClosed))[-1]


def test_nothing_is_resolved_or_dialled_until_the_opening_is_recorded(rig):
    rig.record.stalled = []
    refused, served = rig.client(connect("a.test:443")), None
    eventually(lambda: rig.record.stalled)
    rig.call(lambda: rig.record.stalled.pop()("the disk is full"))
    assert b"503 Service Unavailable: refused, because it cannot be recorded" in read_to_end(refused)
    served = rig.client(connect("a.test:443"))
    eventually(lambda: rig.record.stalled)
    assert (rig.resolved, rig.dialled) == ([], [])
    rig.call(lambda: rig.record.stalled.pop()(None))
    assert read_head(served).startswith(b"HTTP/1.1 200")


def test_a_rule_revoked_while_the_record_is_awaited_is_not_dialled(rig):
    rig.record.stalled = []
    rig.client(connect("a.test:443"))
    eventually(lambda: rig.record.stalled)
    rig.allow("b.test")
    rig.call(lambda: rig.record.stalled.pop()(None))
    assert rig.dialled == []


def test_each_direction_can_end_first_and_the_totals_are_recorded(rig):
    for client_first in (True, False):
        client, server = rig.tunnel()
        first, second = (client, server) if client_first else (server, client)
        first.sendall(b"question")
        first.shutdown(socket.SHUT_WR)
        assert read_to_end(second) == b"question"
        second.sendall(b"a longer answer")
        second.close()
        assert read_to_end(first) == b"a longer answer"
    eventually(lambda: len(rig.record.of(EgressClosed)) == 2)
    assert [(event.bytes_out, event.bytes_in) for event in rig.record.of(EgressClosed)] == [(8, 15), (15, 8)]
    assert [event.tunnel for event in rig.record.of(EgressClosed)] == [
        event.tunnel for event in rig.record.of(EgressOpened)
    ]


def test_a_client_that_says_nothing_and_half_closes_still_hears_the_server(rig):
    client, server = rig.tunnel()
    client.shutdown(socket.SHUT_WR)
    assert read_to_end(server) == b""
    server.sendall(b"report")
    server.close()
    assert read_to_end(client) == b"report"


def test_a_reset_is_passed_on_as_a_reset(rig):
    client, server = rig.tunnel()
    server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, b"\1\0\0\0\0\0\0\0")
    server.close()
    with pytest.raises(ConnectionResetError):
        client.recv(1)


def fill(connection):
    """Send until nothing more is taken, and return how much was."""
    connection.settimeout(0.3)
    sent = 0
    with pytest.raises(TimeoutError):
        while sent < 1 << 28:
            sent += connection.send(b"x" * (1 << 20))
    return sent


def test_a_stalled_reader_pauses_the_sender_and_loses_nothing(rig):
    client, server = rig.tunnel()
    sent = fill(server)
    server.close()
    assert read_to_end(client) == b"x" * sent


def test_bytes_left_in_a_pipe_never_reach_another_tunnel(rig):
    client, server = rig.tunnel()
    fill(server)
    client.close()
    closing_event(rig)
    client, server = rig.tunnel()
    threading.Thread(target=server.sendall, args=[b"y" * (8 << 20)]).start()
    assert read(client, 8 << 20) == b"y" * (8 << 20)


def test_more_busy_tunnels_than_pipes_each_keep_their_own_bytes(rig):
    payloads = [random.Random(seed).randbytes(6 << 20) for seed in range(12)]
    clients = []
    for payload in payloads:
        client, server = rig.tunnel()
        threading.Thread(target=server.sendall, args=[payload]).start()
        clients.append(client)
    time.sleep(0.2)
    assert [read(client, len(payload)) == payload for client, payload in zip(clients, payloads, strict=True)] == [
        True
    ] * 12


def test_a_hello_split_over_packets_and_records_is_held_until_it_is_whole(rig):
    client, server = rig.tunnel("a.test:443")
    hello = in_records(client_hello("A.test")[5:], 100)
    for start in range(0, len(hello), 61):
        client.sendall(hello[start : start + 61])
        time.sleep(0.002)
    assert read(server, len(hello)) == hello


def test_a_hello_sent_with_the_connect_is_not_lost(rig):
    hello = client_hello("a.test")
    rig.client(connect("a.test:443") + hello)
    assert read(rig.accept(), len(hello)) == hello


@pytest.mark.parametrize(("target", "named"), [("a.test:443", "b.test"), ("a.test:443", None), ("a.test:22", "b.test")])
def test_the_tls_name_must_be_the_connect_host(rig, target, named):
    client, server = rig.tunnel(target)
    client.sendall(client_hello(named))
    assert read_to_end(client) == ACCESS_DENIED
    with pytest.raises(ConnectionResetError):
        server.recv(1)
    assert (closing_event(rig).outcome, closing_event(rig).bytes_out) == ("deny", 0)


def test_an_address_cannot_front_for_a_brokered_name_in_observe_mode(rig):
    rig.allow(mode="observe")
    client, _ = rig.tunnel("93.184.216.34:443")
    client.sendall(client_hello("github.com"))
    assert read_to_end(client) == ACCESS_DENIED
    client, server = rig.tunnel("93.184.216.34:443")
    client.sendall(client_hello(None))
    assert read(server, 1) == b"\x16"


def test_the_web_ports_carry_only_http_and_tls(rig):
    client, server = rig.tunnel("a.test:443")
    client.sendall(b"\0\1binary\r\n\r\n")
    assert b"neither valid HTTP nor TLS" in read_to_end(client)
    with pytest.raises(ConnectionResetError):
        server.recv(1)


def test_an_idle_tunnel_stays_and_a_silent_client_does_not(rig):
    client, server = rig.tunnel()
    silent = rig.client(b"CONN")
    eventually(lambda: rig.proxy.connections == 2)
    rig.advance(HEAD_SECONDS + 1)
    assert silent.recv(1) == b""
    server.sendall(b"late")
    assert read(client, 4) == b"late"


def test_with_its_policy_unconfirmed_for_a_minute_the_proxy_cuts_and_refuses(rig):
    client, _ = rig.tunnel()
    rig.advance(TRUST_SECONDS + 1)
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert b"no current policy" in read_to_end(rig.client(connect("a.test:443")))
    rig.call(rig.tenants.confirm)
    rig.tunnel()


def test_an_unknown_source_is_refused(rig):
    assert b"belongs to no running workspace" in read_to_end(rig.client(connect("a.test:443"), "127.0.0.9"))
    assert rig.record.of(EgressRefused)[0].workspace is None


@pytest.mark.parametrize("start", [b"CONNECT a.test:443", b"GET http://a.test/"])
def test_headers_have_a_limit(rig, start):
    def request(size):
        return start + b" HTTP/1.1\r\nHost: a.test\r\nX: " + b"x" * size + b"\r\n\r\n"

    assert read_head(rig.client(request(LARGEST_HEAD))).startswith(b"HTTP/1.1 431")
    assert rig.dialled == []
    rig.client(request(LARGEST_HEAD - 100))
    rig.accept()


def test_new_connections_have_a_rate(make_rig, monkeypatch):
    monkeypatch.setattr(guest, "BURST_SECONDS", 2)
    rig = make_rig(limits=Limits(connections_per_second=1))
    rig.tunnel()
    rig.tunnel()
    assert b"429 Too Many Requests: this workspace is over its limit of 1 new" in read_to_end(
        rig.client(connect("a.test:22"))
    )
    rig.advance(1)
    rig.tunnel()


@pytest.mark.parametrize("seed", range(4))
def test_garbage_never_dials_and_never_breaks_the_proxy(rig, seed):
    chance = random.Random(seed)
    pieces = [
        b"CONNECT ",
        b"GET ",
        b"http://",
        b"x.test",
        b":443",
        b":",
        b" HTTP/1.1",
        b"\r\n",
        b"\n",
        b"Host: ",
        b"/",
        b"\0",
        b"\xff",
        b"[",
        b"]",
        b"@",
        b"Transfer-Encoding: chunked",
        b"appliance.internal",
        b"//[",
        b"*",
    ]
    for _ in range(100):
        with rig.client(b"".join(chance.choices(pieces, k=chance.randrange(12))) + b"\r\n\r\n") as client:
            client.shutdown(socket.SHUT_WR)
            read_to_end(client)
    assert rig.dialled == []
    rig.tunnel()


def test_a_crowded_workspace_is_still_served_and_gives_back_its_buffers(rig):
    tunnels = [rig.tunnel() for _ in range(guest.CROWDED_CONNECTIONS + 5)]
    for number, (client, server) in enumerate(tunnels):
        payload = bytes([number]) * 200_000
        threading.Thread(target=server.sendall, args=[payload]).start()
        assert read(client, len(payload)) == payload
    (crowded,) = rig.tenants.all()
    assert crowded.buffers.wide_flows == WIDE_FLOWS_PER_WORKSPACE
    rig.allow("b.test")
    assert crowded.buffers.wide_flows == 0


def test_an_idle_tunnel_gives_its_wide_place_back(rig):
    client, server = rig.tunnel()
    threading.Thread(target=server.sendall, args=[bytes(200_000)]).start()
    read(client, 200_000)
    (only,) = rig.tenants.all()
    assert only.buffers.wide_flows == 1
    rig.advance(0.5)
    rig.advance(0.5)
    assert only.buffers.wide_flows == 0


def test_writing_to_a_server_that_has_gone_loses_none_of_what_it_sent(rig):
    client, server = rig.tunnel()
    client.sendall(b"request")
    read(server, 7)
    server.sendall(b"x" * 1_000_000)
    eventually(lambda: fcntl.ioctl(server, termios.TIOCOUTQ, bytes(4)) == bytes(4))
    server.close()
    for _ in range(3):
        client.sendall(b"window update")
        time.sleep(0.05)
    rig.advance(0.5)
    assert read(client, 1_000_000) == b"x" * 1_000_000
    eventually(lambda: rig.advance(0.1) or rig.proxy.connections == 0)


def test_an_early_answer_to_an_upload_arrives_before_the_reset(rig):
    for _ in range(10):
        client, server = rig.tunnel()
        client.sendall(b"u" * 300_000)
        server.sendall(b"too large")
        server.close()
        with suppress(OSError):
            client.sendall(b"u" * 300_000)
        assert read(client, 9) == b"too large"


def test_half_a_hello_is_not_held_for_ever(rig):
    client, _ = rig.tunnel("a.test:443")
    client.sendall(client_hello("a.test")[:20])
    time.sleep(0.1)
    rig.advance(HEAD_SECONDS + 1)
    with pytest.raises(ConnectionResetError):
        client.recv(1)


def test_when_the_proxy_is_nearly_full_only_a_workspace_with_few_connections_gets_more(rig):
    rig.proxy.capacity = guest.ASSURED_CONNECTIONS + 2
    for _ in range(guest.ASSURED_CONNECTIONS):
        rig.tunnel()
    assert b"the proxy has too many connections" in read_head(rig.client(connect("a.test:22")))


def test_a_fault_of_our_own_ends_one_tunnel_and_is_recorded(rig, monkeypatch, caplog):
    (client, server), (other_client, other_server) = rig.tunnel(), rig.tunnel()
    with monkeypatch.context() as patch:
        patch.setattr(Flow, "_write", lambda _: 1 / 0)
        server.sendall(b"x")
        assert closing_event(rig).reason == "the proxy failed"
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    other_server.sendall(b"y")
    assert (read(other_client, 1), rig.proxy.connections) == (b"y", 1)
    caplog.clear()
