"""From a blank host to a healthy appliance, image build included."""

import time

from tests.bench.measuring import Result
from tests.lab import Lab
from tests.lab.installed import INSTALL

BUDGET_SECONDS = 240


def install(_):
    with Lab(installed=False) as blank:
        started = time.monotonic()
        blank.run(f"{INSTALL} && appliance status", timeout=900)
        seconds = time.monotonic() - started
    return Result([seconds], [BUDGET_SECONDS], "s", peer=f"a budget of {BUDGET_SECONDS} s", goal=1.0)


BENCHMARKS = {"install.time": install}
