"""A member's own computer beside a workspace, with the gate, budgets and the record on."""

import functools
import json
import time
from statistics import median
from types import SimpleNamespace

from tests.bench import git_sides
from tests.bench.families.model import conversations
from tests.bench.measuring import Result, alternate
from tests.bench.model_peers import HEADERS, model_stage
from tests.e2e.computer_driving import Computer, switch_on

MEMBER = "bench@computers.test"
ROUNDS = 5


@functools.cache
def enrolled(org):
    switch_on(org)
    org.cli(f"member add {MEMBER}")
    return Computer(org.lab).enrol(org, MEMBER)


def memory(lab):
    """Also after use, since Python may keep what it took."""
    computer = enrolled(git_sides.stage(lab).org)

    def megabytes():
        time.sleep(3)
        pid = computer.read("running.json")["pid"]
        return int(lab.run(f"awk '/^VmRSS:/ {{print $2}}' /proc/{pid}/status").stdout) * 1024 / 1e6

    fresh = megabytes()
    fetched = computer.work("seq 200 | xargs -P 8 -I@ curl -sS https://allowed.test/bytes/2000000 | wc -c")
    assert int(fetched) == 400_000_000
    return Result([megabytes()], [50], "MB", "budget", 1.0, note=f"after 200 downloads; {fresh:.0f} MB before them")


def model_call(lab):
    """One 100 kB call at a time, less the same client's time to an origin with no proxy and no TLS."""
    staged, bodies = model_stage(lab), conversations()
    computer = enrolled(staged.org)
    lab.run(f"cd /opt/computers; {staged.workspace.command('cat model_load')} >model_load; chmod 755 model_load")
    key, port = computer.work("printenv ANTHROPIC_API_KEY").strip(), computer.read("running.json")["ports"]["model"]
    for number, body in enumerate(bodies):
        headers = HEADERS | {"Host": f"127.0.0.1:{port}", "x-api-key": key, "Content-Length": len(body)}
        lines = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
        head = f"POST /origin/v1/messages?beta=true HTTP/1.1\r\n{lines}\r\n"
        computer.run(f"cat >request{number}", stdin=head.encode() + body)
    ours, inside, direct = alternate(
        lambda: json.loads(computer.work(f"model_load client 127.0.0.1 {port} 1 1 request*"))["median_ms"],
        lambda: staged.load(staged.ours, bodies, 1, 1)["median_ms"],
        lambda: staged.load(staged.direct, bodies, 1, 1)["median_ms"],
        rounds=ROUNDS,
    )
    note = f"{median(ours) - median(inside):.2f} ms of that is more than a workspace's call takes"
    return Result([each - median(direct) for each in ours], [3], "ms", "budget", 1.0, note=note)


def clone(lab):
    staged = git_sides.stage(lab)
    computer, ours, theirs = enrolled(staged.org), staged.ours(), staged.ours()
    ours.workspace = SimpleNamespace(run=lambda script: computer.run(computer.governed(script)))
    return Result(*alternate(ours.clone, theirs.clone, rounds=ROUNDS, warm_up=1), "ms", "a workspace", 0.7)


BENCHMARKS = {"computer.idle": memory, "computer.model": model_call, "computer.clone": clone}
