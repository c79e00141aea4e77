import contextlib
import ssl

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.protocols.tls import LARGEST_HELLO, BadHello, HelloReader
from tests.protocols.hellos import client_hello, in_records

HELLO = client_hello("www.example.test")


def name_in(data):
    reader = HelloReader()
    assert reader.complete(data)
    return reader.server_name


def hello_with(extensions):
    body = b"\3\3" + bytes(32) + b"\0" + b"\0\2\x13\1" + b"\1\0" + len(extensions).to_bytes(2) + extensions
    return in_records(b"\1" + len(body).to_bytes(3) + body, 16384)


def naming(*names):
    listed = b"".join(b"\0" + len(name).to_bytes(2) + name for name in names)
    return b"\0\0" + (len(listed) + 2).to_bytes(2) + len(listed).to_bytes(2) + listed


def name_that_openssl_reads(data):
    seen = []
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.sni_callback = lambda _, name, __: seen.append(name)
    incoming = ssl.MemoryBIO()
    incoming.write(data)
    with contextlib.suppress(ssl.SSLError):
        context.wrap_bio(incoming, ssl.MemoryBIO(), server_side=True).do_handshake()
    return seen


@given(st.integers(1, 600), st.integers(1, 700))
def test_a_hello_is_read_however_it_is_split_over_records_and_packets(record_size, packet_size):
    data, reader = in_records(HELLO[5:], record_size), HelloReader()
    assert not any(reader.complete(data[:end]) for end in range(0, len(data), packet_size))
    assert reader.complete(data)
    assert reader.server_name == "www.example.test"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@given(st.integers(0, 260), st.integers(0, 255))
def test_a_damaged_hello_never_names_one_server_to_us_and_another_to_openssl(position, value):
    data, reader = HELLO[:position] + bytes([value]) + HELLO[position + 1 :], HelloReader()
    with contextlib.suppress(BadHello):
        if reader.complete(data):
            assert name_that_openssl_reads(data) in ([], [reader.server_name])


def test_a_hello_may_name_no_server():
    assert name_in(client_hello(None)) is None


@pytest.mark.parametrize("extensions", [naming(b"a.test") + naming(b"b.test"), naming(b"a.test", b"b.test")])
def test_two_names_are_refused(extensions):
    assert name_in(hello_with(naming(b"a.test"))) == "a.test"
    with pytest.raises(BadHello):
        name_in(hello_with(extensions))


def test_a_hello_has_a_limit():
    def padded(size):
        return hello_with(b"\0\x15" + size.to_bytes(2) + bytes(size) + naming(b"a.test"))

    assert name_in(padded(LARGEST_HELLO - 200)) == "a.test"
    with pytest.raises(BadHello, match="limit"):
        name_in(padded(LARGEST_HELLO - 30))
