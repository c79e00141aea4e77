from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import pytest

from appliance.audit.events import EgressOpened, EgressRefused, Lookup
from appliance.errors import Forbidden, Invalid
from appliance.policy import rehearsal
from appliance.policy.draft import Draft, parse_draft
from appliance.policy.egress import Rule
from appliance.policy.hosts import Pattern

NOW = datetime.now(UTC)
WEEK_AGO = NOW - timedelta(days=7)


def opened(host, outcome, port=443, who="dev@a.test", workspace="one", time=NOW):
    return EgressOpened(
        chain="org_1",
        time=time,
        actor=who,
        workspace=workspace,
        workspace_id=f"ws_{workspace}",
        outcome=outcome,
        tunnel="t",
        host=host,
        port=port,
        via="tls",
        rule="",
    )


EVENTS = [
    opened("listed.test", "allow"),
    opened("seen.test", "observe"),
    opened("seen.test", "observe", 80, "ann@a.test", "two"),
    opened("db.test", "observe", 5432),
    opened("old.test", "observe", time=NOW - timedelta(days=8)),
    EgressRefused(
        chain="org_1", actor="dev@a.test", workspace="one", outcome="deny", host="no.test", port=443, rule="", count=4
    ),
    Lookup(chain="org_1", outcome="observe", reason='"egress.open"', host="lookup.test", query_type="A", rule=""),
]


def recorded():
    return rehearsal.attempts(map(msgspec.json.encode, EVENTS), WEEK_AGO)


def stated(*rules, pinned=None):
    listed = Rule("listed.test", None, "allow", "the organisation")
    return rehearsal.Stated(
        "org_1", pinned or {}, {"": {"egress.mode": "observe"}}, {"ann@a.test": "mem_ann"}, [listed, *rules]
    )


def refused(text, today=None):
    findings = rehearsal.rehearse(today or stated(), parse_draft(text, Path("draft")), recorded())
    return [(found.who, found.host, found.connections, found.was) for found in findings]


def test_suggestions_are_the_observed_hosts_that_no_rule_allows_yet():
    assert rehearsal.suggest(stated(), recorded()) == [("seen.test", 2, ["one", "two"]), ("db.test:5432", 1, ["one"])]
    granted = stated(Rule("seen.test", None, "allow", "the organisation"))
    assert [found.pattern for found in rehearsal.suggest(granted, recorded())] == ["db.test:5432"]


def test_a_rehearsal_lists_who_would_have_been_refused_what():
    assert refused("db.test:5432  # 1 connections from one\n") == [
        ("ann@a.test", "seen.test:80", 1, "observe"),
        ("dev@a.test", "seen.test:443", 1, "observe"),
        ("dev@a.test", "no.test:443", 4, "deny"),
    ]


def test_a_draft_can_revoke_block_and_stay_in_observe():
    assert refused("egress.mode: observe\ndeny: [db.test]") == [("dev@a.test", "db.test:5432", 1, "observe")]
    assert ("dev@a.test", "listed.test:443", 1, "allow") in refused("revoke: listed.test")


def test_a_members_own_grant_counts():
    today = stated(Rule("seen.test", None, "allow", "her policy", "mem_ann"))
    assert [who for who, host, *_ in refused("", today) if host.startswith("seen")] == ["dev@a.test"]


def test_a_draft_that_could_not_be_applied_says_why():
    with pytest.raises(Forbidden, match="inventory"):
        refused("egress.mode: observe", stated(pinned={"egress.mode": "deny"}))
    with pytest.raises(Invalid, match=r"revokes typo\.test"):
        refused("revoke: [typo.test]")


@pytest.mark.parametrize(
    "text",
    [
        "egress.mode: deny\nallow: [a.test, 'b.test:22']",
        "Egress:\r\n  Mode: DENY\r\n  allow:\r\n    - https://a.test/x\r\n    - b.test:22\r\n",
        "policy:\n  egress.mode: deny\nallow: a.test b.test:22",
        '{"egress": {"mode": "deny", "allow": ["a.test", "b.test:22"]}}',
    ],
)
def test_a_draft_reads_the_same_however_it_is_laid_out(text):
    assert parse_draft(text, Path("d")) == Draft({"egress.mode": "deny"}, [Pattern("a.test"), Pattern("b.test", 22)])


def test_a_mistyped_key_gets_its_line_and_the_nearest_name():
    with pytest.raises(Invalid, match=r"d:2: .*did you mean allow"):
        parse_draft("profile: strict\nalow: [a.test]", Path("d"))
