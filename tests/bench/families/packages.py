"""`npm ci` of 300 real packages with an empty client cache, through the package proxy and straight to the registry."""

import json
import shlex
from functools import cache, partial

from appliance.images.inside.adapt import BUSYBOX
from tests.bench.measuring import Result, alternate, stopwatch
from tests.e2e.driving import Org
from tests.lab import addresses
from tests.lab.registries import extras
from tests.lab.registries.stock import Stock

DELAY_SECONDS = 0.02
ROUNDS = 5
PROJECT = "/home/dev/project"
INSTALL = f"cd {PROJECT} && npm ci --cache cache --ignore-scripts --no-audit --no-fund --no-update-notifier"


@cache
def _workspace(lab):
    layer, workspace = extras.project(), Org(lab).workspace()
    Stock.of(lab).arrange({"folders": [str(layer)]})
    for name in ("package.json", "package-lock.json"):
        workspace.run(f"mkdir -p {PROJECT}; cat > {PROJECT}/{name}", stdin=(layer / name).read_bytes())
    workspace.run(f"echo {addresses.OUTSIDE} {addresses.NPM} > {PROJECT}/hosts")
    workspace.run(f"env | grep -iE 'proxy=|ca-bundle' > {PROJECT}/env")
    return workspace


def _seconds(workspace, direct):
    """The workspace's own npm and disk on both sides. Only the network differs."""
    lab, since = workspace.lab, workspace.lab.plan.seen.stat().st_size
    way = f"export $(cat {PROJECT}/env)"
    if direct:
        way = f"export $(grep -vi proxy= {PROJECT}/env); {BUSYBOX} mount --bind {PROJECT}/hosts /etc/hosts"
    enter = f"nsenter -t {workspace.init_pid} -m -p {'' if direct else '-n'} unshare -m".split()
    enter += ["env", "-i", "PATH=/usr/bin", "HOME=/root", "sh", "-ec"]
    lab.run(shlex.join([*enter, f"rm -rf {PROJECT}/node_modules {PROJECT}/cache; sync -f {PROJECT}"]))
    taken = stopwatch(lab, [*enter, f"{way}; {INSTALL}"], expect=f"added {extras.PROJECT_SIZE} packages")
    with lab.plan.seen.open("rb") as seen:
        seen.seek(since)
        return taken / 1000, sum(json.loads(line).get("path", "").endswith(".tgz") for line in seen)


def _forget(workspace):
    """Its cache, what it knows of the registry, and its connections."""
    control = "appliance-daemons ctl daemons"
    workspace.lab.run(f"{control} stop packages; rm -rf /var/lib/appliance/packages/*; {control} start packages")
    workspace.lab.wait_until_healthy()


def compare(warm, lab):
    workspace, stock = _workspace(lab), Stock.of(lab)

    def timed(direct):
        if not (direct or warm):
            _forget(workspace)
        seconds, tarballs = _seconds(workspace, direct)
        assert tarballs == (0 if warm and not direct else extras.PROJECT_SIZE), f"{tarballs} tarballs were fetched"
        return seconds

    _seconds(workspace, direct=False)
    stock.arrange({"delay": DELAY_SECONDS})
    try:
        samples = alternate(partial(timed, False), partial(timed, True), rounds=ROUNDS, warm_up=0)
    finally:
        stock.arrange({"delay": 0})
    note = "no tarball was fetched upstream" if warm else ""
    return Result(*samples, "s", peer="direct to the registry", goal=1.1 if warm else 0.8, note=note)


BENCHMARKS = {"packages.warm": partial(compare, True), "packages.cold": partial(compare, False)}
