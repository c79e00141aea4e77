"""schemathesis on the published description: no request makes the API fail or stray from what it describes."""

import subprocess
import sys
from pathlib import Path

import pytest

from tests.e2e.driving import Org
from tests.e2e.web_driving import PASSWORD, Person
from tests.lab import Lab, addresses

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance,ignored_auth"
# These would end the session that the rest need, or never end.
LEFT_OUT = "/sign-out$|/audit/tail$"


def fuzz(lab, folder, examples, operator):
    org, logged = Org(lab), len(lab.run("cat /var/log/appliance/control.log").stdout)
    person = Person.invited(org, "fuzz@api.test", "admin")
    org.cli("member add target@api.test")
    if operator:
        org.cli("member grant fuzz@api.test operator")
    person.api("POST", "orgs/-/workspaces", {"name": "fuzzed"})
    token = person.api("POST", "sign-in", {"email": "fuzz@api.test", "password": PASSWORD})["token"]
    (folder / "openapi.json").write_bytes(person.call("GET", "openapi.json").body)
    (folder / "schemathesis.toml").write_text(
        f'[parameters]\n"path.org" = "{org.name}"\n"path.name" = "fuzzed"\n"path.email" = "target@api.test"\n'
        '[[operations]]\ninclude-name = "DELETE /v1/orgs/{org}/workspaces/{name}"\n'
        'parameters = { "path.name" = "none" }\n'
        '[[operations]]\ninclude-name = "DELETE /v1/orgs/{org}"\nparameters = { "path.org" = "none" }\n'
    )
    words = [
        *(Path(sys.executable).with_name("schemathesis"), "run", "openapi.json", "--url", f"https://{addresses.HOST}"),
        *("-H", f"Host: {addresses.APPLIANCE_DOMAIN}", "-H", f"Authorization: Bearer {token}", "--tls-verify", "false"),
        *("--checks", CHECKS, "--exclude-path-regex", LEFT_OUT, "--max-examples", str(examples), "--seed", "1"),
        *("--phases", "examples,coverage,fuzzing" if operator else "fuzzing", "--generation-database", "none"),
        *("--suppress-health-check", "all", "--warnings", "off", "--request-timeout", "60", "--no-color"),
    ]
    ran = subprocess.run(
        lab.outside_command(*words), cwd=folder, env={"PATH": "/usr/bin:/bin"}, capture_output=True, text=True
    )
    assert ran.returncode == 0, ran.stdout[-20_000:] + ran.stderr
    assert person.api("GET", "me") and "Traceback" not in lab.run("cat /var/log/appliance/control.log").stdout[logged:]
    org.remove()


def test_an_admins_requests(lab, tmp_path):
    fuzz(lab, tmp_path, examples=4, operator=False)


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_many_more_from_an_operator(tmp_path):
    with Lab() as own:
        fuzz(own, tmp_path, examples=60, operator=True)
