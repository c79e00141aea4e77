"""A real agent reporting to its organisation's appliance, through the front door."""

import json

from playwright.sync_api import expect

from tests.e2e.web_driving import CONSOLE, Person
from tests.lab import addresses

AUTHORITIES = "/usr/local/share/ca-certificates"
TRACES = (
    "grep -rcaF {} /var/log/appliance /var/lib/appliance/audit | grep -v ':0$' | sort; "
    "python3 -c \"import sqlite3; print(str(list(sqlite3.connect('file:/var/lib/appliance/control/state.db?mode=ro', "
    "uri=True).iterdump())).count('{}'))\""
)


def test_an_agent_reports_and_its_organisation_keeps_totals_and_no_address(org, lab, browser):
    home = lab.run("mktemp -d").stdout.strip()
    # As on a laptop, the system does not trust the appliance's own CA.
    variables = f"HOME={home} APPLIANCE_TELEMETRY=1 SSL_CERT_DIR={home} SSL_CERT_FILE={AUTHORITIES}/lab-ca.crt"
    agent = f"cd {home}; env -i {variables} $(command -v appliance) agent"
    lab.run(f"{agent} exec go", check=False)  # It has no key.
    batch = json.loads(lab.run(f"cat {home}/.appliance/telemetry/dryrun.jsonl").stdout)
    stranger, path = Person(lab), f"telemetry/{org.name}"
    assert stranger.call("POST", path, batch).status == 404

    org.cli("policy set telemetry.collect true")
    traces = TRACES.format(*[addresses.OUTSIDE] * 2)
    before = lab.run(traces).stdout
    assert [stranger.call("POST", path, batch | more).status for more in ({}, {"prompt": "x"})] == [204, 400]
    lab.run(f"{agent} config set telemetry_endpoint {CONSOLE}/v1/{path}")
    lab.run(f"{agent} exec go", check=False)
    assert org.json("telemetry")["runs"] == 1
    confirmed = {CONSOLE: {"ca": lab.run(f"cat {AUTHORITIES}/appliance.crt").stdout}}
    lab.put(f"{home}/.config/appliance/known-appliances.json", json.dumps(confirmed))
    lab.run(f"{agent} exec go; rm -r {home}")
    found = org.json("telemetry")
    assert (found["runs"], found["installs"], found["totals"]["errors"]) == (2, 1, {"auth_failed": 2})
    assert lab.run(traces).stdout == before
    assert "auth_failed" in org.cli("telemetry --days 1").stdout

    page = browser.window(Person.invited(org, f"admin@{org.name}.test", "admin"))
    page.goto(f"/orgs/{org.name}/usage")
    page.get_by_role("link", name="Agent telemetry").click()
    expect(page.get_by_text("2 runs from 1 install.")).to_be_visible()
