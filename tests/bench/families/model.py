"""The model proxy beside LiteLLM and nginx, with an allowlist, budgets, rate limits and the record on."""

import base64
import functools
import json
import random
import time
from contextlib import contextmanager
from pathlib import Path
from statistics import median

from tests.bench.conversations import claude_code
from tests.bench.measuring import Result, alternate
from tests.bench.model_peers import model_stage
from tests.e2e.driving import supervise

ROUNDS = 5
SECONDS = 2
AT_ONCE = 32
STREAMS = 1000
BETWEEN_EVENTS_MS = 5


@functools.cache
def conversations(size=100_000, count=8):
    return tuple(claude_code(size, seed) for seed in range(count))


@functools.cache
def with_image(size, image_bytes):
    data = base64.b64encode(random.Random(0).randbytes(image_bytes * 3 // 4)).decode()
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": data}}
    return (claude_code(size - image_bytes, last=image),)


def afresh(lab):
    """A new proxy has its whole allowance of calls, and no memory that an earlier benchmark left."""
    supervise(lab, "restart", "model")
    lab.wait_until_healthy()
    return model_stage(lab)


def rates(staged, peer, bodies, rounds=ROUNDS):
    def rate(side):
        figures = staged.load(side, bodies, AT_ONCE, SECONDS)
        served[side] += figures["served"]
        return figures["served"] / figures["seconds"]

    def recorded():
        return sum(row["calls"] for row in staged.org.json("usage --from-record"))

    served, before = {staged.ours: 0, peer: 0}, recorded()
    samples = alternate(*(functools.partial(rate, side) for side in served), rounds=rounds)
    assert recorded() - before == served[staged.ours]
    return samples


def beside_litellm(lab):
    staged = afresh(lab)
    return Result(*rates(staged, staged.litellm, conversations()), "calls/s", staged.litellm.name, 30, True)


def beside_nginx(lab):
    staged = afresh(lab)
    return Result(*rates(staged, staged.nginx, conversations(), 9), "calls/s", staged.nginx.name, 0.3, True)


def added_ms(staged, sides, bodies, seconds, rounds):
    """One call at a time, less the time that the same client takes to an origin with no proxy and no TLS."""

    def one_round(side):
        return staged.load(side, bodies, 1, seconds)["median_ms"]

    direct, *samples = alternate(
        *(functools.partial(one_round, side) for side in (staged.direct, *sides)), rounds=rounds
    )
    return [[each - median(direct) for each in taken] for taken in samples]


def latency(lab):
    staged = afresh(lab)
    ours, theirs, nginx = added_ms(staged, (staged.ours, staged.litellm, staged.nginx), conversations(), 1, ROUNDS)
    note = f"ours adds {median(ours):.2f} ms, and {staged.nginx.name} {median(nginx):.2f} ms"
    return Result(ours, theirs, "ms", staged.litellm.name, 10, note=note)


def other_sizes(lab):
    """Requests that the quick check was not made for. The result is the worst of them."""
    staged = afresh(lab)
    kinds = {
        "45 kB": conversations(45_000, 2),
        "100 kB with an image": with_image(100_000, 20_000),
        "1 MB": conversations(1_000_000, 2),
    }
    added = {name: added_ms(staged, (staged.ours, staged.litellm), bodies, 0.5, 3) for name, bodies in kinds.items()}
    note = "; ".join(
        f"{name}: {median(ours):.2f} and {median(theirs):.1f} ms" for name, (ours, theirs) in added.items()
    )
    worst = min(added.values(), key=lambda sides: median(sides[1]) / median(sides[0]))
    return Result(*worst, "ms", staged.litellm.name, 1, note=note)


@contextmanager
def open_streams(workspace, count, pause):
    """The list gets the longest wait between two events, in milliseconds."""
    workspace.run("cat >streams.py", stdin=(Path(__file__).parents[1] / "guest/streams.py").read_bytes())
    workspace.run("cat >dripping", stdin=claude_code(100_000, last=f"lab:words={60 / pause:.0f} lab:pause={pause}"))
    with workspace.spawn(f"ulimit -n 4096; python3 streams.py {count} dripping") as holder:
        assert holder.stdout.readline() == b"open\n", holder.communicate()
        longest = []
        yield longest
        output, errors = holder.communicate(timeout=30)
        assert holder.returncode == 0, errors
        longest.append(float(output))


def memory(lab):
    """All the streams are opened at once."""
    staged = afresh(lab)

    def megabytes(field):
        pids = "$(pgrep -u appliance-model)"
        kilobytes = lab.run(f"for pid in {pids}; do awk '/^{field}:/ {{print $2}}' /proc/$pid/status; done").stdout
        return sum(map(int, kilobytes.split())) * 1024 / 1e6

    idle = megabytes("VmRSS")
    with open_streams(staged.org.workspace(), STREAMS, 1):
        time.sleep(3)
        used, peak = megabytes("VmRSS"), megabytes("VmHWM")
    return Result([used], [200], "MB", "budget", 1.0, note=f"{idle:.0f} MB idle, and {peak:.0f} MB at the peak")


def large(lab):
    """A stream in the same workspace gets an event every 5 ms, while 10 MB requests are sent one after another."""
    staged = afresh(lab)
    kinds, took = {"text": conversations(10_000_000, 1), "image": with_image(10_000_000, 9_900_000)}, {}

    def longest_wait(name):
        command = staged.command(staged.ours, kinds[name], 1, 1) if name else "sleep 1"
        with open_streams(staged.workspace, 1, BETWEEN_EVENTS_MS / 1000) as longest:
            output = staged.workspace.run(command).stdout
        if name:
            took.setdefault(name, []).append(json.loads(output)["median_ms"])
        return longest[0]

    alone, *beside = alternate(*(functools.partial(longest_wait, name) for name in (None, *kinds)), rounds=3)
    calls = ", ".join(f"{median(each):.0f} ms as {name}" for name, each in took.items())
    note = f"a 10 MB call takes {calls}. With none, the stream's longest wait is {median(alone):.0f} ms"
    return Result(max(beside, key=median), [50], "ms", "budget", 1.0, note=note)


BENCHMARKS = {
    "model.rate": beside_litellm,
    "model.latency": latency,
    "model.nginx": beside_nginx,
    "model.sizes": other_sizes,
    "model.streams": memory,
    "model.large": large,
}
