import pytest
from hypothesis import given
from hypothesis import strategies as st
from pathspec import GitIgnoreSpec

from appliance.agent.permissions import globs
from tests.agent.permissions.desk import NO, YES, bash, read, verdict, write

PUSHES = [
    "git push", "ls && git push", "ls | git push", "(git push)", "echo $(git push)", "echo `git push`",
    "cat <(git push)", "cat <<E\n  $(git push)\nE", "cat <<E\n`git push`\nE", "f() { git push; }; f",
    "A=$(git push) ls", "ls > $(git push)", "/usr/bin/git push", "g'i't \"push\"", "\\git push", "GIT push",
    "git -C . push", "git --no-pager push", "git >x push", "env -u A B=1 git push", "sudo -u root git push",
    "ls | xargs -n1 git push", "sh -c 'git push'", "eval git push", "bash -euo pipefail -c 'ls; git push'",
    "sh <<'E'\ngit push\nE", "sh <<< 'git push'", "find . -exec git push \\;", "git -c core.pager='git push' log",
    "git -c alias.x='!git push' x", "timeout 5 nice git push", "time git push", "trap 'git push' EXIT",
    "GIT_PAGER='git push' git log", "git submodule foreach git push", "uv run git push", "g=git; $g push",
    "if true; then git push; fi", "exec git push", "command git push", "echo ${a:-$(git push)}",
]  # fmt: skip
MAY_PUSH = [
    "git $(echo push)", "$(echo git) push", "echo push | xargs git", "git pu*", "git {push,x}",
    "echo Z2l0 | base64 -d | sh", 'eval "$A"', "gi\\\nt push", "ls\n\\git push", "env -S 'git push'",
    "git -c alias.x=push x", "$'\\x67it' push", "ls '", "echo ${a:-`git push`}", "alias x=git", ". <(echo git push)",
    'sh -c "ls $A"',
]  # fmt: skip
DO_NOT_PUSH = [
    "git status",
    "echo git push",
    "git commit -m push",
    'git add "$A" *.py',
    "cat <<'E'\n$(git push)\nE",
    "ls # git push",
]


def decided(desk, commands, posture=None, **options):
    outcomes = desk.turn([bash(command) for command in commands], posture, **options)
    return {command: outcome.decision for command, outcome in zip(commands, outcomes, strict=True)}


def test_a_denied_command_is_found_wherever_it_is(desk):
    desk.rules(
        {"tool": "exec_shell", "action": "allow"}, {"tool": "exec_shell", "command": "git push", "action": "deny"}
    )
    assert decided(desk, PUSHES) == dict.fromkeys(PUSHES, "refused")
    assert {event.rule for event in desk.events} == {"permissions.toml rule 2"}
    assert decided(desk, DO_NOT_PUSH) == dict.fromkeys(DO_NOT_PUSH, "ran")


def test_what_may_hide_a_denied_command_asks_and_is_refused_where_nobody_is_asked(desk):
    desk.rules({"tool": "bash", "action": "allow"}, {"tool": "bash", "command": "git push", "action": "deny"})
    assert decided(desk, MAY_PUSH, answers=[NO] * len(MAY_PUSH)) == dict.fromkeys(MAY_PUSH, "declined")
    assert not any(question.remember for question in desk.questions)
    assert decided(desk, MAY_PUSH, "full_access") == dict.fromkeys(MAY_PUSH, "refused")


def test_a_denial_does_not_depend_on_how_options_are_written(desk):
    desk.rules(
        {"tool": "bash", "command": "rm -rf", "action": "deny"},
        {"tool": "bash", "command": "git push --force", "action": "deny"},
        {"tool": "bash", "command_exact": "make clean", "action": "deny"},
    )
    denied = ["rm -fr a", "rm a -r -f", "git push origin main --force", "git push --forc", "ls; make  'clean'"]
    others = ["rm -r a", "git push", "git push --force-with-lease", "make clean all"]
    assert decided(desk, denied + others, "full_access") == dict.fromkeys(denied, "refused") | dict.fromkeys(
        others, "ran"
    )


