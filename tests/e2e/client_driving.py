"""Using the command line as someone on a computer of their own does."""

import json
import shlex
from types import SimpleNamespace

from tests.e2e.driving import Org, Workspace, fresh_name
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person

NOBODY = 65534


def fingerprint(lab):
    shown = lab.run("openssl x509 -noout -fingerprint -sha256 -in /usr/local/share/ca-certificates/appliance.crt")
    return shown.stdout.strip().partition("=")[2]


class Laptop:
    """A user with no privileges and an empty home, who trusts the lab's other servers but not the appliance's CA."""

    def __init__(self, lab):
        self.lab, self.home = lab, f"/home/{fresh_name('laptop')}"
        self.env = {
            "HOME": self.home,
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            "SSL_CERT_FILE": "/usr/local/share/ca-certificates/lab-ca.crt",
            "SSL_CERT_DIR": "/nonexistent",
        }
        lab.run(f"rm -rf {self.home}; install -d -o {NOBODY} -g {NOBODY} {self.home}")

    def command(self, script, **env):
        variables = shlex.join(f"{name}={value}" for name, value in (self.env | env).items() if value is not None)
        user = f"setpriv --reuid {NOBODY} --regid {NOBODY} --clear-groups"
        return f"cd {self.home} && exec {user} env -i {variables} /bin/bash -eo pipefail -c {shlex.quote(script)}"

    def run(self, script, env=None, **options):
        done = self.lab.run(self.command(script, **env or {}), **options)
        assert "Traceback" not in done.stderr
        return done

    def refused(self, script, **options):
        done = self.run(script, check=False, **options)
        assert done.returncode == 1, done
        return done.stderr

    def spawn(self, script):
        return self.lab.spawn(self.command(script))

    def json(self, arguments, **options):
        return json.loads(self.run(f"appliance {arguments} --json", **options).stdout)

    def login(self, email):
        login = f"appliance login {CONSOLE} --email {email} --password-stdin --fingerprint {fingerprint(self.lab)}"
        self.run(login, stdin=f"{PASSWORD}\n".encode())
        return self


def make_crew(lab):
    """An organisation with an admin, and a member who is signed in on a laptop and owns the workspace `box`."""
    org = Org(lab)
    owner, admin = (f"{who}@{org.name}.test" for who in ("owner", "admin"))
    browser = Person.invited(org, owner)
    Person.invited(org, admin, "admin")
    laptop = Laptop(lab).login(owner)
    box = Workspace(org, laptop.json("ws create box"))
    return SimpleNamespace(org=org, owner=owner, admin=admin, browser=browser, laptop=laptop, box=box)
