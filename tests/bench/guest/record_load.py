"""Loads for the record's benchmarks. It runs on the lab host, in the appliance's own Python, and prints JSON."""

import http.client
import json
import os
import pwd
import random
import socket
import struct
import sys
import time
from datetime import UTC, datetime, timedelta
from itertools import cycle, islice
from pathlib import Path

from appliance import paths
from appliance.audit import events as catalogue
from appliance.audit.writer import as_stored
from appliance.wire.audit import REPLIES, Append
from appliance.wire.codec import Channel, encode

BATCH = 1000
SENDERS = 2
WORKSPACES, MEMBERS, HOSTS, DAYS = 2000, 200, 20_000, 300


def traffic(chain, org, start, count, total):
    """Tunnels and a few refusals, over 300 days. A tenth of the workspaces are in use at a time."""
    pick, now = random.Random(start).random, datetime.now(UTC)
    for number in range(start, start + count):
        share = number / total
        workspace = int((share * 0.9 + pick() * 0.1) * WORKSPACES)
        common = {
            "chain": chain,
            "org": org,
            "time": now - timedelta((1 - share) * DAYS),
            "actor": f"m{workspace % MEMBERS}@bench.test",
            "workspace": f"w{workspace}",
            "workspace_id": f"ws_{workspace:020}",
            "host": f"h{int(pick() ** 4 * HOSTS)}.allowed.test",
            "port": 443,
            "rule": "allow *.allowed.test (the organisation)",
        }
        if number % 50 == 0:
            yield catalogue.EgressRefused(**common, outcome="deny", reason="it is not on the allowlist")
        elif number % 2:
            yield catalogue.EgressOpened(**common, outcome="allow", tunnel=f"t{number}", via="connect")
        else:
            sizes = {"bytes_out": number % 9973, "bytes_in": number % 999_983, "duration_ms": number % 997}
            yield catalogue.EgressClosed(**common, tunnel=f"t{number - 1}", address="10.77.0.1", **sizes)


def frames(events):
    while batch := list(islice(events, BATCH)):
        body = encode(Append(batch))
        yield struct.pack("!I", len(body)) + body


def send_to_audit(chain, encoded):
    """As the egress daemon. The last event's reply waits for the disk, and so for all before it."""
    os.seteuid(pwd.getpwnam("appliance-egress").pw_uid)
    channels = [Channel.connect(paths.AUDIT_SOCKET, REPLIES, 60) for _ in range(SENDERS)]
    os.seteuid(0)
    waiting = set()
    for frame, channel in zip(encoded, cycle(channels)):
        assert channel not in waiting or not channel.receive().refused
        channel.connection.sendall(frame)
        waiting.add(channel)
    assert not any(channel.receive().refused for channel in waiting)
    channels[0].send(Append([catalogue.ApprovalAnnounced(chain=chain, request="last")]))
    assert channels[0].receive().last


def ours(chain, org, count):
    encoded = list(frames(traffic(chain, org, 0, count, count)))
    began = time.perf_counter()
    send_to_audit(chain, encoded)
    return count / (time.perf_counter() - began)


def rsyslog(chain, org, count, listener, output):
    lines = [as_stored(event) + b"\n" for event in traffic(chain, org, 0, count, count)]
    data = b"".join(b"<110>1 - host appliance - - - " + line for line in lines)
    wanted = Path(output).stat().st_size + sum(map(len, lines))
    began = time.perf_counter()
    with socket.socket(socket.AF_UNIX) as connection, Path(output).open("rb") as file:
        connection.connect(listener)
        connection.sendall(data)
        while os.fstat(file.fileno()).st_size < wanted:
            assert time.perf_counter() < began + 60
            time.sleep(0.002)
        os.fdatasync(file.fileno())
    return count / (time.perf_counter() - began)


def fill(chain, org, count):
    send_to_audit(chain, frames(traffic(chain, org, 0, count, count)))


def get(path):
    """Milliseconds, and the answer."""
    client, began = http.client.HTTPConnection("api"), time.perf_counter()
    client.sock = socket.socket(socket.AF_UNIX)
    client.sock.connect(str(paths.OPERATOR_SOCKET))
    client.request("GET", f"/v1/{path}")
    body = client.getresponse().read()
    return (time.perf_counter() - began) * 1000, json.loads(body)


def timed(path, rounds):
    samples = [get(path) for _ in range(rounds)]
    return [milliseconds for milliseconds, _ in samples], samples[-1][1]


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
