"""One connection over a socket pair, against a client that may break the rules. Its workspace is an echo."""

import os
import socket
import threading
from collections import Counter
from contextlib import ExitStack, suppress
from functools import partial
from types import SimpleNamespace

import paramiko
import pytest
from paramiko.common import MSG_CHANNEL_CLOSE, MSG_CHANNEL_DATA, MSG_CHANNEL_OPEN, MSG_GLOBAL_REQUEST

from appliance.audit.events import type_of
from appliance.wire import audit, codec, hostd
from appliance.wire.door import Admission, Ticket
from daemons.attach import transport, visit
from daemons.attach.channel import WINDOW
from daemons.attach.connection import Connection
from daemons.attach.transfers import watcher_for
from daemons.attach.transport import packed
from daemons.common.threads import in_background
from tests.e2e.driving import eventually

ADMISSION = Admission(Ticket("ses", "ws", "attach"), 0, 0, "ann@a.test", hostd.Org("org", "acme"), "demo", True)
ECHO, DEAF = 7, 9


def echo(connection):
    with connection, suppress(OSError):
        while data := connection.recv(1 << 16):
            connection.sendall(data)


@pytest.fixture
def link(monkeypatch):
    events, dialled, shares = [], [], visit.Shares()

    def dial(request):
        ours, theirs = socket.socketpair()
        dialled.append(theirs)
        if request.port == ECHO:
            in_background(echo, theirs)
        return ours

    monkeypatch.setattr(hostd, "dial", dial)
    monkeypatch.setattr(audit, "record", events.append)
    with ExitStack() as closing:
        (near, far), (door, doors_end) = (map(closing.enter_context, socket.socketpair()) for _ in range(2))
        whose = visit.Visit(ADMISSION, "192.0.2.1", SimpleNamespace(add=events.append), shares)
        channel = codec.Channel(doors_end, codec.decoder_for(Admission))
        connection = Connection(whose, far, channel, paramiko.ECDSAKey.generate())
        server = threading.Thread(target=connection.serve)
        server.start()
        client = closing.enter_context(paramiko.Transport(near))

        def connect():
            client.connect(username="anyone", password="anything")
            return client

        def ending():
            server.join(20)
            assert not server.is_alive()
            return events[-1].reason

        yield SimpleNamespace(
            connect=connect, ending=ending, events=events, dialled=dialled, raw=near, door=door, server=connection
        )
        door.close()
        ending()
    for each in dialled:
        each.close()
    assert not +shares._used
    counts = Counter(type_of(type(event)) for event in events)
    assert (counts["attach.channel.open"], counts["attach.close"]) == (counts["attach.channel.close"], 1)


def forward(client, port=ECHO, host="localhost"):
    channel = client.open_channel("direct-tcpip", (host, port), ("127.0.0.1", 1), timeout=20)
    channel.settimeout(20)
    return channel


def send_raw(client, payload):
    with suppress(EOFError):
        client._send_user_message(paramiko.Message(payload))


@pytest.mark.parametrize("host", ["169.254.169.254", "198.18.0.1", "127.0.0.2", "localhost.example.com", "other", ""])
def test_only_the_workspaces_own_names_are_dialled(link, host):
    client = link.connect()
    with pytest.raises(paramiko.ChannelException):
        forward(client, host=host)
    assert not link.dialled
    for own in ("LOCALHOST", "::1", "demo"):
        forward(client, host=own)
    assert len(link.dialled) == 3


def test_the_servers_own_rekeys_hold_up_nothing_and_lose_nothing(link):
    packetizer, exchanges = link.server.transport.packetizer, []
    packetizer.REKEY_BYTES = 1 << 18
    link.server.transport._rekeyed = lambda resume=link.server.transport._rekeyed: (exchanges.append(1), resume())
    client, sent = link.connect(), os.urandom(1 << 20)
    channel = forward(client)
    for _ in range(8):
        channel.sendall(sent)
        assert channel.makefile("rb").read(len(sent)) == sent
    assert len(exchanges) > 8


def test_a_channel_that_is_not_read_holds_up_no_other(link):
    client = link.connect()
    forward(client, DEAF).sendall(bytes(WINDOW))
    other = forward(client)
    other.sendall(b"still here")
    assert other.recv(100) == b"still here"


