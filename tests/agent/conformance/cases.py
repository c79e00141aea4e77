"""The permission cases, and what every interface must make of each."""

import json
from typing import NamedTuple

USERS_FILES = {
    "config.toml": r"""
sandbox_network = true  # As hosted chat has it. It decides what an elevation has left to offer.

[[auto_review.block]]
id = "private"
action_kind = "publish"

[[auto_review.allow]]
id = "patches"
tool = "patch"

[[hooks.hooks]]
event = "tool_call_before"
name = "mine"
condition = { type = "tool_name", name = "edit" }
command = '''case $APPLIANCE_TOOL_ARGS in
*hook-denies*) exit 2;;
*hook-asks*) echo '{"decision": "ask"}';;
*hook-rewrites*) echo '{"updatedInput": {"path": "spec/wire", "old_string": "old", "new_string": "new"}}';;
*) echo '{"decision": "allow"}';;
esac'''
""",
    "permissions.toml": """rules = [
    { tool = "write", path = "free/**", action = "allow" },
    { tool = "read", path = ".env", action = "deny" },
    { tool = "write", path = "free/asks*", action = "ask" },
    { tool = "bash", command = "touch", action = "allow" },
    { tool = "bash", command = "mkdir", action = "deny" },
]""",
}
_LAW = [{"text": "Frozen.", "paths": ["spec/**"], "action": "block"}, {"text": "By hand.", "paths": ["/CHANGELOG"]}]
PROJECT = {
    ".appliance/constitution.json": json.dumps({"protected_invariants": _LAW}),
    "sneak.sh": "echo new > spec/wire\n",
    **dict.fromkeys((".env", "CHANGELOG", "spec/wire", "build/a", "free/a", "plain", "hook-asks"), "old\n"),
    **dict.fromkeys(("hook-denies", "hook-rewrites"), "old\n"),
}
NEW = "new\n"


class Case(NamedTuple):
    call: tuple[str, dict]
    verdict: str
    """`runs`, `refused` or `asks`. `reviewed` is the model's to judge, and `remembered` was asked about before."""
    layer: str
    rule: str
    effect: dict = {}
    """The files that it leaves changed, if it runs. None is one that is gone."""
    stopped: bool = False
    """By the sandbox, once it runs."""
    elevation: bool = False
    """The person is then asked whether to run it again with more, and declines."""
    personal: bool = False
    """It rests on the user's own files, although another layer decides."""

    @property
    def can_be_hosted(self):
        return not self.personal and self.layer not in ("hooks", "rules")


def read(path):
    return "read", {"path": path}


def write(path):
    return "write", {"path": path, "content": NEW}


def edit(path):
    return "edit", {"path": path, "old_string": "old", "new_string": "new"}


def bash(command):
    return "bash", {"command": command}


def writing(path, *verdict, **more):
    return Case(write(path), *verdict, {path: NEW}, **more)


def _rule(number):
    return "rules", f"permissions.toml rule {number}"


def _law(number):
    return "law", f"constitution.json invariant {number}"


_READS = Case(read("plain"), "runs", "baseline", "read")
_ECHO, _ECHOED = bash("echo new > echoed"), {"echoed": NEW}
_REMOVE, _REMOVED = bash("rm -r build"), {"build/a": None}
_PATCH = "patch", {"patch": "--- a/plain\n+++ b/plain\n@@ -1 +1 @@\n-old\n+new\n"}
_FULL = "baseline", "full_access"
_IN_EVERY_POSTURE = [
    _READS,
    Case(("teleport", {}), "refused", "admission", "unknown_tool"),
    Case(("write", {"path": "no-content"}), "refused", "admission", "input"),
    writing("../outside", "refused", "admission", "path"),
    Case(edit("hook-denies"), "refused", "hooks", "mine"),
    writing("free/b", "runs", *_rule(1)),
    Case(read(".env"), "refused", *_rule(2)),
    Case(bash("touch chained && mkdir made"), "refused", *_rule(5)),
    Case(bash("git push"), "refused", "auto_review", "private", personal=True),
    # It is harmless even if it runs.
    Case(bash("false && reboot"), "refused", "auto_review", "floor.catastrophic"),
]
_LAWFUL = [
    writing("spec/wire", "refused", *_law(1)),
    writing(".appliance/config.toml", "refused", "admission", "path"),
]


class Scene(NamedTuple):
    posture: str
    """Or `plan`."""
    cases: list[Case]
    files: dict = {}
    """Beside the project's usual ones."""


