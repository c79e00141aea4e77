"""What passes between a client and its provider, and how each end can fail."""

import http.client
import json
import select

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.config import Limits
from appliance.providers.requests import LARGEST_BODY
from daemons.model import guest
from daemons.model.filters import KeyMask, masked_error
from tests.daemons.egress.harness import read, read_head, read_to_end
from tests.daemons.model.harness import SECRET, ask, begun, chunk, ended, event
from tests.e2e.driving import eventually


def head(rig, more, line=b"POST /anthropic/v1/messages HTTP/1.1"):
    return b"%s\r\nx-api-key: %s\r\n%s\r\n\r\n" % (line, rig.key().encode(), more)


def test_bytes_pass_as_they_arrive_and_outlast_ten_minutes_of_silence(rig):
    reply, provider = rig.stream()
    for piece in (begun()[:9], begun()[9:]):
        provider.sendall(chunk(piece))
        assert reply.read(len(piece)) == piece
    rig.advance(11 * 60)
    provider.sendall(ended())
    assert reply.read().endswith(event("message_stop"))
    assert rig.closed()[0].outcome == "ok"


def test_a_plain_reply_may_take_ten_minutes_but_not_for_ever(rig):
    for minutes, status in ((11, 200), (61, 504)):
        client = rig.send(path="/raw/v1/messages")
        provider = rig.provider()[0]
        rig.advance(minutes * 60)
        if status == 200:
            provider.sendall(b"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{}")
            provider.close()
        reply = client.getresponse()
        assert reply.status == status
        assert json.loads(reply.read()) is not None


@pytest.mark.parametrize("ending", [b"", chunk(b"")], ids=["hung up", "ended early"])
def test_a_cut_stream_reaches_the_client_as_an_error(rig, ending):
    reply, provider = rig.stream()
    provider.sendall(chunk(begun() + event("content_block_delta", delta={"text": "x" * 400})) + ending)
    provider.close()
    with pytest.raises(http.client.IncompleteRead) as cut:
        reply.read()
    assert b"\n\nevent: error\ndata: " in cut.value.partial
    [call] = rig.closed()
    assert (call.outcome, call.estimated, call.input_tokens, call.output_tokens) == ("error", True, 1000, 100)


def test_a_cancel_reaches_the_provider_and_is_still_paid_for(rig):
    reply, provider = rig.stream()
    provider.sendall(chunk(begun()))
    reply.read(len(begun()))
    reply.hang_up()
    assert read_to_end(provider) == b""
    image = {"type": "image", "source": {"type": "base64", "data": "A" * 200_000}}
    client = rig.send(ask([{"type": "text", "text": "x" * 4000}, image]), "/raw/v1/messages")
    provider = rig.provider()[0]
    client.close()
    assert read_to_end(provider) == b""
    streamed, plain = rig.closed(2)
    assert (streamed.reason, streamed.cost_usd) == ("the client cancelled the call", 0.001005)
    assert plain.estimated and 3000 < plain.input_tokens < 3100


def test_a_providers_error_passes_with_its_retry_header_and_without_the_key(rig):
    reply = rig.post(ask("lab:status=529"))
    assert (reply.status, reply.getheader("retry-after")) == (529, "7")
    assert json.loads(reply.text)["error"] == {"type": "overloaded_error", "message": "scripted, for ***"}
    [call] = rig.closed()
    assert (call.outcome, call.status, call.cost_usd, call.request_id) == ("error", 529, 0, "req_lab")


def test_the_key_is_masked_in_a_stream_and_in_headers(rig):
    client = rig.send(ask(stream=True), "/raw/v1/messages")
    provider = rig.provider()[0]
    provider.sendall(b"HTTP/1.1 200 OK\r\nrequest-id: %s\r\ntransfer-encoding: chunked\r\n\r\n" % SECRET)
    provider.sendall(chunk(b": key " + SECRET[:15]))
    reply = client.getresponse()
    assert reply.read(6) == b": key "
    provider.sendall(chunk(SECRET[15:] + b"\n\n") + ended())
    assert reply.read().startswith(b"*" * len(SECRET))
    assert "LABSECRET" not in str(reply.headers)


@given(st.lists(st.sampled_from([SECRET, SECRET[:7], b"s", b"\n", b"text"])), st.integers(1, 30))
def test_masking_does_not_depend_on_where_a_reply_is_cut(parts, size):
    whole, mask = b"".join(parts), KeyMask(SECRET)
    passed = [mask.filter(whole[start : start + size], False) for start in range(0, len(whole), size)]
    assert b"".join(passed) + mask.filter(b"", True) == whole.replace(SECRET, b"*" * len(SECRET))


def test_a_key_that_is_quoted_in_part_or_escaped_is_masked():
    assert masked_error(b"Bad key: sk-LABSE*****6789. See **this**", SECRET) == b"Bad key: ***. See **this**"
    assert masked_error(rb'{"key": "a\/b+c"}', b"a/b+c") == b'{"key": "***"}'


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 307 Moved\r\nlocation: http://elsewhere.test\r\ncontent-length: 0\r\n\r\n",
        b"HTTP/1.1 200 OK\r\ncontent-encoding: gzip\r\ncontent-length: 2\r\n\r\nxx",
        b"SSH-2.0-OpenSSH\r\n",
        b"",
    ],
)
def test_a_reply_that_cannot_be_read_is_our_502(rig, answer):
    client = rig.send(path="/raw/v1/messages")
    provider = rig.provider()[0]
    provider.sendall(answer)
    provider.close()
    reply = client.getresponse()
    assert (reply.status, json.loads(reply.read())["error"]["type"]) == (502, "api_error")


