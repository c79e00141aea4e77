import h11
import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Invalid
from appliance.policy.hosts import parse_authority, parse_host
from appliance.protocols.http import end_to_end, forwarded_headers, parse_connect, parse_target, text_reply

written = st.text("aB1.:@/\\?#[]%- \t\r\n\0é", max_size=16).map(str.encode)


def test_the_address_in_the_request_line_wins_over_the_host_header():
    headers = [(b"HOST", b"other.test"), (b"Accept", b"*/*")]
    target = parse_target(b"HTTP://A.test.:8080?q", headers, None)
    assert target == ("a.test", 8080, b"/?q", b"a.test:8080")
    assert forwarded_headers(headers, target) == [(b"Host", b"a.test:8080"), (b"Accept", b"*/*")]


def test_a_client_that_thinks_we_are_the_server_gets_the_port_that_it_dialled():
    assert parse_target(b"/x", [(b"Host", b"a.test:22")], 80)[:2] == ("a.test", 80)


@given(st.sampled_from([b"http://", b"/", b""]), written, written)
def test_the_host_that_is_sent_on_is_the_host_that_was_judged(start, rest, host_header):
    try:
        target = parse_target(start + rest, [(b"Host", host_header)], None)
    except Invalid:
        return
    host, port = parse_authority(target.authority.decode())
    assert (host, port or 80) == (target.host, target.port)
    assert target.path.startswith(b"/")


@given(written)
def test_connect_gives_a_parsed_host_or_a_reason(authority):
    try:
        host, port = parse_connect(b"CONNECT " + authority + b":443 HTTP/1.1\r\n\r\n")
    except Invalid as error:
        assert str(error).isprintable()
    else:
        assert (parse_host(host), port) == (host, 443)


@pytest.mark.parametrize("target", [b"http://a.test@b.test/", b"https://a.test/", b"http:///x", b"a.test:80"])
def test_a_target_that_could_be_read_two_ways_is_refused(target):
    with pytest.raises(Invalid):
        parse_target(target, [(b"Host", b"a.test")], None)


def test_only_a_websocket_upgrade_is_passed_on():
    def upgrade(protocol):
        return end_to_end([(b"Connection", b"keep-alive, Upgrade"), (b"Upgrade", protocol)])

    assert upgrade(b"WebSocket") == [(b"Connection", b"Upgrade"), (b"Upgrade", b"websocket")]
    assert upgrade(b"h2c") == upgrade(b"websocket, h2c") == []


def test_hop_headers_go_but_cannot_take_the_framing_with_them():
    headers = [
        (b"Connection", b"x-hop, content-length"),
        (b"X-Hop", b"1"),
        (b"Proxy-Authorization", b"s"),
        (b"Content-Length", b"1"),
    ]
    assert end_to_end(headers) == [(b"Content-Length", b"1")]
    with pytest.raises(Invalid, match="both"):
        end_to_end([*headers, (b"Transfer-Encoding", b"chunked")])


@given(st.text(st.characters(codec="utf-8")))
def test_a_reason_stays_text_in_the_reply(reason):
    client = h11.Connection(h11.CLIENT)
    client.send(h11.Request(method="GET", target="/", headers=[("Host", "a")]))
    client.receive_data(text_reply(403, reason))
    assert len(client.next_event().headers) == 5
    assert client.next_event().data.decode() == reason + "\n"
