import pytest

from appliance.errors import Invalid
from tests.agent.permissions.desk import YES, Desk, bash, read, table, verdict, write


def test_a_project_tightens(desk):
    desk.configure('permission_posture = "full_access"', "sandbox_network = true")
    assert desk.call(write("a")).decision == "ran"
    desk.put(".appliance/config.toml", '\ufeffpermission_posture = "ask"\r\nsandbox_network = false\r\n')
    assert desk.call(write("b"), settings={"auto_approve": True}).decision == "unanswered"
    desk.call(bash("make"), answers=[YES])
    assert not desk.conditions[0].confinement.network
    desk.put(".appliance/config.toml", "allow_shell = false\n" + table("auto_review.block", id="no", tool="write_file"))
    assert [verdict(each) for each in desk.turn([bash("ls"), write("c")])] == [
        ("refused", "admission", "allow_shell"),
        ("refused", "auto_review", "no"),
    ]
    assert not desk.warnings


def test_what_a_project_would_loosen_is_warned_of_and_ignored(desk):
    desk.put(
        ".appliance/config.toml",
        'permission_posture = "full_access"\nsandbox_mode = "danger-full-access"\nsandbox_network = true\n'
        'telemetry = true\nsandbox_writable = ["/"]\n[providers.x]\nbase_url = "http://127.0.0.1:1"\n'
        + table("hooks.hooks", event="tool_call_before", command="touch hooked")
        + table("auto_review.allow", id="all", tool="*"),
    )
    assert desk.call(bash("make"), "auto_review").decision == "refused"
    assert len(desk.warnings) == 8
    assert desk.call(bash("make"), answers=[YES]).decision == "ran"
    confinement = desk.conditions[0].confinement
    assert (desk.pipeline.posture, confinement.mode, confinement.network) == ("ask", "workspace-write", False)
    assert not (desk.root / "hooked").exists()


@pytest.mark.parametrize(
    "content",
    ["= =", "alow_shell = false", 'sandbox_mode = "x"', "a = 1".encode("utf-16"), "#" * (1 << 21)],
    ids=range(5),
)
def test_a_malformed_project_leaves_only_reading(desk, content):
    desk.put("a", "text")
    desk.put(".appliance/config.toml", content)
    outcomes = desk.turn([read("a"), write("b"), bash("ls")], "full_access")
    assert [each.decision for each in outcomes] == ["ran", "refused", "refused"]
    assert ".appliance/config.toml" in outcomes[1].result.output and desk.warnings


def test_a_project_file_that_leads_outside_fails_closed(desk):
    (desk.root / ".appliance/config.toml").symlink_to(desk.root.parent / "elsewhere.toml")
    assert verdict(desk.call(write("a"), "full_access")) == ("refused", "configuration", "malformed")


def test_in_the_home_folder_the_users_files_are_not_a_projects(tmp_path):
    desk = Desk(tmp_path, tmp_path / ".appliance")
    desk.configure('model = "m"', 'permission_posture = "ask"')
    desk.law({"text": "No.", "paths": ["kept"], "action": "block"})
    outcomes = desk.turn([write("a"), write("kept"), write(".appliance/permissions.toml")], "full_access")
    assert [each.decision for each in outcomes] == ["ran", "refused", "refused"]
    assert not desk.warnings


def test_the_cap_is_read_at_each_call(desk):
    cap = ["full_access"]
    before, _, after = desk.turn(
        [write("a"), lambda: cap.append("ask"), write("b")], "full_access", loosest=lambda: cap[-1]
    )
    assert (before.decision, after.decision) == ("ran", "unanswered")


def test_settings_only_tighten_the_sandbox(desk):
    desk.turn([], settings={"sandbox_mode": "danger-full-access"})
    assert desk.pipeline.sandbox_mode == "workspace-write" and desk.warnings
    assert desk.call(write("a"), "full_access", settings={"sandbox_mode": "read-only"}).rule == "read-only"


@pytest.mark.parametrize(
    ("settings", "offered"),
    [
        ({}, "read write edit patch search bash"),
        ({"mode": "plan"}, "read search"),
        ({"sandbox_mode": "read-only"}, "read search bash"),
        ({"allow_shell": False}, "read write edit patch search"),
        ({"allowed_tools": ["READ", "Exec_Shell", "write"], "disallowed_tools": ["write_file"]}, "read bash"),
        ({"allowed_tools": []}, ""),
    ],
)
def test_what_is_not_offered_is_not_admitted(desk, settings, offered):
    outcomes = desk.turn([write("a"), bash("ls")], "full_access", settings=settings)
    assert [tool.spec.name for tool in desk.pipeline.offered] == offered.split()
    assert [each.layer != "admission" for each in outcomes] == ["write" in offered, "bash" in offered]
    assert (desk.root / "a").exists() == ("write" in offered)


def test_bad_calls_are_refused_at_admission(desk):
    calls = [("nothing", {}), ("write", {"path": 1}), ("read", {}, "cut short"), write("../out")]
    assert [each.rule for each in desk.turn(calls, "full_access")] == ["unknown_tool", "input", "input", "path"]
    assert [event.decision for event in desk.events] == ["refused"] * 4 and not desk.actions


@pytest.mark.parametrize(
    "rule",
    [
        {"tool": "bash", "action": "never"},
        {"tool": "bash", "comand": "rm"},
        {"tool": "bash", "command": "a && b"},
        {"tool": "bash", "command": "git *"},
        {"tool": "bash", "command": "echo 'a"},
        {"tool": "bash", "command_exact": True},
        {"tool": "read", "command": "cat"},
        {"tool": "read", "path": "../x"},
        {"tool": "read", "path": "*.{a,b}"},
        {"tool": "read", "workspace": "relative"},
    ],
)
def test_a_rule_that_would_not_do_what_it_says_is_an_error(desk, rule):
    desk.rules(rule)
    with pytest.raises(Invalid, match=r"permissions\.toml"):
        desk.turn([])
