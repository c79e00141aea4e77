"""From `kill -9` of a daemon until `appliance status` is healthy again. The slowest daemon counts."""

from statistics import median

from tests.bench.measuring import Result, alternate, stopwatch
from tests.e2e.driving import daemon_pid

DAEMONS = ("hostd", "control", "audit", "dns", "egress", "git", "model", "attach", "chat")
BUDGET_MILLISECONDS = 3000


def restart(lab):
    def kill(daemon):
        pid = daemon_pid(lab, daemon)
        script = f"kill -KILL {pid}; while kill -0 {pid}; do sleep 0.01; done; until appliance status; do :; done"
        return stopwatch(lab, ["sh", "-c", script], expect="is healthy")

    samples = dict(zip(DAEMONS, alternate(*(lambda each=each: kill(each) for each in DAEMONS), rounds=3), strict=True))
    note = ", ".join(f"{daemon} {median(taken):.0f} ms" for daemon, taken in samples.items())
    return Result(max(samples.values(), key=median), [BUDGET_MILLISECONDS], "ms", "a budget of 3 s", 1.0, note=note)


BENCHMARKS = {"daemon.restart": restart}
