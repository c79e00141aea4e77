"""The address guard and the upstream proxy. The dialler is a fake: no address here is ever connected to."""

import socket
from base64 import b64encode

import pytest

from appliance.audit.events import EgressClosed, EgressRefused
from appliance.config import Network
from tests.daemons.egress.harness import PUBLIC, connect, read, read_head, read_to_end
from tests.e2e.driving import eventually

THROUGH_PROXY = Network(proxy="http://10.0.0.8:8080", no_proxy=["b.test"])


@pytest.mark.parametrize("mode", ["deny", "observe"])
@pytest.mark.parametrize(
    "address", ["127.0.0.1", "169.254.169.254", "10.0.0.5", "::1", "::ffff:10.0.0.5", "64:ff9b::a00:5"]
)
def test_a_name_that_resolves_to_a_guarded_address_is_not_dialled(rig, mode, address):
    rig.allow(*["a.test"] * (mode == "deny"), mode=mode)
    rig.names["a.test"] = [address]
    for request in (connect("a.test:443"), b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"):
        assert b"403 Forbidden: a.test resolves to" in read_to_end(rig.client(request))
    assert rig.dialled == []
    assert rig.record.of(EgressRefused)[0].rule == "network.private_destinations"


@pytest.mark.parametrize("literal", ["2130706433", "0x7f.1", "[::ffff:7f00:1]", "127.1."])
def test_a_guarded_address_is_not_dialled_in_any_spelling(rig, literal):
    rig.allow(mode="observe")
    assert b"127.0.0.1 is a loopback address" in read_to_end(rig.client(connect(f"{literal}:443")))
    assert (rig.resolved, rig.dialled) == ([], [])


def test_a_grant_opens_a_range_but_not_the_hosts_own_address_in_it(make_rig):
    rig = make_rig(network=Network(private_destinations=["10.0.0.0/8"]))
    rig.dialler.own_addresses = frozenset({"10.0.0.2"})
    rig.names |= {"a.test": ["10.0.0.5"], "b.test": ["10.0.0.2"]}
    rig.tunnel("a.test:443")
    assert b"own addresses" in read_to_end(rig.client(connect("b.test:443")))
    assert rig.dialled == [("10.0.0.5", 443)]


def test_a_name_is_resolved_once_and_only_checked_addresses_are_tried_in_turn(rig):
    rig.names["a.test"] = ["127.0.0.1", "93.184.216.1", "10.0.0.5", PUBLIC]
    rig.unreachable.add("93.184.216.1")
    for end in rig.tunnel("A.TEST.:443"):
        end.close()
    assert (rig.resolved, rig.dialled) == (["a.test"], [("93.184.216.1", 443), (PUBLIC, 443)])
    assert eventually(lambda: rig.record.of(EgressClosed))[0].address == PUBLIC


def test_a_host_that_cannot_be_reached_says_why(rig):
    rig.names["a.test"] = []
    assert b"502 Bad Gateway: a.test:443 could not be reached: no such name" in read_to_end(
        rig.client(connect("a.test:443"))
    )
    rig.server.shutdown(socket.SHUT_RDWR)
    assert b"Connection refused" in read_to_end(rig.client(connect("b.test:443")))


def test_a_tunnel_passes_through_the_upstream_proxy_with_its_credential(make_rig):
    rig = make_rig(network=THROUGH_PROXY, secrets={"proxy": b"user:word"})
    rig.names["a.test"] = []
    client, upstream = rig.client(connect("a.test:22")), rig.accept()
    head = read_head(upstream)
    assert head.startswith(b"CONNECT a.test:22 HTTP/1.1\r\n")
    assert b"Proxy-Authorization: Basic " + b64encode(b"user:word") in head
    upstream.sendall(b"HTTP/1.1 200 OK\r\n\r\nbanner")
    assert read_head(client).startswith(b"HTTP/1.1 200")
    assert read(client, 6) == b"banner"
    rig.tunnel("b.test:443")
    assert rig.dialled == [("10.0.0.8", 8080), (PUBLIC, 443)]


def test_plain_http_goes_to_the_upstream_proxy_in_absolute_form(make_rig):
    rig = make_rig(network=THROUGH_PROXY, secrets={"proxy": b"user:word"})
    client = rig.client(b"GET http://a.test/x HTTP/1.1\r\nHost: a.test\r\nProxy-Authorization: mine\r\n\r\n")
    upstream = rig.accept()
    head = read_head(upstream)
    assert (head.split(b"\r\n")[0], b"mine" in head, b"Basic" in head) == (b"GET http://a.test/x HTTP/1.1", False, True)
    upstream.sendall(b"HTTP/1.1 204 No Content\r\n\r\n")
    assert read_head(client).startswith(b"HTTP/1.1 204")


def test_a_trace_request_cannot_read_the_upstream_proxys_credential_back(make_rig):
    rig = make_rig(network=THROUGH_PROXY, secrets={"proxy": b"user:word"})
    refused = rig.client(b"TRACE http://a.test/ HTTP/1.1\r\nHost: a.test\r\nMax-Forwards: 0\r\n\r\n")
    assert b"TRACE" in read_to_end(refused)
    assert rig.dialled == []


def test_the_upstream_proxys_error_page_is_not_shown_since_it_may_quote_the_credential(make_rig):
    rig = make_rig(network=THROUGH_PROXY, secrets={"proxy": b"user:word"})
    client, upstream = rig.client(b"GET http://a.test/ HTTP/1.1\r\nHost: a.test\r\n\r\n"), rig.accept()
    quoted = read_head(upstream)
    upstream.sendall(b"HTTP/1.1 503 No\r\nRetry-After: 9\r\nContent-Length: %d\r\n\r\n%s" % (len(quoted), quoted))
    shown = read_to_end(client)
    assert b"retry-after: 9" in shown
    assert (shown[:12], b64encode(b"user:word") in shown) == (b"HTTP/1.1 503", False)


def test_the_upstream_proxy_is_not_asked_for_a_guarded_name_and_its_refusal_is_explained(make_rig):
    rig = make_rig(network=THROUGH_PROXY)
    rig.allow("a.test", "c.test")
    rig.names["c.test"] = [PUBLIC, "10.0.0.5"]
    assert b"a private address" in read_to_end(rig.client(connect("c.test:443")))
    assert rig.dialled == []
    client, upstream = rig.client(connect("a.test:443")), rig.accept()
    upstream.sendall(b"HTTP/1.1 407 Who are you\r\n\r\n")
    assert b"appliance credential set proxy" in read_to_end(client)
