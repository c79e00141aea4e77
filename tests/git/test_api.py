import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from appliance.errors import Forbidden, Invalid
from appliance.git import api

AUTHOR = api.author_line("dev@a.test", "w")


def graphql(query, **variables):
    return api.check_graphql(json.dumps({"query": query, "variables": variables}).encode(), AUTHOR)


def mutation(name, **fields):
    return json.loads(graphql(f"mutation($i: X!) {{ a: {name}(input: $i) {{ id }} }}", i=fields).body)["variables"]["i"]


@given(st.text() | st.none())
def test_a_pull_request_starts_with_its_author_whatever_its_text(text):
    by_rest = json.loads(api.check_rest_write("POST", "pulls", json.dumps({"body": text}).encode(), AUTHOR).body)
    for fields in (mutation("createPullRequest", body=text), by_rest):
        assert fields["body"].startswith("> Opened by `dev@a.test` in workspace `w`.")
        assert fields["body"].endswith((text or "").rstrip())


def test_an_edit_keeps_or_adds_a_name():
    opened = mutation("createPullRequest", body="a")["body"]
    assert mutation("updatePullRequest", body=opened + "b")["body"] == opened + "b"
    assert mutation("updatePullRequest", body="b")["body"].startswith("> Edited by `dev@a.test`")
    assert mutation("updatePullRequest", title="t") == {"title": "t"}


@pytest.mark.parametrize(
    ("query", "why"),
    [
        ("mutation { mergePullRequest(input: {}) { id } }", "merging is refused"),
        ("mutation { closeIssue: enablePullRequestAutoMerge(input: {}) { id } }", "merging is refused"),
        ("mutation { closeIssue(input: {}) { id } createCommitOnBranch(input: {}) { id } }", "only by `git push`"),
        ("mutation { ...F } fragment F on Mutation { mergePullRequest(input: {}) { id } }", "a fragment is refused"),
        ("mutation { ... { mergePullRequest(input: {}) { id } } }", "a fragment is refused"),
        ("query A { viewer { id } } mutation B { mergePullRequest(input: {}) { id } }", "exactly one operation"),
        ('mutation { createPullRequest(input: {body: "x"}) { id } }', "as one variable"),
        ('mutation($i: X = {body: "x"}) { createPullRequest(input: $i) { id } }', "as one variable"),
        ("{ ...F } fragment F on Query { repository { t: tempCloneToken } }", "it is a credential"),
        ("{ a " * 5000 + "}" * 5000, "nested too deeply"),
        ("{", "not GraphQL"),
    ],
)
def test_what_could_get_around_the_gate_is_refused_with_its_reason(query, why):
    with pytest.raises((Forbidden, Invalid), match=why):
        graphql(query)


def test_what_is_forwarded_is_what_was_checked():
    twice = b'{"query": "mutation { mergePullRequest(input: {}) { id } }", "query": "{ viewer { id } }"}'
    call = api.check_graphql(twice, AUTHOR)
    assert (call.writes, b"merge" in call.body) == (False, False)
    assert graphql('query($o: String!) { repository(owner: $o, name: "app") { id } }', o="acme").repositories == [
        "acme/app"
    ]


def test_a_review_may_comment_and_not_approve():
    assert mutation("addPullRequestReview", event="COMMENT", body="x")["body"].endswith("x")
    with pytest.raises(Forbidden, match="approving"):
        mutation("addPullRequestReview", event="APPROVE")
    with pytest.raises(Forbidden, match="approving"):
        api.check_rest_write("POST", "pulls/1/reviews", b'{"event": "approve"}', AUTHOR)


@pytest.mark.parametrize(
    "call",
    ["PUT pulls/1/merge", "PUT contents/a", "POST git/refs", "POST releases", "PATCH ", "POST pulls/1/update-branch"],
)
def test_rest_writes_other_than_to_pull_requests_and_issues_are_refused(call):
    assert api.check_rest_write("POST", "issues/1/labels", b'["bug"]', AUTHOR).body == b'["bug"]'
    with pytest.raises(Forbidden, match="validation gate"):
        api.check_rest_write(*call.split(" "), b"{}", AUTHOR)


def test_temporary_tokens_are_taken_out_of_answers_and_nothing_else_is():
    quoted = '"temp_clone_token": "kept"'
    answer = {"temp_clone_token": "AB", "download_url": "https://raw.test/a?token=CD", "body": quoted}
    cleaned = json.loads(api.without_temporary_tokens(json.dumps(answer).encode()))
    assert cleaned == {"temp_clone_token": "", "download_url": "https://raw.test/a", "body": quoted}
