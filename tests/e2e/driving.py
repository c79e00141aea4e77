"""Using the appliance in a lab as its operator does."""

import json
import shlex
import time
from itertools import count

from appliance.paths import OPERATOR_SOCKET

_numbers = count(1)


def fresh_name(prefix):
    return f"{prefix}{next(_numbers)}"


def eventually(check, seconds=10):
    """The check's first true result."""
    deadline = time.monotonic() + seconds
    while not (result := check()):
        assert time.monotonic() < deadline, f"still false after {seconds} seconds"
        time.sleep(0.1)
    return result


def daemon_pid(lab, name):
    return lab.run(f"pgrep -f '^/opt/appliance/.* -m daemons.{name}$'", check=False).stdout.strip()


def supervise(lab, action, *names):
    for name in names:
        lab.run(f"appliance-daemons ctl {'hostd' if name == 'hostd' else 'daemons'} {action} {name}")


class Org:
    """An organisation of the test's own, which allows allowed.test."""

    def __init__(self, lab):
        self.lab, self.name = lab, fresh_name("org")
        lab.run(f"appliance org create {self.name} && appliance egress allow allowed.test --org {self.name}")
        self.id = next(
            org["id"] for org in json.loads(lab.run("appliance org list --json").stdout) if org["name"] == self.name
        )

    def cli(self, arguments, **options):
        return self.lab.run(f"appliance {arguments} --org {self.name}", **options)

    def json(self, arguments):
        return json.loads(self.cli(f"{arguments} --json").stdout)

    def workspace(self, name=None, owner=None):
        created = self.json(f"ws create {name or fresh_name('ws')}" + (f" --owner {owner}" if owner else ""))
        return Workspace(self, created)

    def events(self, kind="", /, **fields):
        lines = self.cli(f"audit tail -n 100000 --json --type '{kind}'").stdout.splitlines()
        return [event for event in map(json.loads, lines) if fields.items() <= event.items()]

    def event(self, kind, /, **fields):
        """The newest such event, once there is one."""
        return eventually(lambda: self.events(kind, **fields))[-1]

    def in_network(self, command):
        """As the host's root, inside the organisation's network namespace."""
        return self.lab.run(f"nsenter --net=/run/appliance/networks/{self.id} sh -ec {shlex.quote(command)}")

    def remove(self):
        api = f"curl -sS --fail-with-body --unix-socket {OPERATOR_SOCKET} -X DELETE http://api/v1/orgs/{self.name}"
        purges = [f"{api}/workspaces/{workspace['name']}?purge=true" for workspace in self.json("ws list")]
        self.lab.run(" && ".join([*purges, f"({api} || (appliance ws purge --yes --org {self.name} && {api}))"]))


class Workspace:
    def __init__(self, org, created):
        self.org, self.lab = org, org.lab
        self.name, self.id, self.address = created["name"], created["id"], created["address"]

    def command(self, script, root=False):
        return f"appliance ws exec {self.name} --org {self.org.name} -- {'sudo ' * root}bash -c {shlex.quote(script)}"

    def run(self, script, root=False, **options):
        return self.lab.run(self.command(script, root), **options)

    def spawn(self, script):
        return self.lab.spawn(f"exec {self.command(script)}")

    def python(self, program, root=False, **options):
        return self.run(f"python3 -c {shlex.quote(program)}", root, **options).stdout

    def fetch(self, url, proxy=True):
        """What curl prints, errors included."""
        options = "" if proxy else "--noproxy '*'"
        done = self.run(f"curl -sS -m 8 {options} {shlex.quote(url)}", check=False)
        return done.stdout + done.stderr

    def drip(self, host="allowed.test"):
        """A download that is under way, and lasts a minute unless it is cut."""
        download = self.spawn(f"curl -sSN https://{host}/drip")
        assert download.stdout.readline() == b"drip 000\n"
        return download

    @property
    def init_pid(self):
        return json.loads(self.lab.run(f"cat /run/appliance/workspaces/{self.id}/init.json").stdout)[0]
