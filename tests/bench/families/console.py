"""Every page of the console through the front door, with 1,000 workspaces, 200 members and a million events."""

import http.client
import shlex
import time
from statistics import median

from tests.bench.families.audit import MILLION, filled
from tests.bench.measuring import Result, alternate
from tests.e2e.web_driving import CONSOLE, Person, operator_call, secured

BUDGET_MILLISECONDS = 100
WORKSPACES, RUNNING, MEMBERS = 1000, 50, 200
"""A whole page of them is running, so that each row is gauged."""
ADMIN = "admin@pages.test"
# Stopped workspaces are rows and nothing else. Each has a request waiting.
SEED = """
import sqlite3, sys, time
from appliance import paths
from appliance.names import new_id
org, members, workspaces = sys.argv[1], [new_id("mem") for _ in range(int(sys.argv[2]))], int(sys.argv[3])
with sqlite3.connect(paths.DATABASE) as state:
    for n, member in enumerate(members):
        state.execute("INSERT INTO members VALUES (?, ?, ?, 'member', 0, 0, '')", (member, org, f"m{n}@bench.test"))
    for n in range(workspaces):
        made, owner, now = new_id("ws"), members[n % len(members)], time.time()
        row = made, org, f"w{n}", owner, 999 - n, 1000 + n, now
        state.execute("INSERT INTO workspaces VALUES (?, ?, ?, ?, '', ?, ?, 'stopped', ?)", row)
        row = new_id("req"), org, made, owner, f"h{n}.test", f"workspace w{n} asks to reach h{n}.test", now
        state.execute("INSERT INTO requests VALUES (?, ?, 'egress', ?, ?, ?, ?, 'pending', ?, NULL, NULL, 1)", row)
"""
# Each with something that it must show.
OF_THE_ORGANISATION = {
    "workspaces": "of 1,000",
    "workspaces?q=w94": "w949",
    "workspaces/running0": "Recent refusals",
    "workspaces/running0/terminal": "xterm.js",
    "workspaces/running0/chat": "chat.js",
    "chats": "Chats",
    "approvals": "of 950",
    "boundary": "50 of 1,000 running",
    "usage": "h0.allowed.test",
    "usage?days=90": "h0.allowed.test",
    "audit": "Older",
    "audit?type=egress.refuse&until=100d": "Older",
    "audit?member=m7@bench.test&outcome=deny": "Older",
    "policy": "m199@bench.test",
    "policy/egress": "allowed.test",
    "policy/gate": "gate.secrets",
    "policy/models": "anthropic",
    "members": "of 201",
    "members/m7@bench.test": "Sessions",
    "repositories": "Repositories",
    "credentials": "Credentials",
    "start": "1,000 workspaces",
}
OTHERS = {"host": "Daemons", "organisations": "Operators", "account": "Sessions", "client": "install.sh"}


def pages(lab):
    org = filled(lab, MILLION)
    admin = Person.invited(org, ADMIN, "admin")
    operator_call(lab, "PUT", f"orgs/{org.name}/members/{ADMIN}/rights/operator", {"held": True})
    for number in range(RUNNING):
        org.workspace(f"running{number}", ADMIN)
    python = "runuser -u $(stat -c %U /var/lib/appliance/control) -- /opt/appliance/current/bin/python"
    lab.run(f"cd /; {python} -c {shlex.quote(SEED)} {org.id} {MEMBERS} {WORKSPACES - RUNNING}")
    client = http.client.HTTPConnection(CONSOLE.removeprefix("https://"))
    client.sock = secured(lab)

    def timed(path, expected):
        began = time.perf_counter()
        client.request("GET", f"/{path}", headers=admin.headers_for(CONSOLE))
        reply = client.getresponse()
        body, took = reply.read().decode(), time.perf_counter() - began
        assert reply.status == 200 and expected in body, (path, reply.status)
        return took * 1000

    wanted = {f"orgs/{org.name}/{path}": text for path, text in OF_THE_ORGANISATION.items()} | OTHERS
    samples = alternate(*(lambda page=page: timed(*page) for page in wanted.items()))
    client.close()
    # Other families share this host, and must not carry these.
    forget = f"""DELETE FROM requests WHERE org_id = '{org.id}'; DELETE FROM workspaces WHERE image = ''"""
    statement = "import sqlite3, sys; sqlite3.connect('/var/lib/appliance/control/state.db').executescript(sys.argv[1])"
    lab.run(f"cd /; {python} -c {shlex.quote(statement)} {shlex.quote(forget)}")
    for number in range(RUNNING):
        org.cli(f"ws rm running{number} --purge --yes")
    ranked = sorted(zip(wanted, samples, strict=True), key=lambda pair: -median(pair[1]))
    note = ", ".join(f"{path.removeprefix(f'orgs/{org.name}/')} {median(taken):.0f}" for path, taken in ranked[:6])
    peer = f"a budget of {BUDGET_MILLISECONDS} ms"
    return Result(ranked[0][1], [BUDGET_MILLISECONDS], "ms", peer, 1.0, note=f"the slowest, in ms: {note}")


BENCHMARKS = {"console.pages": pages}
