"""The lines that install the client that the appliance serves."""

import re

import pytest

from tests.e2e.client_driving import Laptop, fingerprint
from tests.e2e.web_driving import CONSOLE, PASSWORD, Person

TOOLS = "sh cat chmod curl env getconf mkdir mktemp mv rm sed sha256sum tar uname"


def test_the_shell_line_needs_no_privileges_no_python_and_no_trust_in_the_ca(lab):
    laptop, line = Laptop(lab), Person(lab).get(f"{CONSOLE}/install/lines").json["shell"]
    laptop.run(f"mkdir tools 'my home'; for tool in {TOOLS}; do ln -s $(command -v $tool) tools; done")
    laptop.env |= {"PATH": f"{laptop.home}/tools", "HOME": f"{laptop.home}/my home"}
    assert "not the one that the console named" in laptop.refused(re.sub("[0-9a-f]{64}", "0" * 64, line))
    assert 'export PATH="$HOME/.local/bin:$PATH"' in laptop.run(line, timeout=300).stdout

    laptop.env["PATH"] += f":{laptop.home}/my home/.local/bin"
    login = f"appliance login {CONSOLE} --email dev@acme.test --password-stdin --fingerprint {fingerprint(lab)}"
    laptop.run(login, stdin=PASSWORD.encode())
    assert laptop.json("whoami")["email"] == "dev@acme.test"
    assert "Downloading" not in laptop.run(line).stdout

    # An upgrade that meets a file with another hash leaves the client that was there.
    older = 'echo older >"$HOME/.local/share/appliance-client/installed"'
    swapped = {"APPLIANCE_CONDA_CHANNEL": "https://allowed.test/hello?"}
    assert "not the pinned file" in laptop.refused(f"{older}; {line}", env=swapped)
    assert laptop.run("appliance logout; echo ~/.local/share/*").stdout.endswith("/appliance-client\n")
    lab.run(f"rm -r {laptop.home}")


@pytest.mark.long
def test_the_line_replaces_an_older_client(lab):
    laptop, line = Laptop(lab), Person(lab).get(f"{CONSOLE}/install/lines").json["shell"]
    installed = "~/.local/share/appliance-client"
    laptop.run(f"{line}; echo older | tee {installed}/installed {installed}/stale; {line}", timeout=300)
    assert "version" in laptop.run(f"test ! -e {installed}/stale; ~/.local/bin/appliance --version").stdout
    lab.run(f"rm -r {laptop.home}")
