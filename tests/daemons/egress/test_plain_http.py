import socket

import pytest

from appliance.audit.events import EgressClosed, EgressOpened
from appliance.protocols.http import MOST_HEAD_LINES
from daemons.egress.forwarder import IDLE_SECONDS
from tests.daemons.egress.harness import read, read_head, read_to_end
from tests.e2e.driving import eventually

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok"


def get(host, extra=""):
    return f"GET http://{host}/ HTTP/1.1\r\nHost: {host}\r\n{extra}\r\n".encode()


def exchange(client, server):
    head = read_head(server)
    server.sendall(OK)
    assert read(client, len(OK)) == OK
    return head


def test_each_request_on_a_kept_alive_connection_is_judged(rig):
    client = rig.client(get("a.test") + get("a.test") + get("b.test") + get("unlisted.test"))
    first = rig.accept()
    assert [exchange(client, first) for _ in range(2)] == [b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\n"] * 2
    assert b"Host: b.test" in exchange(client, rig.accept())
    assert b"403 Forbidden: unlisted.test:80 is not on the allowlist" in read_to_end(client)
    assert read_to_end(first) == b""
    assert [event.host for event in rig.record.of(EgressOpened)] == rig.resolved == ["a.test", "b.test"]
    assert [(event.outcome, event.bytes_in) for event in rig.record.of(EgressClosed)] == [
        ("ok", 2 * len(OK)),
        ("ok", len(OK)),
    ]


def test_requests_inside_a_tunnel_are_judged_too(rig):
    client, server = rig.tunnel("a.test:80")
    client.sendall(b"GET / HTTP/1.1\r\nHost: a.test\r\n\r\nGET / HTTP/1.1\r\nHost: unlisted.test\r\n\r\n")
    exchange(client, server)
    assert b"403" in read_to_end(client)
    assert read_to_end(server) == b""


def test_a_request_hidden_in_an_ambiguous_body_never_leaves(rig):
    hidden = b"0\r\n\r\n" + get("unlisted.test")
    client = rig.client(get("a.test", f"Content-Length: {len(hidden)}\r\nTransfer-Encoding: chunked\r\n") + hidden)
    assert b"400" in read_to_end(client)
    assert rig.dialled == []


def test_a_malformed_header_is_not_quoted_in_the_record(rig):
    assert b"400" in read_to_end(rig.client(get("a.test", "Authorization sk-secret\r\n")))
    assert "sk-secret" not in repr(rig.record.events)


def test_a_body_follows_100_continue_and_survives_a_half_close(rig):
    client = rig.client(
        b"POST http://a.test/ HTTP/1.1\r\nHost: a.test\r\nExpect: 100-continue\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    server = rig.accept()
    read_head(server)
    server.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert read_head(client).startswith(b"HTTP/1.1 100")
    client.sendall(b"4;extension\r\nbody\r\n0\r\n\r\n")
    client.shutdown(socket.SHUT_WR)
    assert read_head(server) == b"4\r\nbody\r\n0\r\n\r\n"
    server.sendall(OK)
    assert read_to_end(client) == OK


def test_an_answer_that_comes_before_the_body_is_delivered(rig):
    client = rig.client(b"PUT http://a.test/ HTTP/1.1\r\nHost: a.test\r\nContent-Length: 999999\r\n\r\nstart")
    rig.accept().sendall(b"HTTP/1.1 413 Too Large\r\nContent-Length: 0\r\n\r\n")
    assert read_to_end(client).startswith(b"HTTP/1.1 413")


def test_a_websocket_becomes_a_tunnel_with_its_early_bytes(rig):
    upgrade = "Connection: Upgrade\r\nUpgrade: websocket\r\n"
    client = rig.client(get("a.test", upgrade))
    server = rig.accept()
    assert upgrade.encode() in read_head(server)
    server.sendall(f"HTTP/1.1 101 Switching Protocols\r\n{upgrade}\r\n".encode() + b"\x81\x02hi")
    assert read_head(client).startswith(b"HTTP/1.1 101")
    assert read(client, 4) == b"\x81\x02hi"
    client.sendall(b"\x81\x02yo")
    assert read(server, 4) == b"\x81\x02yo"
    rig.allow("b.test")
    with pytest.raises(ConnectionResetError):
        client.recv(1)


def test_a_cut_answer_cannot_be_taken_for_a_whole_one(rig):
    client = rig.client(b"GET http://a.test/ HTTP/1.0\r\n\r\n")
    server = rig.accept()
    read_head(server)
    server.sendall(b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\npart\r\n")
    assert b"Transfer-Encoding" not in read_head(client)
    assert read(client, 4) == b"part"
    server.close()
    with pytest.raises(ConnectionResetError):
        client.recv(1)
    assert eventually(lambda: rig.record.of(EgressClosed))[0].outcome == "error"


def test_a_server_that_closes_between_requests_is_dialled_again(rig):
    client = rig.client(get("a.test"))
    server = rig.accept()
    exchange(client, server)
    server.close()
    eventually(lambda: rig.record.of(EgressClosed))
    client.sendall(get("a.test"))
    exchange(client, rig.accept())


def test_a_server_that_is_not_http_gets_a_502(rig):
    client = rig.client(get("a.test"))
    rig.accept().sendall(b"SSH-2.0-server\r\n\r\n")
    assert read_to_end(client).startswith(b"HTTP/1.1 502")


@pytest.mark.parametrize("host", ["bob:sk-secret@a.test", "bob:sk-secret/x@a.test"])
def test_a_login_in_the_address_is_not_quoted_in_the_record(rig, host):
    assert b"no login" in read_to_end(rig.client(get(host)))
    assert "sk-secret" not in repr(rig.record.events)


def test_header_lines_have_a_limit_that_a_body_does_not_count_toward(rig):
    assert read_head(rig.client(get("a.test", "a:\r\n" * MOST_HEAD_LINES))).startswith(b"HTTP/1.1 431")
    rig.client(get("a.test", "a:\r\n" * (MOST_HEAD_LINES - 4) + "Content-Length: 999\r\n") + b"\n" * 999)
    server = rig.accept()
    read_head(server)
    assert read(server, 999) == b"\n" * 999


def test_a_connection_with_no_request_is_closed_in_the_end(rig):
    client = rig.client(get("a.test"))
    exchange(client, rig.accept())
    rig.tenants.office.trusted_until = 2 * IDLE_SECONDS
    rig.advance(IDLE_SECONDS - 1)
    assert rig.proxy.connections == 1
    rig.advance(2)
    assert client.recv(1) == b""
