import asyncio
import socket
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.agent.providers.transport import Broken, Transport, event_data

CHUNKED = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n2\r\nhi\r\n"
END = b"0\r\n\r\n"


class Server:
    """Each connection that is dialled gets the next list of answers, one for each request."""

    def __init__(self, *connections):
        self._connections, self.hung_up = list(connections), threading.Event()

    def dial(self, _url):
        ours, theirs = socket.socketpair()
        threading.Thread(target=self._serve, args=[theirs, self._connections.pop(0)], daemon=True).start()
        return ours

    def _serve(self, connection, answers):
        with connection:
            for answer in answers:
                if connection.recv(1 << 16) and answer:
                    connection.sendall(answer)
        self.hung_up.set()


async def fetch(transport, seconds=10):
    async with transport.exchange("GET", "http://model/v1", {}, None, seconds) as answer:
        return await answer.read()


def test_a_connection_is_used_again_until_the_server_closes_it():
    server = Server([CHUNKED + END] * 2, [CHUNKED])
    transport = Transport(server.dial)
    assert [asyncio.run(fetch(transport)) for _ in range(2)] == [b"hi"] * 2
    assert server.hung_up.wait(10)
    with pytest.raises(Broken, match="IncompleteRead"):
        asyncio.run(fetch(transport))


def test_giving_up_hangs_up_so_that_the_provider_stops():
    server = Server([CHUNKED, None])
    with pytest.raises(TimeoutError):
        asyncio.run(fetch(Transport(server.dial), 0.2))
    assert server.hung_up.wait(10)


@given(st.lists(st.lists(st.text("a :é{"), min_size=1)), st.sampled_from(["\n", "\r\n"]), st.integers(1, 20))
def test_events_are_read_alike_however_they_are_cut(events, newline, size):
    frames = (": ping\n\nevent: x\n" + "".join(f"data: {line}\n" for line in lines) + "\n" for lines in events)
    stream = ("".join(frames) + "data: unended\n").replace("\n", newline).encode()

    async def chunks():
        for start in range(0, len(stream), size):
            yield stream[start : start + size]

    async def read():
        return [data.decode() async for data in event_data(chunks())]

    assert asyncio.run(read()) == ["\n".join(lines) for lines in events]
