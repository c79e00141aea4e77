import subprocess

import pytest

from appliance.git import preview as module
from appliance.git.preview import preview
from tests.git.pushes import made_up_token

MAIN = "refs/heads/main"


@pytest.mark.parametrize("ref", [MAIN, "refs/heads/new", "refs/tags/v1"])
def test_the_approver_sees_changes_that_another_branch_already_took_upstream(repos, ref):
    repos.commit({"pay.py": "rate = 2\n"}, "Raise the rate")
    repos.publish("HEAD:refs/heads/topic")
    shown = preview(repos.judge({ref: "HEAD"}))
    for expected in (f"== {ref}", ": 1\n", "Raise the rate", "pay.py | 1 +", "+rate = 2"):
        assert expected in shown
    assert "README" not in shown


def test_what_is_dropped_and_what_is_added_and_removed_again_is_shown(repos):
    repos.commit({"a": "theirs\n"}, "Their work")
    repos.publish("main", "HEAD:refs/heads/gone")
    repos.git("reset", "--hard", "HEAD~")
    repos.commit({"b": "passing\n"})
    repos.commit({"b": None})
    shown = preview(repos.judge({MAIN: "HEAD", "refs/heads/gone": None}))
    for expected in ("Commits that it loses: 1", "Their work", "-theirs", "+passing", "It is deleted"):
        assert expected in shown


@pytest.mark.parametrize("kind", ["token", "key"])
def test_a_secret_that_the_push_removes_is_not_shown(repos, kind):
    secret = made_up_token(9) if kind == "token" else subprocess.check_output(["openssl", "genrsa"], text=True)
    repos.commit({"conf": f"{secret}\n"})
    repos.publish("main")
    repos.commit({"conf": "from the environment\n"})
    shown = preview(repos.judge())
    assert "conf |" in shown
    assert not any(line in shown for line in secret.splitlines())


def test_a_long_diff_is_cut_and_says_so(repos, monkeypatch):
    monkeypatch.setattr(module, "LARGEST_PATCHES", 300)
    repos.commit({"a": "line\n" * 1000, "z": "last\n"})
    shown = preview(repos.judge())
    assert shown.endswith("[The rest is left out.]\n")
    assert " z |" in shown