def test_a_close_is_answered_only_once_what_was_sent_before_it_is_delivered(link):
    client = link.connect()
    channel = forward(client, DEAF)
    channel.sendall(bytes(WINDOW))
    channel.close()
    forward(client)
    assert client._channels.get(channel.chanid)
    with link.dialled[0].makefile("rb") as workspace:
        assert len(workspace.read()) == WINDOW
    forward(client)
    assert not client._channels.get(channel.chanid)


def test_sending_past_the_window_ends_the_connection(link):
    client = link.connect()
    channel = forward(client, DEAF)
    for _ in range(2 * WINDOW >> 16):
        send_raw(client, packed(MSG_CHANNEL_DATA, channel.remote_chanid, bytes(1 << 16)))
    assert "more than its window" in link.ending()


def test_one_person_holds_only_so_much(link, monkeypatch):
    monkeypatch.setitem(visit.LIMITS, visit.CHANNELS, 2)
    monkeypatch.setitem(visit.LIMITS, visit.UNREAD, WINDOW)
    client = link.connect()
    channels = [forward(client, DEAF) for _ in range(2)]
    with pytest.raises(paramiko.ChannelException):
        forward(client)
    with suppress(OSError, EOFError):
        for channel in channels:
            channel.sendall(bytes(WINDOW))
    assert f"limit of {WINDOW} bytes" in link.ending()


def test_channels_closed_before_they_open_still_count_and_only_so_many_reach_hostd(link, monkeypatch):
    monkeypatch.setitem(visit.LIMITS, visit.CHANNELS, 100)
    dial, answering, asked = hostd.dial, threading.Event(), threading.Semaphore(0)
    monkeypatch.setattr(hostd, "dial", lambda request: (asked.release(), answering.wait(20), dial(request))[-1])
    client = link.connect()
    for number in range(100):
        send_raw(client, packed(MSG_CHANNEL_OPEN, "direct-tcpip", 1000 + number, WINDOW, 1 << 15, "localhost", DEAF))
    assert all(asked.acquire(timeout=20) for _ in range(visit.OPENING_AT_ONCE))
    client.channels_seen |= dict.fromkeys(range(1000, 1100), True)
    for number in range(100):
        send_raw(client, packed(MSG_CHANNEL_CLOSE, number))
    with pytest.raises(paramiko.ChannelException):
        client.open_session(timeout=20)
    answering.set()
    eventually(lambda: not link.server.loop._outstanding)
    assert len(link.dialled) == visit.OPENING_AT_ONCE
    forward(client)


@pytest.mark.parametrize(("folder", "cost"), [("a", 1), ("a" * 1000, 4)], ids=["short", "long"])
def test_a_flood_of_files_is_counted(folder, cost):
    events, sent = [], 2 * visit.FILES_AT_ONCE // cost
    whose = visit.Visit(ADMISSION, "192.0.2.1", SimpleNamespace(add=events.append), visit.Shares())
    watcher_for("scp", partial(whose.moved, 0)).outbound(b"D0755 0 %s\n" % folder.encode() + b"C0644 0 x\n" * sent)
    whose.flush()
    *named, flood = events
    assert {event.path for event in named} == {f"{folder}/x"} and len(named) >= visit.FILES_AT_ONCE // cost
    assert (type_of(type(flood)), flood.count) == ("attach.flood", sent - len(named))


def test_a_flood_of_refusals_is_counted(link):
    client = link.connect()
    for _ in range(500):
        send_raw(client, packed(MSG_GLOBAL_REQUEST, "tcpip-forward", False, "", 80))
    forward(client)
    link.door.close()
    link.ending()
    counts = [event.count for event in link.events if type_of(type(event)) == "attach.refuse"]
    assert sum(counts) == 500 and len(counts) < 5


@pytest.mark.parametrize(
    ("sent", "reason"),
    [
        (b"SSH-2.0-x\r\n\xff\xff\xff\xfc" + bytes(20), "over the limit"),
        (b"x" * (transport.MOST_BEFORE_AUTHENTICATION + 1000), "does not speak SSH"),
        (b"SSH-2.0-x\r\n" + (12).to_bytes(4) + b"\x06" + packed(MSG_CHANNEL_DATA, 0) + bytes(6), "Expecting packet"),
        (b"SSH-1.5-x\r\n", "Incompatible version"),
    ],
    ids=["a huge packet", "an endless line", "data before keys", "version 1"],
)
def test_what_is_not_ssh_is_turned_away(link, sent, reason):
    link.raw.settimeout(20)
    link.raw.sendall(sent)
    assert reason in link.ending()
    assert not link.dialled
