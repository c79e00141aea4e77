"""The record on a running host."""

import json
from contextlib import contextmanager

import pytest

from tests.e2e.driving import Org, eventually, supervise


def segment(org):
    return f"/var/lib/appliance/audit/{org.id}/000000000000001.jsonl"


@contextmanager
def tampered(org, sed_script):
    org.lab.run(f"cp {segment(org)} /tmp/kept && sed -i '{sed_script}' {segment(org)}")
    try:
        yield
    finally:
        org.lab.run(f"cat /tmp/kept >{segment(org)}")


@pytest.mark.parametrize(
    ("sed_script", "finding"),
    [
        ("3s/allowed.test/another.test/", "line 3 was changed"),
        ("4s/b.test/c.test/", "line 4 was changed"),
        ("2d", "line 2 was removed"),
        ("4d", "line 4 was removed"),
        ("2{h;d};3G", "line 2 was moved"),
    ],
)
def test_changing_removing_or_reordering_a_signed_line_fails_verify(lab, org, sed_script, finding):
    org.cli("egress allow b.test")
    org.cli("audit checkpoint")
    assert "ok, 4 lines, 4 of them signed\n" in org.cli("audit verify").stdout
    with tampered(org, sed_script):
        failed = lab.run("appliance audit verify", check=False)
    assert failed.returncode == 1
    assert f"({org.id}): FAILED: {finding}" in failed.stdout
    assert "platform: ok" in failed.stdout
    # Restored, the chain goes on in the file that now has its name.
    eventually(lambda: org.cli("egress allow c.test", check=False).returncode == 0)
    assert "ok, 5 lines" in org.cli("audit verify").stdout


def test_an_unsigned_tail_is_reported_and_shutting_down_signs_it(lab, org):
    org.cli("audit checkpoint")
    org.cli("egress allow a.test b.test")
    (verdict,) = org.json("audit verify")
    # The minute may just have come round.
    if verdict["signed_lines"] == 3:
        assert "unsigned tail of 2 (from line 4)" in org.cli("audit verify").stdout
    supervise(lab, "stop", "audit")
    try:
        assert "ok, 5 lines, 5 of them signed\n" in org.cli("audit verify").stdout
    finally:
        supervise(lab, "start", "audit")


def test_a_damaged_chain_blocks_only_its_own_organisation_until_it_is_restored(lab, org, workspace):
    other = Org(lab)
    neighbour = other.workspace()
    org.cli("audit checkpoint")
    with tampered(org, "2d"):
        supervise(lab, "restart", "audit")
        assert "cannot be recorded" in workspace.run("true", check=False).stderr
        assert neighbour.fetch("https://allowed.test/hello") == "hello\n"
        assert org.id in lab.run("appliance status", check=False).stdout
    eventually(lambda: workspace.run("true", check=False).returncode == 0)
    org.cli("audit verify")
    other.remove()


def test_a_chain_that_is_moved_away_with_its_checkpoints_starts_again(lab, org):
    org.cli("audit checkpoint")
    lab.run(f"cd /var/lib/appliance && mv audit/{org.id} checkpoints/{org.id}.jsonl /tmp")
    org.cli("egress allow b.test")
    org.cli("audit checkpoint")
    assert "ok, 1 lines, 1 of them signed" in org.cli("audit verify").stdout


def test_a_chain_holds_only_its_own_organisation_and_every_event_says_who_and_where(lab, org):
    org.cli("member add ann@a.test")
    workspace = org.workspace(owner="ann@a.test")
    workspace.fetch("https://allowed.test/hello", proxy=False)
    closed = org.event("egress.close")
    who = {"v": 1, "chain": org.id, "org": org.name, "actor": "ann@a.test", "workspace": workspace.name}
    where = {"source": "egress", "host": "allowed.test", "port": 443, "address": lab.outside_address}
    assert (who | where).items() <= closed.items()
    assert closed["rule"] == "allow allowed.test (the organisation)"
    assert min(closed["bytes_in"], closed["bytes_out"]) > 100
    assert org.event("egress.open", tunnel=closed["tunnel"])["seq"] < closed["seq"]
    assert {event["org"] for event in org.events()} == {org.name}


def test_tail_follows_and_keeps_a_workspaces_text_inert(lab, org, workspace):
    following = lab.spawn(f"exec appliance audit tail -n 1 -f --type workspace --org {org.name}")
    assert b"workspace.create" in following.stdout.readline()
    lab.run(f"appliance ws exec {workspace.name} --org {org.name} -- $'x\\e[2J\\bforged'", check=False)
    assert following.stdout.readline().decode().split("program=")[1].startswith(r"x\x1b[2J\x08forged ")
    following.terminate()


def test_a_flood_of_like_refusals_becomes_one_event_with_a_count(org, workspace):
    workspace.run("curl -s 'http://unlisted.test/[1-300]' >/dev/null")
    eventually(lambda: sum(event["count"] for event in org.events("egress.refuse")) == 300)
    assert len(org.events("egress.refuse")) <= 4


def test_the_record_outlives_its_organisation(lab):
    gone = Org(lab)
    gone.cli("credential set key", stdin=b"value")
    gone.remove()
    assert gone.event("identity.org.remove")["org_id"] == gone.id
    assert json.loads(gone.cli("audit verify --json").stdout)[0]["ok"]
    assert lab.run(f"find /var/lib/appliance/credentials /run/appliance -path '*{gone.id}*' -type f").stdout == ""
