"""A member's own computer, played by an ordinary user of the lab host, with OpenSSH's clients."""

import functools
import shlex
from itertools import count

from tests.e2e.driving import Org, Workspace, eventually, fresh_name
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person

_ports = count(21000)


@functools.cache
def install(lab, *packages):
    lab.run(f"apt-get update -qq && apt-get install -qq --no-install-recommends {' '.join(packages)}", timeout=300)


class Laptop:
    """Its home folder's name has a space in it, as many do."""

    def __init__(self, org, email):
        self.lab, self.org, self.email, self.user = org.lab, org, email, fresh_name("laptop")
        self.home = f"/home/{self.user} of mine"
        self.lab.run(f"useradd --create-home --home-dir '{self.home}' --shell /bin/bash {self.user}")
        self.login()
        self.run("appliance ssh-config")

    def login(self):
        self.run(f"appliance login {CONSOLE} --email {self.email} --password-stdin", stdin=PASSWORD)

    def command(self, script):
        become = f"setpriv --reuid {self.user} --regid {self.user} --clear-groups"
        environment = f"env -i -C '{self.home}' HOME='{self.home}' PATH=/usr/local/bin:/usr/bin LANG=C.UTF-8"
        return f"exec {become} {environment} bash -o pipefail -c {shlex.quote(script)}"

    def run(self, script, **options):
        return self.lab.run(self.command(script), **options)

    def spawn(self, script):
        return self.lab.spawn(self.command(script))

    def ssh(self, workspace, remote, options="", **more):
        return self.run(f"ssh {options} {workspace.name}.appliance {shlex.quote(remote)}", **more)

    def hold(self, workspace, options=""):
        """An open connection, which echoes what it is sent."""
        held = self.spawn(f"exec ssh {options} {workspace.name}.appliance cat")
        assert echoes(held)
        return held

    def free_port(self):
        return next(_ports)

    def remove(self):
        eventually(lambda: not self.lab.run(f"userdel --remove {self.user}", check=False).returncode)


def echoes(held):
    held.stdin.write(b"there?\n")
    held.stdin.flush()
    return held.stdout.readline() == b"there?\n"


class Attached:
    """An organisation with attach on, a member, their workspace and their laptop."""

    def __init__(self, lab):
        self.lab, self.org = lab, Org(lab)
        self.email = f"owner@{self.org.name}.test"
        self.owner = Person.invited(self.org, self.email)
        self.switch_on()
        self.laptop = Laptop(self.org, self.email)
        self.workspace = Workspace(self.org, self.owner.api("POST", "orgs/-/workspaces", {"name": "demo"}))

    def switch_on(self):
        return self.org.cli("policy set attach.enabled true --accept-risk").stdout

    def remove(self):
        self.org.remove()
        self.laptop.remove()
