"""How a benchmark takes its samples and states its result."""

import json
import shlex
from dataclasses import dataclass
from statistics import median

ROUNDS = 15
WARM_UP_ROUNDS = 2


@dataclass(frozen=True)
class Result:
    ours: list[float]
    theirs: list[float]
    unit: str
    peer: str
    goal: float
    higher_is_better: bool = False
    note: str = ""

    @property
    def ratio(self):
        """Of the medians. Above 1, we are better."""
        ours, theirs = median(self.ours), median(self.theirs)
        return ours / theirs if self.higher_is_better else theirs / ours


def alternate(*sides, rounds=ROUNDS, warm_up=WARM_UP_ROUNDS):
    """Each side's samples. The order flips every round, so that drift and leftovers touch all alike."""
    samples = [[] for _ in sides]
    turns = list(zip(sides, samples, strict=True))
    for _ in range(warm_up + rounds):
        for side, taken in turns:
            taken.append(side())
        turns.reverse()
    return [taken[warm_up:] for taken in samples]


def stopwatch(lab, *steps, expect):
    """Milliseconds for the steps, timed on the lab host. The last one's output must contain `expect`.

    A step is a command as a list of words, or an API request as a dict of `path` and `body` to post.
    """
    script = f"python3 /root/appliance/tests/bench/guest/stopwatch.py {shlex.quote(json.dumps(steps))}"
    timed = json.loads(lab.run(script).stdout)
    if expect not in timed["output"]:
        raise AssertionError(f"{steps[-1]} gave {timed['output']!r}, which lacks {expect!r}")
    return timed["milliseconds"]
