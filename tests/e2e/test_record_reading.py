"""Reading the record from another computer, as each role may."""

import http.client
import io
import json
import time
import zipfile
from types import SimpleNamespace

import pytest

from tests.e2e.client_driving import Laptop
from tests.e2e.driving import Org, eventually, supervise
from tests.e2e.web_driving import CONSOLE, Person, operator_call


@pytest.fixture(scope="module")
def firm(lab):
    """An organisation with some traffic, a member, and an auditor who is signed in on a laptop and in a browser."""
    org = Org(lab)
    email = f"auditor@{org.name}.test"
    member, auditor = Person.invited(org, f"dev@{org.name}.test"), Person.invited(org, email, "auditor")
    workspace = org.workspace(owner=f"dev@{org.name}.test")
    workspace.run("curl -s https://allowed.test/bytes/50000 http://unlisted.test/ >/dev/null")
    org.event("egress.close")
    yield SimpleNamespace(
        org=org, email=email, member=member, auditor=auditor, workspace=workspace, laptop=Laptop(lab).login(email)
    )
    org.remove()


def test_an_auditor_reads_only_their_organisation_an_operator_all_and_a_member_only_the_key(lab, firm):
    def chains(page):
        return {event["chain"] for event in page["events"]}

    assert chains(firm.auditor.api("GET", "orgs/-/audit/events")) == {firm.org.id}
    assert chains(operator_call(lab, "GET", "orgs/-/audit/events?type=identity&limit=1000")) > {firm.org.id, "platform"}
    for route in ("events", "egress", "export", "tail", "verify", "usage", "attempts"):
        assert firm.auditor.call("GET", f"orgs/-/audit/{route}").status == 200
        assert firm.auditor.call("GET", f"orgs/acme/audit/{route}").status == 404
        assert firm.member.call("GET", f"orgs/-/audit/{route}").status == 403
    assert firm.auditor.call("GET", "orgs/-/audit/export?chain=platform").status == 403
    assert firm.member.api("GET", "audit/keys") == lab.run("appliance audit key").stdout.split()


def test_search_pages_and_the_charts_add_up_and_a_refreshing_page_is_recorded_once(firm):
    query = f"orgs/-/audit/events?type=egress&workspace={firm.workspace.name}&limit=2"
    first = [firm.auditor.api("GET", query) for _ in range(5)][-1]
    second = firm.auditor.api("GET", f"{query}&cursor={first['next']}")
    assert second["next"] is None
    assert sorted(first["events"] + second["events"], key=lambda event: event["seq"]) == firm.org.events("egress")
    asked = f"type=egress workspace={firm.workspace.name}"
    assert len(firm.org.events("identity.audit.read", actor=firm.email, what="search", filter=asked)) == 1
    assert "is not a time" in firm.auditor.call("GET", "orgs/-/audit/events?since=soon").json["error"]

    eventually(lambda: firm.auditor.api("GET", "orgs/-/audit/egress")["refused_hosts"])
    totals, closed = firm.auditor.api("GET", "orgs/-/audit/egress?days=2"), firm.org.event("egress.close")
    sums = {name: sum(day[name] for day in totals["days"]) for name in ("bytes_in", "connections", "refusals")}
    assert sums == {"bytes_in": closed["bytes_in"], "connections": 1, "refusals": 1}
    assert [each["host"] for each in totals["hosts"] + totals["refused_hosts"]] == ["allowed.test", "unlisted.test"]


def test_an_export_verifies_offline_across_a_rotation_and_shows_a_change(lab, firm):
    firm.laptop.run("appliance audit checkpoint >kept; appliance audit key >old.key")
    lab.run("appliance audit rotate-key --yes")
    firm.laptop.run(
        "appliance audit key >key; appliance audit export -o all; appliance audit export -o some --type egress"
    )
    bundle = firm.auditor.call("GET", "orgs/-/audit/export?bundle=true")
    assert zipfile.ZipFile(io.BytesIO(bundle.body)).namelist() == ["record.jsonl", "record.jsonl.checkpoint"]
    firm.laptop.run("cat >download.zip", stdin=bundle.body)

    # Signed out, with no network, no appliance's files, and none of the packages that only a host has.
    def offline(arguments):
        program = "import sys; sys.modules.update(dict.fromkeys(['zstandard', 'twisted', 'fastapi', 'fcntl', 'pwd']))"
        program += "; from appliance.cli.main import main; main()"
        command = f'HOME=/nonexistent /opt/appliance/current/bin/python -c "{program}" audit verify {arguments}'
        return lab.run("unshare --net bash -s", stdin=firm.laptop.command(command).encode(), check=False)

    assert "it extends the kept checkpoint" in offline("all --key key --checkpoint kept").stdout
    assert "ok, 3 lines, 3 of them signed; partial" in offline("some --key key").stdout
    assert offline("download.zip --key key").returncode == 0
    assert "If the key was rotated" in offline("all --key old.key").stdout
    exported = json.loads(firm.laptop.run("tail -n 1 all").stdout)
    assert (exported["type"], exported["actor"]) == ("identity.audit.export", firm.email)
    firm.laptop.run("sed -i 2s/outcome/Outcome/ all")
    changed = offline("all --key key")
    assert changed.returncode == 1
    assert "line 2 was changed (all:2)" in changed.stdout
    assert "it extends the kept" in firm.laptop.run("appliance audit verify --checkpoint kept").stdout


def test_commands_that_read_the_record_work_for_an_auditor_and_root_needs_no_daemon(lab, firm):
    assert "unlisted.test" in firm.laptop.run("appliance audit tail --outcome deny").stdout
    assert "unlisted.test" in firm.laptop.run("echo allowed.test | appliance policy rehearse -").stdout
    assert "No model calls" in firm.laptop.run("appliance usage --from-record").stdout
    assert "only root" in firm.laptop.refused("appliance audit rotate-key --yes")
    supervise(lab, "stop", "archive audit")
    try:
        assert "unlisted.test" in firm.org.cli("audit tail --outcome deny --since 1d").stdout
    finally:
        supervise(lab, "start", "audit archive")
    readings = "appliance audit tail --chain platform --type identity.audit.read"
    eventually(
        lambda: any(firm.org.name in line and "since=1d" in line for line in lab.run(readings).stdout.split("\n"))
    )
    lab.wait_until_healthy()


def test_a_follower_gets_new_events_and_is_cut_off_when_it_is_suspended(firm):
    email = f"leaver@{firm.org.name}.test"
    leaver = Person.invited(firm.org, email, "auditor")
    with leaver.begin("GET", f"{CONSOLE}/v1/orgs/-/audit/tail?follow=true&lines=0&type=policy") as reply:
        firm.org.cli("egress allow new.test")
        assert json.loads(reply.readline())["pattern"] == "new.test"
        firm.org.cli(f"member suspend {email}")
        began = time.monotonic()
        with pytest.raises((http.client.IncompleteRead, OSError)):
            reply.read()
        assert time.monotonic() - began < 2
