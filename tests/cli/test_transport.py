"""The client against servers on loopback that behave as the front door never would."""

import socket
import ssl
import threading
from base64 import b64encode
from contextlib import suppress
from types import SimpleNamespace

import pytest

from appliance.cli import client, dialling, sign_in
from appliance.cli.pinning import settle_trust
from appliance.door.fingerprint import fingerprint_of
from appliance.errors import ApplianceError, Forbidden, Unavailable
from daemons.hostd.authority import Authority


def head_of(connection):
    head = b""
    while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
        head += byte
    return head.decode()


def reply(status, body=b"", more=""):
    return f"HTTP/1.1 {status} X\r\n{more}Content-Length: {len(body)}\r\n\r\n".encode() + body


@pytest.fixture
def serve(tmp_path, monkeypatch):
    listener, held = socket.create_server(("127.0.0.1", 0)), []

    def start(answer, domain="appliance.localhost", as_proxy=False):
        authority, port = Authority(tmp_path, domain), listener.getsockname()[1]
        (tmp_path / "leaf.pem").write_bytes(authority.leaf())
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(tmp_path / "leaf.pem")
        server = SimpleNamespace(heads=[], origin=f"https://{domain}:{port}", port=port, ca=authority.certificate())

        def run():
            with suppress(OSError):
                while connection := listener.accept()[0]:
                    with suppress(OSError):
                        if as_proxy:
                            server.heads.append(head_of(connection))
                            connection.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                        held.append(connection := context.wrap_socket(connection, server_side=True))
                        server.heads.append(head_of(connection))
                        connection.sendall(answer(server) if callable(answer) else answer)
                        connection.shutdown(socket.SHUT_WR)

        threading.Thread(target=run, daemon=True).start()
        for name, value in {"URL": server.origin, "TOKEN": "apl_dummy", "CA": server.ca}.items():
            monkeypatch.setenv(f"APPLIANCE_{name}", value)
        return server

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("no_proxy", "")
    sign_in.current.cache_clear()
    yield start
    sign_in.current.cache_clear()
    listener.shutdown(socket.SHUT_RDWR)
    for each in (listener, *held):
        each.close()


def test_a_name_under_localhost_needs_no_resolver_and_skips_the_proxy(serve, monkeypatch):
    server = serve(reply(200, b"[1]"))
    monkeypatch.setenv("https_proxy", "socks5://unusable")
    assert client.call("GET", "orgs") == [1]
    assert "Authorization: Bearer apl_dummy" in server.heads[0]


def test_a_proxy_is_asked_for_a_tunnel_and_never_sees_the_token(serve, monkeypatch):
    server = serve(reply(200, b"[1]"), "appliance.test", as_proxy=True)
    monkeypatch.setenv("https_proxy", f"me:p%40ss@127.0.0.1:{server.port}")
    assert client.call("GET", "orgs") == [1]
    assert server.heads[0].startswith(f"CONNECT appliance.test:{server.port} ")
    assert b64encode(b"me:p@ss").decode() in server.heads[0]
    assert ["apl_dummy" in head for head in server.heads] == [False, True]

    def dial(address, *_):
        raise OSError(f"dialled {address[0]}")

    monkeypatch.setattr(dialling.socket, "create_connection", dial)
    monkeypatch.setenv("no_proxy", "other.example,.test")
    with pytest.raises(Unavailable, match=r"dialled appliance\.test"):
        client.call("GET", "orgs")


@pytest.mark.parametrize("ask", [lambda: client.call("GET", "orgs"), lambda: client.websocket("stream")])
def test_a_redirect_is_not_followed(serve, ask):
    server = serve(reply(307, more="Location: /elsewhere\r\n"))
    with pytest.raises(Unavailable, match="redirect"):
        ask()
    assert len(server.heads) == 1


@pytest.mark.parametrize("body", [b'{"error": "no\\u001b]0;x\\u0007\\nmore"}', b"no\x1b[2J\nmore"])
def test_a_refusal_cannot_steer_the_terminal(serve, body):
    serve(reply(403, body))
    for ask in (lambda: client.call("GET", "orgs"), lambda: client.websocket("stream")):
        with pytest.raises(Forbidden, match="more") as raised:
            ask()
        assert str(raised.value).isprintable()


@pytest.mark.parametrize("framing", [b"Content-Length: 9\r\n\r\n", b"Transfer-Encoding: chunked\r\n\r\n4\r\n"])
def test_an_answer_that_is_cut_short_is_an_error(serve, framing):
    serve(b"HTTP/1.1 200 OK\r\n" + framing + b"half")
    with pytest.raises(Unavailable, match="broke off"), client.stream("GET", "files") as answer:
        list(answer)


def test_an_upload_stops_when_it_is_refused(serve):
    serve(reply(403, b'{"error": "off"}'))
    with pytest.raises(Forbidden, match="off"):
        client.stream("PUT", "files", (bytes(1 << 16) for _ in range(1 << 12)), seconds=20)


def test_only_the_ca_that_was_shown_is_pinned(serve, tmp_path, monkeypatch):
    """Someone in between may serve the true CA, whose fingerprint matches, and their own after it."""
    (true := tmp_path / "true").mkdir()
    shown = Authority(true, "appliance.localhost").certificate()
    server = serve(lambda server: reply(200, (shown + server.ca).encode()))
    with pytest.raises(ApplianceError, match="not from the CA that it serves"):
        settle_trust(server.origin, fingerprint_of(shown), afresh=False)
    assert (sign_in.known(server.origin), any("apl_" in head for head in server.heads)) == ({}, False)

    shown = server.ca
    assert settle_trust(server.origin, fingerprint_of(shown), afresh=False).ca == shown


def test_a_stored_sign_in_is_not_sent_to_another_appliance_at_the_same_address(serve, tmp_path):
    server = serve(lambda server: reply(200, server.ca.encode()))
    fingerprint = fingerprint_of(server.ca)
    sign_in.store(settle_trust(server.origin, fingerprint, afresh=False)._replace(token="apl_first"))
    settle_trust(server.origin, fingerprint, afresh=False)
    assert sign_in.stored().token == "apl_first"

    (first := tmp_path / "first").mkdir()
    sign_in.remember(server.origin, ca=Authority(first, "appliance.localhost").certificate(), devices={"a": "mark"})
    settle_trust(server.origin, fingerprint, afresh=False)
    assert (sign_in.stored(), sign_in.known(server.origin)) == (None, {"ca": server.ca, "devices": {}})
