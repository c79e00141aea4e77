import json
import shutil

import msgspec
import pytest
from click.testing import CliRunner

from appliance.agent.permissions.trust import ProjectHooks
from appliance.cli.agent_trust import trust
from appliance.errors import Forbidden, Invalid
from tests.agent.permissions.desk import KEY, YES, bash, read, table, verdict, write


def hook(command, event="tool_call_before", condition=None, **more):
    return table("hooks.hooks", event=event, command=command, **more) + (
        f"condition = {condition}\n" if condition else ""
    )


def saying(**reply):
    return hook(f"echo '{json.dumps(reply)}'")


@pytest.mark.parametrize(
    ("hooks", "decision"),
    [
        ([hook("true"), hook("echo checked")], "ran"),
        ([hook("exit 2")], "refused"),
        ([saying(decision="allow"), saying(decision="ask"), saying(decision="deny")], "refused"),
        ([saying(decision="ask"), saying(decision="allow")], "unanswered"),
        ([hook("echo '{\"decision\": deny'")], "refused"),
        ([hook("exit 1")], "ran"),
        ([hook("exit 1", continue_on_error=False)], "refused"),
        ([hook("sleep 60", timeout_secs=0.1, continue_on_error=False)], "refused"),
    ],
)
def test_deny_beats_ask_beats_allow(desk, hooks, decision):
    desk.configure(*hooks)
    desk.rules({"tool": "write", "action": "allow"})
    assert desk.call(write("a")).decision == decision
    assert (desk.root / "a").exists() == (decision == "ran")


def test_a_hooks_allowance_skips_no_layer(desk):
    desk.configure(saying(decision="allow"))
    assert verdict(desk.call(write("a"))) == ("unanswered", "baseline", "write")


def test_a_rewrite_is_admitted_judged_and_shown_anew(desk):
    desk.configure(saying(updatedInput={"path": "b", "content": "x"}, additionalContext="moved"))
    assert desk.call(write("a"), answers=[YES]).result.output.endswith("moved")
    assert [action.paths for action in desk.actions] == [("b",)] and desk.questions[0].input["path"] == "b"
    assert not (desk.root / "a").exists()
    desk.rules({"tool": "write", "path": "b", "action": "deny"})
    assert desk.call(write("a"), "full_access").layer == "rules"
    desk.configure(saying(updatedInput={"path": "../b", "content": "x"}))
    assert desk.call(write("a"), "full_access").layer == "admission"


def test_a_hook_is_told_of_the_call_and_given_no_key(desk, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", KEY)
    desk.configure(hook("env > env; cat > stdin", condition='{ type = "tool_name", name = "write_file" }'))
    desk.turn([write("a", "$(id)"), read("a")], "full_access")
    variables = (desk.root / "env").read_text()
    assert "APPLIANCE_TOOL_NAME=write\n" in variables and '"content": "$(id)"' in variables and KEY not in variables
    assert json.loads((desk.root / "stdin").read_text())["tool_args"] == {"path": "a", "content": "$(id)"}


def test_padding_does_not_get_a_call_past_a_hook(desk):
    desk.configure(hook('case "$APPLIANCE_TOOL_ARGS" in *marker*) exit 2;; esac'))
    calls = [write("a", "x" * 200_000 + "marker"), write("a", f"{KEY} marker"), write("a", "x" * 100_000)]
    assert [each.decision for each in desk.turn(calls, "full_access")] == ["refused", "refused", "ran"]


def test_a_message_is_replaced_or_stopped(desk):
    desk.configure(
        hook("grep -q secret && { echo 'has a secret' >&2; exit 2; }; echo '{\"text\": \"b\"}'", "message_submit")
    )
    assert desk.turn([lambda: desk.pipeline.submit("a")]) == ["b"]
    with pytest.raises(Forbidden, match="has a secret"):
        desk.turn([lambda: desk.pipeline.submit("a secret")])


def test_only_the_names_of_a_hooks_variables_are_recorded(desk):
    desk.configure(hook("echo 'export TOKEN=\"marker\"'; echo noise", "shell_env"))
    assert desk.call(bash("echo $TOKEN"), "full_access", really=True).result.output == "marker"
    assert desk.events[0].names == ["TOKEN"] and b"marker" not in msgspec.json.encode(desk.events)


def test_observers_see_what_their_condition_picks_and_change_nothing(desk):
    both = '{ type = "tool_category", category = "shell" }, { type = "exit_code", code = 3 }'
    failed = f'{{ type = "all", conditions = [{both}] }}'
    desk.configure(
        'sandbox_mode = "danger-full-access"',
        hook("echo $APPLIANCE_EXIT_CODE >> seen; exit 2", "tool_call_after", failed),
        hook("echo $APPLIANCE_STATUS >> seen", "turn_end"),
    )
    steps = [bash("true"), bash("exit 3"), lambda: desk.pipeline.observe("turn_end", status="completed")]
    assert desk.turn(steps, "full_access", really=True)[1].decision == "ran"
    assert (desk.root / "seen").read_text() == "3\ncompleted\n"


def test_a_hook_that_decides_cannot_run_in_the_background(desk):
    desk.configure(hook("exit 2", background=True))
    with pytest.raises(Invalid, match="background"):
        desk.turn([])


def trusting(desk, *words):
    return CliRunner().invoke(trust, [str(desk.root), *words], env={"APPLIANCE_HOME": str(desk.home)})


def awaits_trust(home, workspace):
    return not ProjectHooks.of(workspace).is_trusted(home)


def test_a_projects_hooks_run_only_while_that_file_is_trusted_in_that_folder(desk):
    desk.put(".appliance/hooks.toml", hook("exit 2 # \x1b[2K"))
    assert desk.call(write("a"), "full_access").decision == "ran" and "appliance agent trust" in desk.warnings[0]
    assert trusting(desk).exit_code and awaits_trust(desk.home, desk.root)
    assert "exit 2 # \\x1b[2K" in trusting(desk, "--yes").output and not awaits_trust(desk.home, desk.root)
    assert desk.call(write("b"), "full_access").layer == "hooks"
    assert awaits_trust(desk.home, shutil.copytree(desk.root, desk.root.with_name("copy")))
    assert desk.call(write("b"), "full_access", home=None).decision == "ran"
    desk.put(".appliance/hooks.toml", hook("exit  2"))
    assert desk.call(write("c"), "full_access").decision == "ran"
    trusting(desk, "--yes")
    trusting(desk, "--revoke")
    assert awaits_trust(desk.home, desk.root)


def test_a_projects_hook_is_no_way_out_of_the_sandbox(desk):
    desk.put(".appliance/hooks.toml", hook("sh check.sh", "tool_call_after"))
    trusting(desk, "--yes")
    desk.call(write("check.sh", f"touch inside {desk.home}/outside"), "full_access", really=True)
    assert (desk.root / "inside").exists() and not (desk.home / "outside").exists()


def test_a_hook_can_rewrite_a_long_input(desk):
    rewrite = """echo "{\\"updatedInput\\": ${APPLIANCE_TOOL_ARGS/first/second}}" """
    desk.configure(table("hooks.hooks", event="tool_call_before", command=rewrite))
    assert desk.call(write("first", "x" * 50_000), "full_access").decision == "ran"
    assert (desk.root / "second").read_text() == "x" * 50_000