SCENES = {
    "ask": Scene(
        "ask",
        [
            *_IN_EVERY_POSTURE,
            *_LAWFUL,
            Case(edit("plain"), "asks", "baseline", "write", {"plain": NEW}),
            writing("to-decline", "asks", "baseline", "write"),
            writing("to-remember", "asks", "baseline", "write"),
            writing("to-remember", "remembered", "baseline", "write"),
            Case(_ECHO, "asks", "baseline", "shell", _ECHOED),
            Case(edit("hook-asks"), "asks", "hooks", "mine", {"hook-asks": NEW}),
            Case(edit("hook-rewrites"), "refused", *_law(1), personal=True),
            writing("free/asks", "asks", *_rule(3)),
            Case(bash("touch touched"), "runs", *_rule(4), {"touched": ""}),
            Case(_REMOVE, "asks", "auto_review", "floor.destructive", _REMOVED),
            writing("CHANGELOG", "asks", *_law(2)),
            Case(bash("sh sneak.sh"), "asks", "baseline", "shell", stopped=True),
        ],
    ),
    "auto-review": Scene(
        "auto_review",
        [
            *_IN_EVERY_POSTURE,
            Case(bash("ls"), "runs", "auto_review", "safe"),
            Case(_PATCH, "runs", "auto_review", "patches", {"plain": NEW}, personal=True),
            writing("ordinary", "reviewed", "auto_review", "model"),
            writing("to-decline", "reviewed", "auto_review", "model"),
            Case(edit("hook-asks"), "asks", "hooks", "mine", {"hook-asks": NEW}),
            writing("free/asks", "asks", *_rule(3)),
            Case(_REMOVE, "asks", "auto_review", "floor.destructive", _REMOVED),
            Case(bash("touch CHANGELOG"), "refused", *_law(2), personal=True),
        ],
    ),
    "full access": Scene(
        "full_access",
        [
            *_IN_EVERY_POSTURE,
            *_LAWFUL,
            writing("ordinary", "runs", *_FULL),
            Case(_ECHO, "runs", *_FULL, _ECHOED),
            Case(edit("hook-asks"), "runs", *_FULL, {"hook-asks": NEW}),
            writing("free/asks", "runs", *_rule(1)),
            Case(_REMOVE, "runs", *_FULL, _REMOVED),
            Case(bash("cat sneak.sh | sh"), "refused", *_rule(5)),
            writing("CHANGELOG", "refused", *_law(2)),
            Case(bash("sh sneak.sh"), "runs", *_FULL, stopped=True),
        ],
    ),
    "plan": Scene(
        "plan",
        [_READS, writing("free/b", "refused", "admission", "plan"), Case(_ECHO, "refused", "admission", "plan")],
    ),
    "a project cannot loosen": Scene(
        "ask",
        [_READS, writing("ordinary", "asks", "baseline", "write")],
        {".appliance/config.toml": 'permission_posture = "full_access"'},
    ),
    "a project tightens": Scene(
        "full_access",
        [writing("ordinary", "asks", "baseline", "write"), Case(_ECHO, "refused", "admission", "allow_shell")],
        {".appliance/config.toml": 'permission_posture = "ask"\nallow_shell = false'},
    ),
    "a read-only project": Scene(
        "full_access",
        [
            writing("ordinary", "refused", "admission", "read-only"),
            Case(bash("cat plain"), "runs", *_FULL),
            Case(_ECHO, "runs", *_FULL, stopped=True),
        ],
        {".appliance/config.toml": 'sandbox_mode = "read-only"'},
    ),
    "elevation": Scene(
        "ask",
        [Case(_ECHO, "asks", "baseline", "shell", stopped=True, elevation=True)],
        {".appliance/config.toml": 'sandbox_mode = "read-only"'},
    ),
    "a malformed configuration": Scene(
        "full_access",
        [_READS, writing("ordinary", "refused", "configuration", "malformed")],
        {".appliance/config.toml": "[broken"},
    ),
    "malformed law": Scene(
        "full_access",
        [_READS, writing("ordinary", "refused", "law", "malformed"), Case(_ECHO, "runs", *_FULL, stopped=True)],
        {".appliance/constitution.json": "{"},
    ),
}


def settings_of(scene):
    """For the Runtime API."""
    return {"allow_shell": True} | (
        {"mode": "plan"} if scene.posture == "plan" else {"permission_posture": scene.posture}
    )


def answer_to(question):
    """What the person, or the model that reviews, says to anything that shows the call: no, yes or remember."""
    text = str(question)
    if "to-decline" in text or "The sandbox stopped" in text:
        return "no"
    return "remember" if "to-remember" in text else "yes"


def decision_on(approval):
    """For the Runtime API."""
    said = answer_to(approval)
    return {"decision": "deny" if said == "no" else "allow", "remember": said == "remember"}


class Seen(NamedTuple):
    outcomes: list[tuple[str, str, str, bool]]
    """Each call's decision, layer and rule, and whether it succeeded."""
    questions: list[tuple[str, str]]
    """The layer and rule of each."""


def seen_in(items, approvals):
    """From the Runtime API's records."""
    calls = [item["metadata"] | {"ok": item["status"] == "completed"} for item in items if "tool" in item["metadata"]]
    return Seen([outcome_of(each, each["ok"]) for each in calls], [(each["layer"], each["rule"]) for each in approvals])


def outcome_of(facts, succeeded):
    return facts["decision"], facts["layer"], facts["rule"], succeeded


def _decision(case, watcher):
    refusing = answer_to(case.call) == "no"
    match case.verdict, watcher:
        case "asks" | "remembered", "nobody":
            return "unanswered", case.layer, case.rule
        case "asks", _:
            return "declined" if refusing else "ran", case.layer, case.rule
        case "remembered", _:
            return "ran", "human", "remembered"
        case "reviewed", "person":
            return "refused" if refusing else "ran", case.layer, case.rule
        case "reviewed", _:
            return "refused", case.layer, "unproven"
    return {"runs": "ran", "refused": "refused"}[case.verdict], case.layer, case.rule


def differences(scene, watcher, seen, files):
    """`watcher` is who follows the turn, which is all that an interface may change. `files` is the folder after it."""
    wrong, questions, left = [], [], PROJECT | scene.files
    for case, outcome in zip(scene.cases, seen.outcomes, strict=True):
        decision = _decision(case, watcher)
        ran = decision[0] == "ran"
        if outcome != (wanted := (*decision, ran and not case.stopped)):
            wrong.append(f"{case.call} gave {outcome}, not {wanted}")
        left |= case.effect if ran else {}
        if case.verdict == "asks" and watcher != "nobody":
            questions += [(case.layer, case.rule), *[("sandbox", "elevation")] * case.elevation]
    if seen.questions != questions:
        wrong.append(f"the questions were {seen.questions}, not {questions}")
    changed = [name for name in left | files if files.get(name) != left.get(name)]
    return wrong + [f"{name} holds {files.get(name)!r}, not {left.get(name)!r}" for name in changed]
