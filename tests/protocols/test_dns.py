"""dnspython is the oracle for the fast path."""

import dns.edns
import dns.exception
import dns.flags
import dns.message
import dns.name
import dns.rcode
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from appliance.protocols.dns import Unanswerable, answer, parse_query, refuse
from daemons.dns.filter import host_of


@st.composite
def queries(draw):
    labels = draw(st.lists(st.binary(min_size=1, max_size=63), max_size=4))
    assume(sum(map(len, labels)) + len(labels) < 255)
    kind, edns = draw(st.sampled_from([1, 1, 16, 28, 33, 65, 255])), draw(st.booleans())
    options = [dns.edns.GenericOption(10, bytes(8))] if edns else None
    return dns.message.make_query(
        dns.name.Name([*labels, b""]),
        kind,
        use_edns=edns,
        options=options,
        id=draw(st.integers(0, 65535)),
        flags=draw(st.sampled_from([0, dns.flags.RD])),
    )


@given(queries())
def test_an_answer_is_what_dnspython_takes_for_one(query):
    packet = query.to_wire()
    parsed = parse_query(packet)
    assert parsed.labels == list(query.question[0].name.labels[:-1])
    reply = dns.message.from_wire(answer(packet, parsed, "198.18.0.1"))
    assert query.is_response(reply)
    assert (reply.rcode(), reply.edns, reply.flags & dns.flags.RD) == (dns.rcode.NOERROR, query.edns, query.flags)
    assert [str(record) for found in reply.answer for record in found] == ["198.18.0.1"] * (parsed.type == 1)


@given(queries(), st.text(st.characters(min_codepoint=32, max_codepoint=126), min_size=1, max_size=600))
def test_a_refusal_carries_its_reason_and_fits_a_plain_datagram(query, reason):
    packet = query.to_wire()
    wire = refuse(packet, parse_query(packet), reason)
    reply = dns.message.from_wire(wire)
    assert query.is_response(reply)
    assert (reply.rcode(), reply.answer, len(wire) <= 512) == (dns.rcode.REFUSED, [], True)
    assert [reason.startswith(option.text) for option in reply.options] == [True] * (query.edns == 0)


@given(queries(), st.data())
def test_a_damaged_query_is_never_read_as_another_name(query, data):
    packet = bytearray(query.to_wire())
    packet[data.draw(st.integers(0, len(packet) - 1))] = data.draw(st.integers(0, 255))
    packet = bytes(packet[: data.draw(st.integers(0, len(packet)) | st.just(len(packet)))])
    try:
        parsed = parse_query(packet)
    except Unanswerable as error:
        assert error.reply is None or dns.message.from_wire(error.reply).rcode() != dns.rcode.NOERROR
        return
    name, _ = dns.name.from_wire(packet, 12)
    assert parsed.labels == list(name.labels[:-1])


def test_an_unknown_edns_version_gets_badvers_and_a_reply_gets_nothing():
    with pytest.raises(Unanswerable) as error:
        parse_query(dns.message.make_query("a.test", "A", use_edns=1).to_wire())
    assert dns.message.from_wire(error.value.reply).rcode() == dns.rcode.BADVERS
    with pytest.raises(Unanswerable) as error:
        parse_query(dns.message.make_response(dns.message.make_query("a.test", "A")).to_wire())
    assert error.value.reply is None


@pytest.mark.parametrize(
    ("labels", "host"),
    [([b"WWW", b"Example", b"com"], "www.example.com"), ([b"_http", b"_tcp", b"a", b"test"], "a.test"),
     ([b"allowed.test"], None), ([b"a\n", b"test"], None), ([b"\xc3\xa9", b"test"], None), ([], None),
     ([b"10", b"0", b"0", b"1"], None)],
)  # fmt: skip
def test_the_host_that_a_lookup_is_about(labels, host):
    assert host_of(labels) == host
