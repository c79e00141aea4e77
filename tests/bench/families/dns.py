"""The DNS filter beside dnsmasq and unbound, under dnsperf. No name is asked twice."""

import functools
import re
import time
from itertools import count
from statistics import median

from tests.bench.measuring import Result, alternate
from tests.bench.peers import stage

QUERIES_PER_ROUND = 100_000
SECONDS_UNTIL_COUNTS_ARE_WRITTEN = 6
_rounds = count()


def queries_per_second(workspace, domain, rcode, side):
    names = f"seq -f 'r{next(_rounds)}-%.0f.{domain} A' {QUERIES_PER_ROUND} >names"
    report = workspace.run(f"{names} && dnsperf -s {side.address} -p {side.port} -d names -n 1 -l 20").stdout
    assert f"{rcode} {QUERIES_PER_ROUND} (100.00%)" in report, report
    return float(re.search(r"Queries per second: +([\d.]+)", report)[1])


def beside_peers(domain, rcode, lab):
    staged = stage(lab)
    sides = staged.resolvers
    before = staged.events(sides)
    one_round = functools.partial(queries_per_second, staged.workspace, domain, rcode)
    ours, dnsmasq, unbound = alternate(*(functools.partial(one_round, side) for side in sides), rounds=7)
    time.sleep(SECONDS_UNTIL_COUNTS_ARE_WRITTEN)
    counts = zip(sides, staged.events(sides), before, strict=True)
    written = ", ".join(f"{side.name} {after - first}" for side, after, first in counts)
    note = f"{sides[2].name}: {median(unbound):.0f} queries/s. Events written: {written}"
    return Result(ours, dnsmasq, "queries/s", sides[1].name, 1.4, higher_is_better=True, note=note)


BENCHMARKS = {
    "dns.allowed": functools.partial(beside_peers, "allowed.test", "NOERROR"),
    "dns.refused": functools.partial(beside_peers, "unlisted.test", "REFUSED"),
}
