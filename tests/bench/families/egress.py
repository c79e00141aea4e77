"""The proxy beside Squid and HAProxy. Every tunnel starts with a real ClientHello, whose name we check."""

import atexit
import functools
import json
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from tests.bench.measuring import Result, alternate
from tests.bench.peers import stage
from tests.protocols.hellos import client_hello

SMALL, BULK = 8443, 8444
QUIET = 8445
"""A second origin, so that a neighbour does not queue behind the hog at the first."""
ROUNDS = 7
BULK_SECONDS = 2
TUNNELS_PER_ROUND = 4000
AT_ONCE = 64
CONNECTION_LIMIT = 1024


@functools.cache
def load_program(lab):
    """Build it, start the origin in the outside world, and return the program's bytes."""
    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "load")
        subprocess.run(["gcc", "-O2", "-static", "-o", program, Path(__file__).parents[1] / "load.c"], check=True)
        for port in (SMALL, QUIET):
            command = lab.outside_command(str(program), "origin", lab.outside_address, str(port))
            origin = subprocess.Popen(command, stdout=subprocess.PIPE)
            atexit.register(origin.kill)
            assert origin.stdout.readline() == b"listening\n"
        return program.read_bytes()


@functools.cache
def equipped(workspace):
    workspace.run("cat >load && chmod +x load", stdin=load_program(workspace.lab))
    workspace.run("cat >hello", stdin=client_hello("allowed.test"))
    return workspace


def load(side, port, at_once, count, seconds):
    proxy = f"{port} -" if side.name.startswith("haproxy") else f"{side.port} allowed.test:{port}"
    return f"./load client {side.address} {proxy} hello {at_once} {count} {seconds}"


def run_load(workspace, *arguments):
    figures = json.loads(equipped(workspace).run(load(*arguments)).stdout)
    assert figures["failed"] == 0, figures
    return figures


def beside_peers(lab, samples, unit, goal, events):
    sides = stage(lab).proxies
    written = ", ".join(f"{side.name} {count}" for side, count in zip(sides, events, strict=True))
    note = f"{sides[2].name}, with no CONNECT to answer: {median(samples[2]):.1f} {unit}. Events written: {written}"
    return Result(samples[0], samples[1], unit, sides[1].name, goal, higher_is_better=True, note=note)


def rounds_of(lab, one_round):
    staged = stage(lab)
    before = staged.events(staged.proxies)
    samples = alternate(*(functools.partial(one_round, side) for side in staged.proxies), rounds=ROUNDS)
    time.sleep(1)
    return samples, [after - first for after, first in zip(staged.events(staged.proxies), before, strict=True)]


@functools.cache
def downloads(lab):
    staged = stage(lab)

    def download(side):
        cpu = staged.cpu_seconds(side)
        figures = run_load(staged.workspace, side, BULK, 1, 1, BULK_SECONDS)
        megabytes = figures["bytes"] / 1e6
        return megabytes / figures["seconds"], megabytes / (staged.cpu_seconds(side) - cpu)

    return rounds_of(lab, download)


def bulk(lab):
    samples, events = downloads(lab)
    return beside_peers(lab, [[rate for rate, _ in side] for side in samples], "MB/s", 1.5, events)


def cpu(lab):
    samples, events = downloads(lab)
    return beside_peers(lab, [[thrift for _, thrift in side] for side in samples], "MB/CPU s", 2.5, events)


def tunnel_rate(workspace, side):
    figures = run_load(workspace, side, SMALL, AT_ONCE, TUNNELS_PER_ROUND, 30)
    return figures["served"] / figures["seconds"]


def tunnels(lab):
    samples, events = rounds_of(lab, functools.partial(tunnel_rate, stage(lab).workspace))
    return beside_peers(lab, samples, "tunnels/s", 0.8, events)


def many_rules(lab):
    staged = stage(lab)
    workspace, proxy = staged.org.workspace(), staged.proxies[0]
    listed = "\n".join(f"{'*.' * (number % 2)}host{number}.allowed.test" for number in range(10_000)).encode()

    def with_many():
        staged.org.cli("egress allow --file -", stdin=listed)
        rate = tunnel_rate(workspace, proxy)
        staged.org.cli("egress revoke --file -", stdin=listed)
        return rate

    many, few = alternate(with_many, lambda: tunnel_rate(workspace, proxy), rounds=ROUNDS)
    return Result(many, few, "tunnels/s", "ten rules", 0.95, higher_is_better=True)


def neighbour(lab):
    """The hog fills its limit of connections with downloads, and goes on asking for more."""
    staged = stage(lab)
    proxy, quiet, hog = staged.proxies[0], staged.org.workspace(), equipped(staged.org.workspace())

    def p99():
        figures = run_load(quiet, proxy, QUIET, 1, 1000, 4)
        assert figures["served"] >= 100, figures
        return figures["p99_ms"]

    def beside_the_hog():
        downloading = load(proxy, BULK, CONNECTION_LIMIT, CONNECTION_LIMIT, 7)
        hogging = hog.spawn(f"{downloading} & sleep 1; {load(proxy, SMALL, 256, 1_000_000, 6)}; wait")
        time.sleep(2)
        milliseconds = p99()
        hogged = [json.loads(line) for line in hogging.communicate(timeout=30)[0].splitlines()]
        assert sum(figures["bytes"] for figures in hogged) > 1e9, hogged
        assert sum(figures["failed"] for figures in hogged) > 100, hogged
        time.sleep(2)  # Until its thousand tunnels are torn down, or the next quiet round would not be quiet.
        return milliseconds

    loaded, alone = alternate(beside_the_hog, p99, rounds=5)
    added = [max(0.01, each - median(alone)) for each in loaded]
    return Result(added, [10], "ms", "budget", 1.0, note=f"p99 of a whole tunnel alone: {median(alone):.1f} ms")


BENCHMARKS = {
    "egress.bulk": bulk,
    "egress.cpu": cpu,
    "egress.tunnels": tunnels,
    "egress.rules": many_rules,
    "egress.neighbour": neighbour,
}