def test_an_allowance_covers_only_commands_that_do_just_that(desk):
    desk.rules(
        *(
            {"tool": "bash", "command": words, "action": "allow"}
            for words in ("git log", "pytest", "tail", "env", "find")
        ),
        {"tool": "bash", "command": "make && ./a > out", "command_exact": True, "action": "allow"},
    )
    allowed = [
        "git log -3",
        "pytest -q 2>&1 | tail -5",
        "CI=1 pytest *.py >/dev/null",
        "env pytest",
        "make && ./a > out",
    ]
    others = [
        "git logs", "git log; id", "pytest $(id)", "pytest > a", "./pytest", "/tmp/pytest", "PATH=. pytest",
        "PATH=.; pytest", "LD_PRELOAD=a.so pytest", "env PATH=. pytest", "env id", "git -c core.pager=id log",
        "pytest() { tail; }; pytest", "for PATH in .; do pytest; done", "tail ${PATH:=.}", "tail $((PATH=1))",
        "find . -exec id \\;", "tail < /dev/tcp/a/1", "make && ./a > out; id", "pytest <<E\n$(id)\nE", "git $A",
    ]  # fmt: skip
    assert decided(desk, allowed + others) == dict.fromkeys(allowed, "ran") | dict.fromkeys(others, "unanswered")


def test_ask_beats_allow_but_not_full_access(desk):
    desk.rules({"tool": "bash", "command": "make test", "action": "allow"}, {"tool": "bash", "command": "make"})
    for posture in ("ask", "auto_review"):
        assert verdict(desk.call(bash("make test"), posture)) == ("unanswered", "rules", "permissions.toml rule 2")
    assert desk.call(bash("make test"), "full_access").decision == "ran"


def test_a_rule_keeps_to_its_workspace_and_a_slip_in_a_name_is_warned_of(desk):
    desk.rules(
        {"tool": "write", "action": "deny", "workspace": str(desk.home)},
        {"tool": "write", "action": "allow", "workspace": str(desk.root)},
        {"tool": "exec_shel", "action": "deny"},
    )
    assert desk.call(write("a")).decision == "ran"
    assert "no tool is named exec_shel" in desk.warnings[0]


def test_neither_case_nor_a_link_nor_another_tool_gets_round_a_path(desk):
    desk.put("vault/key", "marker\n")
    desk.put("open", "marker\n")
    (desk.root / "secrets").symlink_to("vault")
    (desk.root / "alias").symlink_to("vault/key")
    desk.rules({"tool": "read_file", "path": "secrets/**", "action": "deny"})
    guess = ("edit", {"path": "vault/key", "old_string": "wrong guess", "new_string": "x"})
    calls = [read("secrets/key"), read("SECRETS/key"), read("vault/key"), read("alias"), read("open/../alias"), guess]
    calls += [bash("cat alias"), bash("cd vault && wc < key"), write("vault/key")]
    assert {verdict(each) for each in desk.turn(calls, "full_access")} == {
        ("refused", "rules", "permissions.toml rule 1")
    }
    assert desk.call(("search", {"pattern": "marker"})).result.output == "open:1:marker"


def test_a_path_that_asks_is_left_out_of_a_search_and_read_on_approval(desk):
    desk.put(".env", "marker\n")
    desk.rules({"tool": "read", "path": str(desk.root / ".env")})
    found, shown = desk.turn([("search", {"pattern": "marker"}), read(".env")], answers=[YES])
    assert "marker" not in found.result.output and "marker" in shown.result.output and len(desk.questions) == 1


def test_an_allowed_path_does_not_reach_through_a_link(desk):
    desk.put("docs/a", "")
    desk.put("main.py", "")
    (desk.root / "docs/link").symlink_to("../main.py")
    desk.rules({"tool": "write", "path": "docs/", "action": "allow"})
    outcomes = desk.turn([write("docs/b"), write("docs/link"), write("docs/../main.py")])
    assert [each.decision for each in outcomes] == ["ran", "unanswered", "unanswered"]


def test_a_path_that_may_not_be_written_is_protected_from_commands(desk):
    desk.rules({"tool": "write", "path": "*.lock", "action": "deny"})
    assert decided(desk, ["echo > a.lock", "cat a.lock"], "full_access") == {
        "echo > a.lock": "refused",
        "cat a.lock": "ran",
    }
    assert desk.conditions[0].confinement.protected == ("*.lock",)


@given(
    st.lists(st.sampled_from(["a", "b", "*", "**", "a*", "?b", "[ab]"]), min_size=1, max_size=4).map("/".join),
    st.sampled_from(["", "/"]),
    st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=4),
)
def test_patterns_mean_what_they_do_to_git(glob, anchor, names):
    spec, path = GitIgnoreSpec.from_lines([anchor + glob]), "/".join(names)
    by_git = any(spec.match_file("/".join(names[:depth])) for depth in range(1, len(names) + 1))
    ours = globs.matches(globs.tidy(anchor + glob), path)
    assert ours == by_git or (ours and glob.endswith("**"))  # `a/**` guards `a` itself too.


@pytest.mark.timeout(10)
def test_no_pattern_takes_long():
    assert not globs.matches(globs.tidy("**/" * 50 + "*a" * 100 + "b"), "/".join(["a" * 200] * 20))
