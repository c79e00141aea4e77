"""A member's own computer: a user with no privileges, in the outside world's network."""

import json
import shlex
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from tests.e2e.client_driving import Laptop
from tests.e2e.driving import eventually
from tests.e2e.web_driving import CONSOLE
from tests.lab import clients

OUTSIDE = "/run/outside-network"
_uids = count(4200)


def switch_on(org):
    org.cli("policy set computers.granted true")
    org.cli("policy set computers.enabled true --accept-risk")


def _prepare(lab):
    """The lab host lends its programs, and has gh and git-lfs added."""
    if lab.run(f"mountpoint -q {OUTSIDE}", check=False).returncode:
        with Path(f"/proc/{lab.plan.pid('keeper')}/ns/net").open() as network:
            mounting = lab.spawn(f"touch {OUTSIDE}; mount -c --bind /proc/self/fd/0 {OUTSIDE}", stdin=network)
            assert mounting.communicate() == (b"", b"")
        for name in ("gh", "git-lfs"):
            lab.put(f"/opt/computers/{name}", (clients.prefix() / "bin" / name).read_bytes(), 0o755)


class Computer(Laptop):
    def __init__(self, lab, outside=True):
        _prepare(lab)
        self.lab, self.uid, self._network = lab, next(_uids), f"nsenter --net={OUTSIDE}" * outside
        self.home = f"/home/Zoë O'Dev 100% {self.uid}"
        self.folder = f"{self.home}/.config/appliance/computer"
        self.env = {
            "HOME": self.home,
            "PATH": "/usr/local/bin:/usr/bin:/bin:/opt/computers",
            "LANG": "C.UTF-8",
            "GIT_TERMINAL_PROMPT": "0",
            "SSL_CERT_FILE": "/usr/local/share/ca-certificates/lab-ca.crt",
            "SSL_CERT_DIR": "/nonexistent",
        }
        home = shlex.quote(self.home)
        lab.run(f"rm -rf {home}; install -d -m 755 -o {self.uid} -g {self.uid} {home}")

    def command(self, script, **env):
        variables = shlex.join(f"{name}={value}" for name, value in (self.env | env).items() if value is not None)
        user = f"{self._network} setpriv --reuid {self.uid} --regid {self.uid} --clear-groups"
        shell = f"/bin/bash -eo pipefail -c {shlex.quote(script)}"
        return f"cd {shlex.quote(self.home)} && exec {user} env -i {variables} {shell}"

    def enrol(self, org, member, name="laptop"):
        code = org.json(f"computer code --member {member}")["code"]
        self.said = self.run(f"appliance enrol {CONSOLE} --name {name} --yes", stdin=code).stdout
        enrolment = self.read("enrolment.json")
        self.id, self.name = enrolment["id"], f"computer:{enrolment['name']}"
        return self

    def read(self, name):
        return json.loads(self.lab.run(f"cat {shlex.quote(f'{self.folder}/{name}')}").stdout)

    @staticmethod
    def governed(script):
        return f"exec appliance run -- bash -eo pipefail -c {shlex.quote(script)}"

    def work(self, script, **options):
        """What it prints under `appliance run`."""
        return self.run("exec 2>&1; " + self.governed(script), **options).stdout

    def processes(self):
        return self.lab.run(f"ps -U {self.uid} -ww -o stat=,args= | grep -v ^Z", check=False).stdout

    def stop_agent(self):
        self.lab.run(f"kill {self.read('running.json')['pid']}")
        eventually(lambda: not self.processes())

    @contextmanager
    def offline(self):
        """Its packets to the appliance are refused, and those of the connection that it has are lost."""
        rule = f"uidrange {self.uid}-{self.uid} to {self.lab.host_address} unreachable"
        self.lab.run(f"nsenter --net={OUTSIDE} ip rule add {rule}")
        try:
            yield
        finally:
            self.lab.run(f"nsenter --net={OUTSIDE} ip rule del {rule}")

    def remove(self):
        self.run("appliance unenrol")
        self.lab.run(f"rm -rf {shlex.quote(self.home)}")
