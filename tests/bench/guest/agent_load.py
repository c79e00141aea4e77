"""Times the coding agents inside a workspace. Prints one JSON value."""

import http.client
import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path


def run(*command):
    """Its milliseconds, the megabytes of its largest process, and its output."""
    started = time.perf_counter()
    process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    output = process.stdout.read().decode()
    usage = os.wait4(process.pid, 0)[2]
    return (time.perf_counter() - started) * 1000, usage.ru_maxrss / 1024, output


class Server:
    def __init__(self, process):
        self.pid, self._address = process.pid, process.stdout.readline().decode().split("//")[1].strip()
        self.thread = "/v1/threads/" + json.load(self._open("POST", "/v1/threads", {"allow_shell": True}))["id"]

    def _open(self, method, path, body=None):
        connection = http.client.HTTPConnection(self._address, timeout=120)
        connection.request(method, path, body and json.dumps(body), {"authorization": "Bearer bench-token"})
        return connection.getresponse()

    def events(self, since):
        """Up to the end of a turn."""
        received = bytearray()
        with self._open("GET", f"{self.thread}/events?since_seq={since}") as stream:
            while b"event: turn.completed" not in received[-8192:] or not received.endswith(b"\n\n"):
                received += stream.read1(1 << 20)
        assert b'"termination_reason":"resolved"' in received[-8192:], received[-2000:]
        return received

    def turn(self, prompt):
        started = json.load(self._open("POST", f"{self.thread}/turns", {"prompt": prompt, "auto_approve": True}))
        return self.events(started["turn"]["after_seq"])

    def megabytes(self):
        return int(Path(f"/proc/{self.pid}/statm").read_text().split()[1]) * 4096 / (1 << 20)


@contextmanager
def server(program):
    command = [program, "agent", "app-server", "--http", "--port", "0", "--auth-token", "bench-token"]
    with (
        tempfile.TemporaryDirectory() as home,
        subprocess.Popen(command, stdout=subprocess.PIPE, env=os.environ | {"APPLIANCE_HOME": home}) as process,
    ):
        try:
            yield Server(process)
        finally:
            process.kill()


def replay(program):
    with server(program) as running:
        running.turn("lab:words=100000")
        taken = []
        for _ in range(5):
            started = time.perf_counter()
            events = running.events(0)
            taken.append((time.perf_counter() - started) * 1000)
            assert events.count(b"\nevent: ") > 100_000
        return taken


def turns(program):
    """Megabytes after each hundred turns."""
    with server(program) as running:
        sizes = []
        for _ in range(10):
            for _ in range(100):
                running.turn("lab:tool lab:words=20")
            sizes.append(running.megabytes())
        return sizes


if __name__ == "__main__":
    print(json.dumps({"run": run, "replay": replay, "turns": turns}[sys.argv[1]](*sys.argv[2:])))
