import pytest

from tests.agent.permissions.desk import ALWAYS, YES, bash, read, verdict, write

FROZEN = {"text": "The format is frozen.", "paths": ["spec/**"], "action": "block"}
CAREFUL = {"text": "Releases need care.", "paths": ["./CHANGELOG.md"]}


@pytest.mark.parametrize("posture", ["ask", "auto_review", "full_access"])
def test_law_holds_whatever_allowed_the_call(desk, posture):
    desk.law("Be brief.", FROZEN, CAREFUL)
    desk.rules({"tool": "write", "action": "allow"})
    blocked, asked, free = desk.turn([write("spec/a"), write("CHANGELOG.md"), write("a")], posture, answers=[YES])
    assert verdict(blocked) == ("refused", "law", "constitution.json invariant 2")
    assert "The format is frozen." in blocked.result.output and not (desk.root / "spec").exists()
    assert verdict(asked) == ("ran" if posture == "ask" else "refused", "law", "constitution.json invariant 3")
    assert free.decision == "ran" and desk.pipeline.advice[0] == "Be brief."


def test_neither_case_nor_a_link_nor_a_patch_gets_round_law(desk):
    desk.put("real/a", "old\n")
    (desk.root / "spec").symlink_to("real")
    (desk.root / "door").symlink_to("spec")
    desk.law(FROZEN)
    patch = "--- /dev/null\n+++ b/free\n@@ -0,0 +1 @@\n+x\n--- a/real/a\n+++ /dev/null\n@@ -1 +0,0 @@\n-old\n"
    calls = [write("SPEC/a"), write("real/a"), write("door/b"), ("patch", {"patch": patch}), bash("rm door/a")]
    assert {each.layer for each in desk.turn(calls, "full_access")} == {"law"}
    assert desk.call(read("spec/a")).decision == "ran" and not (desk.root / "free").exists()


def test_law_binds_a_real_command_and_elevation_does_not_lift_it(desk):
    desk.put("spec/a", "old\n")
    desk.law(FROZEN)
    command = bash('echo new > free; for name in spec/a; do echo new > "$name"; done')
    outcome = desk.call(command, "full_access", really=True, may_elevate=True)
    assert outcome.result.failed and outcome.elevated and "layer sandbox" in outcome.result.output
    assert ((desk.root / "spec/a").read_text(), (desk.root / "free").read_text()) == ("old\n", "new\n")


@pytest.mark.parametrize(
    "content",
    [
        "", "{", "[]", "[" * 100_000, '{"protected_invariant": []}',
        '{"schema_version": 2, "protected_invariants": []}', '{"protected_invariants": [{"text": "a", "path": ["a"]}]}',
        '{"protected_invariants": [{"text": "a", "paths": ["!a"]}]}',
        '{"protected_invariants": [{"text": "a", "paths": ["a"]}], "protected_invariants": []}', "{}".encode("utf-16"),
    ],
    ids=range(10),
)  # fmt: skip
def test_malformed_law_refuses_writes_and_makes_the_shell_read_only(desk, content):
    desk.configure('sandbox_mode = "danger-full-access"')
    desk.put(".appliance/constitution.json", content)
    written, ran = desk.turn([write("a"), bash("make")], "full_access")
    assert verdict(written) == ("refused", "law", "malformed") and "constitution.json" in desk.warnings[0]
    assert ran.decision == "ran" and desk.conditions[0].confinement.mode == "read-only"
    assert desk.call(bash("make"), answers=[YES], sandbox="none").rule == "malformed"


def test_law_saved_on_windows_is_law(desk):
    content = '\ufeff{"protected_invariants":\r\n[{"text": "a", "paths": [".\\\\spec\\\\*"], "action": "block"}]}\r\n'
    desk.put(".appliance/constitution.json", content)
    assert [each.decision for each in desk.turn([write("spec/a"), write("a")], "full_access")] == ["refused", "ran"]


def test_law_made_during_a_turn_binds_even_what_was_remembered(desk):
    first, _, second = desk.turn([write("spec/a"), lambda: desk.law(FROZEN), write("spec/a", "2")], answers=[ALWAYS])
    assert (first.decision, second.decision) == ("ran", "refused")


@pytest.mark.parametrize("action", ["ask", "block"])
def test_law_made_while_a_person_decides_binds(desk, action):
    outcome = desk.call(write("spec/a"), answers=[lambda: desk.law(FROZEN | {"action": action}) or YES])
    assert (outcome.decision, outcome.layer) == ("refused", "law") and not (desk.root / "spec").exists()


def test_an_unconfined_command_may_not_plainly_remove_the_law(desk):
    desk.configure('sandbox_mode = "danger-full-access"')
    assert desk.call(bash("rm .appliance/constitution.json"), "full_access").layer == "law"


def test_a_repository_binds_a_workspace_that_is_one_of_its_folders(desk):
    desk.law({"text": "Frozen.", "paths": ["src/gen/**", "/top", "*.lock", "**/keys/a", "s*/b"], "action": "block"})
    desk.put(".appliance/config.toml", "allow_shell = false")
    desk.put("src/file", "")
    top, desk.root = desk.root, desk.root / "src"
    assert desk.call(write("gen/a"), "full_access").decision == "ran"
    (top / ".git").mkdir()
    assert desk.call(write(".git/x"), "full_access").decision == "ran"
    expected = dict.fromkeys(["gen/a", "x/a.lock", "keys/a", "x/keys/a", "b"], "refused") | {"top": "ran", "x/b": "ran"}
    assert {path: desk.call(write(path), "full_access").decision for path in expected} == expected
    assert desk.call(bash("ls"), "full_access").rule == "allow_shell"
    desk.root = desk.root / "gen"
    assert desk.call(write("a"), "full_access").layer == "law"
    (top / ".appliance/constitution.json").write_text("{")
    assert desk.call(write("a"), "full_access").rule == "malformed"
