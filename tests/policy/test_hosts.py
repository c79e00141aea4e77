import socket
from ipaddress import IPv4Address

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Invalid
from appliance.policy.hosts import (
    MOST_RULES,
    Pattern,
    is_address,
    parse_authority,
    parse_host,
    parse_pattern,
    parse_patterns,
)

labels = st.from_regex(r"[a-z]([a-z0-9-]{0,10}[a-z0-9])?", fullmatch=True)
names = st.lists(labels, min_size=1, max_size=5).map(".".join)


@pytest.mark.parametrize(
    ("written", "host"),
    [
        ("Example.COM.", "example.com"),
        ("bücher.example", "xn--bcher-kva.example"),
        ("XN--BCHER-KVA.example", "xn--bcher-kva.example"),
        ("\uff45xample\u3002com", "example.com"),
        ("_acme.example.com", "_acme.example.com"),
        ("2130706433", "127.0.0.1"),
        ("0x7f.1", "127.0.0.1"),
        ("0177.0.0.01", "127.0.0.1"),
        ("127.1.", "127.0.0.1"),
        ("\uff11\uff12\uff17.0.0.1", "127.0.0.1"),
        ("[::FFFF:7f00:1]", "127.0.0.1"),
        ("[0:0:0:0:0:0:0:1]", "::1"),
    ],
)
def test_every_spelling_gives_one_host(written, host):
    assert parse_host(written) == host


@pytest.mark.parametrize(
    "written",
    ["", ".", "a..b", "a.b..", "-a.b", "a b", "a\n", "a\0.b", "a\tb", "a/b", "a@b", "a%2eb", "1.2.3.4 x", "1.2.3.256",
     "example.123", "0x", "[fe80::1%eth0]", "[::1", "a" * 64, "a." * 127 + "a", "a\ud800", "é" * 100_000],
)  # fmt: skip
def test_what_is_not_a_host_is_refused_in_one_printable_line(written):
    with pytest.raises(Invalid) as refusal:
        parse_host(written)
    assert str(refusal.value).isprintable()


@given(st.text() | st.text("abX019.:-_[]xé。 \0", max_size=20))
def test_output_is_plain_ascii_that_parses_to_itself(text):
    try:
        host = parse_host(text)
    except Invalid:
        return
    assert set(host) <= set("abcdefghijklmnopqrstuvwxyz0123456789.-_:")
    assert parse_host(host) == host


@given(st.text("0123456789abx.", min_size=1, max_size=14))
def test_whatever_the_c_library_reads_as_an_address_is_never_a_name(text):
    try:
        address = socket.inet_ntoa(socket.inet_aton(text))
    except OSError:
        return
    assert parse_host(text) == address
    assert is_address(address)


@given(st.integers(0, 2**32 - 1), st.sampled_from(["{:d}", "0x{:X}", "0{:o}", "[::ffff:{address}]"]))
def test_an_address_in_any_spelling(number, form):
    assert parse_host(form.format(number, address=IPv4Address(number))) == str(IPv4Address(number))


@given(names, st.booleans(), st.none() | st.integers(1, 65535))
def test_a_pattern_reads_back_as_it_prints(name, wildcard, port):
    pattern = Pattern(f"{'*.' * wildcard}{name}.example.test", port)
    assert parse_pattern(str(pattern).upper()) == pattern


@pytest.mark.parametrize("written", ["a.test:0", "a.test:65536", "a.test:", "a.test:-1", "a.test:\u0664\u0664\u0663"])
def test_a_bad_port_is_refused(written):
    with pytest.raises(Invalid, match="port"):
        parse_authority(written)


@pytest.mark.parametrize(
    ("written", "pattern"),
    [
        (" https://user:secret@Example.com/path?q=1#x ", "example.com"),
        ("https://example.com:8443/", "example.com:8443"),
        ("example.com/simple/", "example.com"),
        ("postgres://db.example.com/app", "db.example.com:5432"),
        ("[2001:DB8::1]:22", "[2001:db8::1]:22"),
        ("*.example.co.uk", "*.example.co.uk"),
    ],
)
def test_a_pasted_rule_is_read_as_meant(written, pattern):
    assert str(parse_pattern(written)) == pattern


@pytest.mark.parametrize(
    "written",
    [
        "*.com",
        "*.co.uk",
        "*.github.io",
        "*.amazonaws.com",
        "*.test",
        "*.公司.cn",
        "*.us-west-2.compute.amazonaws.com",
        "*.co.ck",
    ],
)
def test_a_wildcard_over_a_public_suffix_is_refused(written):
    with pytest.raises(Invalid, match="public suffix"):
        parse_patterns(written)
    assert parse_patterns(written, allowing=False) == [parse_pattern(written)]
    assert parse_patterns("*.example.co.uk *.me.github.io *.allowed.test")


@pytest.mark.parametrize(
    ("written", "why"),
    [("*", "whole first label"), ("a*.b.test", "whole first label"), ("a.*.test", "whole first label"),
     (".a.test", r"write \*\.a\.test"), ("10.0.0.0/8", "range"), ("*.10.0.0.1", "no names below"),
     ("me@a.test", "no user"), ("gopher://a.test", "port")],
)  # fmt: skip
def test_an_ambiguous_rule_says_why(written, why):
    with pytest.raises(Invalid, match=why):
        parse_pattern(written)


def test_a_list_may_have_comments_blank_lines_and_windows_endings():
    text = "\ufeff# ours\r\n\r\na.test, b.test  # both\r\nhttps://c.test/x#z\r\nA.test\r\n"
    assert list(map(str, parse_patterns(text))) == ["a.test", "b.test", "c.test"]


@pytest.mark.parametrize(
    "text", ["https://a.test/,https://b.test/", "a.test,https://b.test,", "a.test b.test# the docs"]
)
def test_commas_and_comments_part_a_list_wherever_they_stand(text):
    assert list(map(str, parse_patterns(text))) == ["a.test", "b.test"]


@pytest.mark.parametrize(
    ("text", "why"), [("db.test 5432", "HOST:5432"), ("1. a.test", "a number"), ("https://a.test/,b.test", "comma")]
)
def test_a_list_that_could_be_misread_says_why(text, why):
    with pytest.raises(Invalid, match=why):
        parse_patterns(text)


def test_a_bad_entry_names_its_line():
    with pytest.raises(Invalid, match=r"line 3: .*b\.\.test"):
        parse_patterns("a.test\n\nb..test\n")


def test_a_list_has_a_limit():
    hosts = [f"h{number}.test" for number in range(MOST_RULES + 1)]
    assert len(parse_patterns("\n".join(hosts[1:]))) == MOST_RULES
    with pytest.raises(Invalid, match="limit"):
        parse_patterns("\n".join(hosts))
