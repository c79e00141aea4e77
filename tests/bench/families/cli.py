"""How long the command takes to start."""

from tests.bench.measuring import Result, alternate, stopwatch

BUDGET_MILLISECONDS = 80


def show_help(lab):
    [ours] = alternate(lambda: stopwatch(lab, ["appliance", "--help"], expect="Usage"), rounds=30)
    return Result(ours, [BUDGET_MILLISECONDS], "ms", peer=f"a budget of {BUDGET_MILLISECONDS} ms", goal=1.0)


BENCHMARKS = {"cli.help": show_help}
