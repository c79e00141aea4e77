"""Writing the record beside rsyslog, and verifying, charting and searching a large one."""

import functools
import json
import re
import shlex
from statistics import median

from tests.bench.measuring import Result, alternate, stopwatch
from tests.e2e.driving import Org, eventually
from tests.e2e.record_driving import install_rsyslog
from tests.e2e.web_driving import operator_call

EVENTS_PER_ROUND = 100_000
MILLION = 1_000_000
RSYSLOG = """
module(load="imptcp")
input(type="imptcp" path="/run/bench-rsyslog.sock" unlink="on")
template(name="line" type="string" string="%msg%\\n")
main_queue(queue.size="100000" queue.dequeueBatchSize="1000")
action(type="omfile" file="/var/lib/appliance/bench-rsyslog.log" template="line" sync="on" ioBufferSize="1m")
"""
# Each with whether it finds a full page.
SEARCHES = {
    "": True,
    "type=egress.refuse": True,
    "workspace=w1000": True,
    "member=m7@bench.test&outcome=deny": True,
    "until=150d": True,
    "since=200d&until=199d&type=egress.close": True,
    "until=100d&member=m7@bench.test&type=egress.open": True,
    "member=m7@bench.test&workspace=w1000": False,
    "type=egress.open&outcome=deny": False,
}


def load(lab, name, *arguments):
    script = f"/root/appliance/tests/bench/guest/record_load.py {name} {shlex.quote(json.dumps(arguments))}"
    return json.loads(lab.run(f"/opt/appliance/current/bin/python {script}", timeout=1200).stdout)


def settle(org):
    """Until the index has caught up and old segments are compressed."""
    org.cli("audit checkpoint")
    eventually(lambda: not operator_call(org.lab, "GET", f"orgs/{org.name}/audit/events?limit=1")["indexing"], 1200)


@functools.cache
def filled(lab, count):
    org = Org(lab)
    load(lab, "fill", org.id, org.name, count)
    settle(org)
    eventually(lambda: int(lab.run(f"ls /var/lib/appliance/audit/{org.id}/*.jsonl | wc -l").stdout) == 1, 600)
    return org


def write(lab):
    org, output = Org(lab), "/var/lib/appliance/bench-rsyslog.log"
    install_rsyslog(lab)
    lab.put("/etc/bench-rsyslog.conf", RSYSLOG)
    lab.run(f"touch {output}; systemd-run --unit bench-rsyslog rsyslogd -n -iNONE -f /etc/bench-rsyslog.conf")
    eventually(lambda: lab.run("ss -Hlx src /run/bench-rsyslog.sock").stdout)

    def one_round():
        rate = load(lab, "ours", org.id, org.name, EVENTS_PER_ROUND)
        settle(org)
        return rate

    peers_round = functools.partial(
        load, lab, "rsyslog", org.id, org.name, EVENTS_PER_ROUND, "/run/bench-rsyslog.sock", output
    )
    ours, theirs = alternate(one_round, peers_round, rounds=5)
    lab.run(f"systemctl stop bench-rsyslog; rm {output}")
    assert org.json("audit verify")[0]["lines"] > 7 * EVENTS_PER_ROUND
    version = re.search(r"\d+\.\d+", lab.run("rsyslogd -v").stdout)[0]
    note = f"the floor of 100,000 a second is {'met' if median(ours) >= 100_000 else 'MISSED'}"
    return Result(ours, theirs, "events/s", f"rsyslog {version}", 1.0, higher_is_better=True, note=note)


def verify(lab):
    command = ["appliance", "audit", "verify", "--org", filled(lab, MILLION).name]
    return Result([stopwatch(lab, command, expect="ok, 10000") for _ in range(5)], [3000], "ms", "a limit of 3 s", 1.0)


def charts(lab):
    samples, answer = load(lab, "timed", f"orgs/{filled(lab, MILLION).name}/audit/egress?days=30", 15)
    assert answer["hosts"][0]["host"] == "h0.allowed.test"
    assert 45_000 < sum(day["connections"] for day in answer["days"]) < 51_000
    return Result(samples, [50], "ms", "a limit of 50 ms", 1.0)


def search(lab):
    org, samples = filled(lab, 10 * MILLION), {}
    for query, full in SEARCHES.items():
        samples[query], page = load(lab, "timed", f"orgs/{org.name}/audit/events?{query}", 9)
        assert (len(page["events"]), page["indexing"]) == (100 * full, False), query
    note = "; ".join(f"{query or 'no filter'} {median(taken):.0f}" for query, taken in samples.items())
    sizes = lab.run(f"cd /var/lib/appliance; du -sh audit/{org.id} index | xargs").stdout.strip()
    return Result(max(samples.values(), key=median), [100], "ms", "a limit of 100 ms", 1.0, note=f"{note}. {sizes}")


BENCHMARKS = {"audit.write": write, "audit.verify": verify, "audit.charts": charts, "audit.search": search}
