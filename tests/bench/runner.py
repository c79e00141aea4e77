"""The command line of tests/bench/run: a table for people, then one JSON line for programs."""

import argparse
import importlib
import json
import math
import pkgutil
import sys
from statistics import median

from tests.bench import families
from tests.lab import Lab, LabError


def all_benchmarks():
    found = {}
    for module in pkgutil.iter_modules(families.__path__, f"{families.__name__}."):
        found |= importlib.import_module(module.name).BENCHMARKS
    return found


def chosen_benchmarks():
    known = all_benchmarks()
    parser = argparse.ArgumentParser(
        prog="tests/bench/run", description="Measure the product beside its peers, in the lab."
    )
    parser.add_argument("prefixes", nargs="*", metavar="NAME", help=f"the start of: {', '.join(known)}")
    prefixes = parser.parse_args().prefixes or [""]
    for prefix in prefixes:
        if not any(name.startswith(prefix) for name in known):
            parser.error(f"no benchmark's name starts with {prefix}; there are {', '.join(known)}")
    return {name: measure for name, measure in known.items() if name.startswith(tuple(prefixes))}


def rounded_down(ratio):
    """So that a near miss is never shown as meeting its goal."""
    return math.floor(ratio * 100) / 100


def describe(samples, unit):
    spread = f" ({min(samples):.1f} to {max(samples):.1f})" if len(samples) > 1 else ""
    return f"{median(samples):.1f} {unit}{spread}"


def table(results):
    rows = [("benchmark", "ours", "theirs", "peer", "ratio", "goal")]
    for name, result in results.items():
        sides = (describe(result.ours, result.unit), describe(result.theirs, result.unit))
        verdict = f"{result.goal} {'met' if result.ratio >= result.goal else 'MISSED'}"
        rows.append((name, *sides, result.peer, f"{rounded_down(result.ratio):.2f}", verdict))
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(lines + [f"{name}: {result.note}" for name, result in results.items() if result.note])


def summary(results):
    return {
        name: {"ratio": rounded_down(result.ratio), "goal": result.goal, "peer": result.peer}
        for name, result in results.items()
    }


def main():
    benchmarks = chosen_benchmarks()
    results = {}
    with Lab() as lab:
        for name, measure in benchmarks.items():
            print(f"measuring {name}", file=sys.stderr)
            results[name] = measure(lab)
    print(table(results))
    print(json.dumps(summary(results)))


if __name__ == "__main__":
    try:
        main()
    except LabError as error:
        sys.exit(f"bench: {error}")
