"""However a message is cut into reads, h11 finds the same body in what is passed on."""

import h11
from hypothesis import given
from hypothesis import strategies as st

from daemons.frontdoor.messages import CHUNKED, Reply, Request

pieces = st.lists(st.binary(min_size=1, max_size=40), max_size=6)


def framed(body, chunked):
    if chunked:
        return (
            CHUNKED
            + b"\r\n"
            + b"".join(b"%x;x=y\r\n%s\r\n" % (len(each), each) for each in body)
            + b"0\r\nT: 1\r\n\r\n"
        )
    return b"content-length: %d\r\n\r\n%s" % (sum(map(len, body)), b"".join(body))


def passed_on(message, data, cuts, chunked):
    out, bounds = [], sorted({0, len(data), *(cut % len(data) for cut in cuts)})
    for start, end in zip(bounds, bounds[1:], strict=False):  # noqa: RUF007
        if not message.complete:
            message.feed(data[start:end])
            out += message.take_body(chunked)
    assert message.complete and b"t" not in message.named
    reader = h11.Connection(h11.SERVER)
    framing = CHUNKED if chunked else b"content-length: %s\r\n" % message.named[b"content-length"]
    reader.receive_data(b"POST / HTTP/1.1\r\nhost: x\r\n%s\r\n%s" % (framing, b"".join(out)))
    events = list(iter(reader.next_event, h11.EndOfMessage()))
    assert reader.trailing_data[0] == b""
    return b"".join(event.data for event in events[1:])


@given(
    pieces, st.booleans(), st.lists(st.integers(0, 999)), st.sampled_from([b"", b"GET /next HTTP/1.1\r\n\r\n", b"\0"])
)
def test_a_requests_body_is_passed_on_and_nothing_after_it(body, chunked, cuts, after):
    data = b"POST / HTTP/1.1\r\nHost: x\r\n" + framed(body, chunked) + after
    assert passed_on(Request(), data, cuts, chunked) == b"".join(body)


@given(pieces, st.booleans(), st.lists(st.integers(0, 999)), st.sampled_from([b"", b"HTTP/1.1 200 OK\r\n\r\nmore"]))
def test_a_replys_body_is_passed_on_and_nothing_after_it(body, chunked, cuts, after):
    data = b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n" + framed(body, chunked) + after
    assert passed_on(Reply(to_head=False), data, cuts, chunked) == b"".join(body)
