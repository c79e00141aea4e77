"""What holds with the gate off."""

import pytest

from appliance.git.gate import ref_objection
from appliance.git.names import Repository
from appliance.git.protocol import ZERO, Update
from appliance.policy.git import GateRules, Grant, Rights
from tests.git.pushes import gate

MAIN, TOPIC, TAG = "refs/heads/main", "refs/heads/topic", "refs/tags/v1"
REWRITE, WORKFLOWS = Grant(True, rewrite=True), Grant(True, workflows=True)


def test_an_ordinary_push_passes_without_asking_upstream_anything(repos):
    repos.commit({"a": "1"})
    assert repos.findings({MAIN: "HEAD", TOPIC: "HEAD", TAG: "HEAD"}) == []
    assert repos.asked_for_default == 0


@pytest.mark.parametrize(
    ("ref", "new", "refusal"),
    [
        (MAIN, "HEAD", "force-pushing the default branch main"),
        (MAIN, None, "deleting the default branch main"),
        (TAG, "HEAD", "moving the tag v1"),
        (TAG, None, "deleting the tag v1"),
        (TOPIC, "HEAD", None),
        (TOPIC, None, None),
    ],
)
def test_rewriting_the_default_branch_or_a_tag_needs_its_grant(repos, ref, new, refusal):
    repos.publish(f"HEAD:{TOPIC}", f"HEAD:{TAG}")
    repos.git("commit", "--amend", "-m", "another")
    assert repos.findings({ref: new}) == ([f"block grant: {refusal} needs a grant of its own"] if refusal else [])
    assert repos.findings({ref: new}, grant=REWRITE) == []


def test_a_tag_may_not_even_move_forward(repos):
    repos.publish(f"HEAD:{TAG}")
    repos.commit({"a": "1"})
    assert "moving the tag" in repos.findings({TAG: "HEAD"})[0]


def test_a_replace_ref_upstream_does_not_disguise_a_force(repos):
    old = repos.id("HEAD")
    repos.git("commit", "--amend", "-m", "another")
    repos.git("replace", "--graft", "HEAD", old)
    repos.publish("refs/replace/*:refs/replace/*")
    assert "force-pushing" in repos.findings()[0]


@pytest.mark.parametrize(
    "path",
    [
        ".github/workflows/ci.yml",
        ".GitHub/Workflows/a\nb.yml",
        ".gitea/workflows/x",
        ".gitlab-ci.yml",
        ".github/workflows",
    ],
)
def test_a_workflow_needs_its_grant_even_if_a_later_commit_undoes_it(repos, path):
    commit = repos.commit({path: "on: push"})
    repos.commit({path: None})
    (finding,) = repos.findings({TOPIC: "HEAD"})
    assert f"commit {commit[:12]}, {path!a}"[:22].replace("'", "") in finding
    assert "changing CI workflows" in finding
    assert repos.findings({TOPIC: "HEAD"}, grant=WORKFLOWS) == []


def test_other_files_beside_the_workflows_need_none(repos):
    repos.commit({".github/ISSUE_TEMPLATE.md": "x", "docs/.github/workflows/ci.yml": "x"})
    assert repos.findings() == []


def test_a_branch_may_merge_upstreams_workflows_but_not_change_them_in_the_merge(repos):
    repos.git("branch", "topic")
    repos.commit({".github/workflows/ci.yml": "theirs"})
    repos.publish("main", "topic")
    repos.git("checkout", "-q", "topic")
    repos.commit({"a": "1"})
    repos.git("merge", "-q", "main", "-m", "merge")
    assert repos.findings({TOPIC: "HEAD"}) == []
    (repos.clone / ".github/workflows/ci.yml").write_text("mine")
    repos.git("commit", "-qa", "--amend", "--no-edit")
    assert "changing CI workflows" in repos.findings({TOPIC: "HEAD"})[0]


def test_a_workflow_from_another_branch_does_not_reach_the_default_one_unasked(repos):
    repos.commit({".github/workflows/ci.yml": "x"})
    repos.publish(f"HEAD:{TOPIC}")
    assert "changing CI workflows" in repos.findings({MAIN: "HEAD"})[0]
    assert repos.findings({"refs/heads/copy": "HEAD"}) == []


def test_many_watched_paths_do_not_hide_a_workflow(repos):
    repos.commit({f".a/{number}": "x" for number in range(1100)} | {".github/workflows/ci.yml": "x"})
    found = repos.findings(gate=gate(paths="warn"), rules=GateRules(paths=[".a/"]))
    assert "changing CI workflows" in found[0]


@pytest.mark.parametrize(
    ("ref", "allowed"),
    [
        ("refs/notes/appliance", False),
        ("refs/notes/Appliance", False),
        ("refs/notes/appliance/x", False),
        ("refs/replace/" + ZERO, False),
        ("refs/for/main", False),
        ("refs/pull/1/head", False),
        ("HEAD", False),
        ("refs/notes/ai", True),
        ("refs/notes/appliances", True),
        ("refs/heads/refs/notes/appliance", True),
    ],
)
def test_only_branches_tags_and_other_notes_are_pushed(ref, allowed):
    assert (ref_objection(Update(ref, ZERO, "1" * 40)) is None) == allowed


def test_a_new_protected_branch_is_compared_with_where_it_left_the_default_one(repos):
    start, rules, new = repos.id("HEAD"), GateRules(branches=["release/*"]), "refs/heads/release/1"
    repos.commit({".github/workflows/ci.yml": "x"})
    repos.publish(f"HEAD:{TOPIC}")
    assert "changing CI workflows" in repos.findings({new: "HEAD"}, rules=rules)[0]
    repos.publish("main")
    assert repos.findings({new: "HEAD"}, rules=rules) == repos.findings({new: start}, rules=rules) == []


def test_a_mend_is_for_this_member_and_keeps_what_they_have():
    repository = Repository("github.com", "acme", "app")
    rights = Rights({}, {str(repository): WORKFLOWS}, None, GateRules(), False, "dev@a.test")
    assert rights.mend(repository, REWRITE).endswith("grant acme/app --member dev@a.test --rewrite --workflows`")