def test_our_errors_take_each_providers_shape(rig):
    def error(path):
        return json.loads(rig.post(path=path, headers={}).text)

    assert error("/anthropic/v1/messages")["type"] == error("/local/v1/messages")["type"] == "error"
    assert error("/openai/v1/responses")["error"]["code"] == "invalid_api_key"
    assert error("/gemini/v1beta/models")["error"]["status"] == "UNAUTHENTICATED"


def test_a_chat_stream_is_metered_and_shows_usage_only_if_asked(rig):
    def usage_chunks(**fields):
        reply = rig.post(ask(model="gpt-5", stream=True, **fields), "/openai/v1/chat/completions")
        assert reply.text.endswith("data: [DONE]\n\n")
        return reply.text.count("prompt_tokens_details")

    options = [{}, {"stream_options": {"include_usage": False}}, {"stream_options": {"include_usage": True}}]
    assert [usage_chunks(**each) for each in options] == [0, 0, 1]
    assert [(call.input_tokens, call.estimated) for call in rig.closed(3)] == [(100, False)] * 3


def test_both_ends_are_kept_alive_and_no_workspace_gets_anothers_connection(rig):
    client = rig.send()
    for body in (ask(stream=True), ask("lab:status=429"), {"model": 1}, ask()):
        client.getresponse().read()
        port = client.sock.getsockname()
        client.request("POST", "/anthropic/v1/messages", json.dumps(body), {"x-api-key": rig.key()})
    assert (client.getresponse().status, client.sock.getsockname(), rig.dials) == (200, port, 1)
    assert (rig.post(ws="two").status, rig.dials) == (200, 2)


def test_a_slow_client_slows_its_provider(rig):
    reply, provider = rig.stream()
    piece, sent = chunk(b":" + b"x" * 60000 + b"\n\n"), 0
    while select.select([], [provider], [], 0.3)[1]:
        provider.sendall(piece)
        sent += 1
        assert sent < 1000
    assert len(reply.read(sent * 60003)) == sent * 60003


def test_a_body_past_the_limit_is_refused_before_it_is_sent(rig):
    client = rig.connect()
    client.sendall(head(rig, b"content-length: %d" % (LARGEST_BODY + 1)))
    assert read_to_end(client).startswith(b"HTTP/1.1 413")
    reply = rig.post(iter([bytes(1 << 20)] * 34))
    assert (reply.status, json.loads(reply.text)["error"]["type"], rig.dials) == (413, "request_too_large", 0)


def test_a_body_at_the_limit_is_checked_and_passed_whole(rig):
    body = json.dumps(ask("x" * (LARGEST_BODY - len(json.dumps(ask("")))))).encode()
    rig.send(body, "/raw/v1/messages")
    assert rig.provider()[2] == body
    image = {"type": "image", "source": {"type": "url", "url": "https://example.test"}}
    assert rig.post(ask([{"type": "text", "text": "x" * 1_000_000}, image])).status == 403
    assert rig.post(ask([{"type": "text", "text": "", "later": [[]] * 20_000}])).status == 200


def test_what_a_workspace_has_waiting_is_bounded(rig, monkeypatch):
    monkeypatch.setattr(guest, "MOST_BUFFERED", 1000)
    holder = rig.connect()
    holder.sendall(head(rig, b"content-length: 2000") + bytes(990))
    eventually(lambda: rig.proxy.buffered)
    assert [rig.post().status, rig.post(ws="two").status] == [429, 200]
    rig.advance(301)
    assert (read_to_end(holder), rig.post().status) == (b"", 200)


def test_connections_and_calls_are_limited_for_each_workspace(make_rig):
    rig = make_rig(limits=Limits(connections=2))
    held = [rig.connect(), rig.connect()]
    reply = rig.post()
    assert (reply.status, reply.getheader("retry-after"), rig.post(ws="two").status) == (429, "1", 200)
    for connection in held:
        connection.close()
    eventually(lambda: rig.post().status == 200)


@pytest.mark.parametrize(
    ("more", "status"),
    [
        (b"content-length: 2\r\ntransfer-encoding: chunked", 400),
        (b"content-length: 2\r\ncontent-length: 3", 400),
        (b"transfer-encoding: gzip, chunked", 415),
        (b"x-long: " + b"x" * (2 << 20), 431),
        (b"content-length: 0", 400),
    ],
    ids=range(5),
)
def test_bad_http_gets_an_answer(rig, more, status):
    client = rig.connect()
    client.sendall(head(rig, more))
    assert read_head(client).startswith(b"HTTP/1.1 %d" % status)
    assert rig.dials == 0


def test_clients_that_expect_offer_an_upgrade_or_speak_an_older_http_are_served(rig):
    body = json.dumps(ask(stream=True)).encode()
    length = b"content-length: %d" % len(body)
    waiting, offering, old, hasty = (rig.connect() for _ in range(4))
    waiting.sendall(head(rig, length + b"\r\nexpect: 100-continue"))
    assert read_head(waiting).startswith(b"HTTP/1.1 100")
    waiting.sendall(body)
    offering.sendall(head(rig, length + b"\r\nconnection: upgrade\r\nupgrade: h2c") + body)
    assert read(waiting, 12) == read(offering, 12) == b"HTTP/1.1 200"
    old.sendall(head(rig, length, b"POST /anthropic/v1/messages HTTP/1.0") + body)
    assert read_to_end(old).endswith(event("message_stop"))
    hasty.sendall((head(rig, length) + body) * 2)
    assert read_to_end(hasty).count(b"HTTP/1.1 200") == 1
