import asyncio

import msgspec
import pytest

from appliance.agent.records import Answer
from appliance.audit.events import AnyEvent, type_of
from appliance.errors import Unavailable
from tests.agent.permissions.desk import ALWAYS, NO, YES, bash, verdict, write


def recorded(desk):
    return [(type_of(type(event)), event.outcome) for event in desk.events]


def test_a_person_sees_the_change_and_the_rule_and_decides(desk):
    calls = [write("a", "marker\n"), write("b"), write("c")]
    outcomes = desk.turn(calls, answers=[YES, NO, Answer(False, timed_out=True)])
    assert [each.decision for each in outcomes] == ["ran", "declined", "unanswered"]
    assert [(desk.root / name).exists() for name in "abc"] == [True, False, False]
    assert "+marker" in desk.questions[0].diff and (desk.questions[0].layer, desk.questions[0].rule) == (
        "baseline",
        "write",
    )
    assert [event.answer for event in desk.events[::2]] == ["allowed", "declined", "expired"]
    assert (desk.events[0].actor, desk.events[1].paths, desk.events[1].turn) == ("ann", ["a"], "turn_1")


def test_the_record_holds_no_command_and_no_content(desk):
    desk.law({"text": "marker", "paths": ["a"]})
    desk.turn([write("a", "marker"), bash("curl marker"), bash("marker '"), ("marker", {})], answers=[YES, NO, NO])
    line = msgspec.json.encode(desk.events)
    assert len(msgspec.json.decode(line, type=list[AnyEvent])) == 7 and b"marker" not in line


def test_remember_grants_only_that_call_under_that_rule(desk):
    desk.turn([bash("make a"), bash("make a"), write("a"), write("a", "again")], answers=[ALWAYS, ALWAYS])
    assert len(desk.questions) == 2
    edit = ("edit", {"path": "a", "old_string": "again", "new_string": "b"})
    outcomes = desk.turn([bash("make a"), bash("make a b"), bash("make a; id"), write("b"), edit])
    assert [each.decision for each in outcomes] == ["ran", *["unanswered"] * 4]
    desk.rules({"tool": "bash", "command": "make"})
    assert verdict(desk.call(bash("make a"))) == ("unanswered", "rules", "permissions.toml rule 1")


def test_a_no_is_not_remembered_as_a_yes(desk):
    desk.call(bash("make"), answers=[Answer(False, remember=True)])
    assert not desk.grants


def test_nothing_runs_that_cannot_be_recorded(desk):
    async def record(event):
        raise Unavailable("the disk is full")

    outcome = desk.call(write("a"), "full_access", record=record)
    assert outcome.decision == "refused" and "the disk is full" in outcome.result.output
    assert not (desk.root / "a").exists()


def test_only_cancellation_escapes(desk):
    def fail(error):
        raise error

    assert desk.call(write("a"), answers=[lambda: fail(KeyError("x"))]).decision == "refused"
    with pytest.raises(asyncio.CancelledError):
        desk.call(write("a"), answers=[lambda: fail(asyncio.CancelledError())])
    assert not (desk.root / "a").exists()


def test_with_no_sandbox_a_command_needs_a_person_each_time(desk):
    desk.rules({"tool": "bash", "action": "allow"})
    for posture in ("ask", "auto_review", "full_access"):
        outcome = desk.call(bash("ls"), posture, sandbox="none", may_elevate=True)
        assert verdict(outcome) == ("refused" if posture == "full_access" else "unanswered", "sandbox", "unconfined")
        assert "danger-full-access" in outcome.result.output and "external-sandbox" in outcome.result.output
    outcomes = desk.turn([bash("ls"), bash("ls")], sandbox="none", answers=[ALWAYS, NO])
    assert [each.decision for each in outcomes] == ["ran", "declined"]
    assert "unconfined" in desk.questions[0].description and not desk.grants
    desk.configure('sandbox_mode = "external-sandbox"')
    assert desk.call(bash("ls"), sandbox="none").decision == "ran"


@pytest.mark.parametrize(
    ("posture", "options", "elevated"),
    [
        ("ask", {"answers": [YES, NO]}, False),
        ("ask", {"answers": [YES, ALWAYS]}, True),
        ("full_access", {"answers": []}, False),
        ("full_access", {"may_elevate": True}, True),
    ],
)
def test_an_approval_is_no_sandbox_grant(desk, posture, options, elevated):
    desk.configure('sandbox_mode = "read-only"')
    outcome = desk.call(bash("touch made"), posture, really=True, **options)
    assert (outcome.elevated, (desk.root / "made").exists(), outcome.result.failed) == (
        elevated,
        elevated,
        not elevated,
    )
    assert recorded(desk)[-1] == ("agent.elevation", "allow" if elevated else "deny") and not desk.grants
    assert [question.kind for question in desk.questions] == (["call", "elevation"] if posture == "ask" else [])
