"""The mutations that gh sends for pull requests and issues, and those that write contents."""

import base64

from tests.lab.outside.services.github import state, topics
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.plumbing import Bare
from tests.lab.outside.services.github.state import Repository
from tests.lab.outside.services.github.topics import Topic


def mutations(nodes):
    hub, token = nodes.hub, nodes.token

    def payload(topic):
        return dict.fromkeys(("pullRequest", "issue"), lambda: nodes.topic(topic))

    def create_pull_request(input):
        repository = nodes.find(input["repositoryId"], Repository)
        details = (input.get(name) for name in ("title", "body", "headRefName", "baseRefName", "draft"))
        return payload(topics.open_pull(hub, token, repository, *details))

    def create_issue(input):
        repository = nodes.find(input["repositoryId"], Repository)
        return payload(topics.open_issue(token, repository, input["title"], input.get("body")))

    def editing(key, **fixed):
        def edit(input):
            changes = {"title": input.get("title"), "body": input.get("body"), "base": input.get("baseRefName")}
            return payload(topics.edit(token, nodes.find(input[key], Topic), **changes, **fixed))

        return edit

    def add_comment(input):
        topic = nodes.find(input["subjectId"], Topic)
        return {"commentEdge": {"node": nodes.comment(topic, topics.comment(token, topic, input["body"]))}}

    def merge_pull_request(input):
        pull = nodes.find(input["pullRequestId"], Topic)
        topics.merge(hub, token, pull)
        return payload(pull)

    def create_ref(input):
        repository = nodes.find(input["repositoryId"], Repository)
        state.require(token, repository, "contents", "write")
        Bare(hub, repository).create_ref(input["name"], input["oid"])
        return {"ref": nodes.ref(repository, input["name"])}

    def create_commit_on_branch(input):
        repository = hub.repository(input["branch"]["repositoryNameWithOwner"])
        if not repository or not state.sees(token, repository):
            raise Refusal(404, "Could not resolve to a Repository")
        additions = input.get("fileChanges", {}).get("additions", [])
        contents = {each["path"]: base64.b64decode(each["contents"]) for each in additions}
        state.require_for_writing(token, repository, contents)
        oid = Bare(hub, repository).commit_files(input["branch"]["branchName"], input["message"]["headline"], contents)
        return {"commit": nodes.commit(repository, oid)}

    return {
        "createPullRequest": create_pull_request,
        "updatePullRequest": editing("pullRequestId"),
        "closePullRequest": editing("pullRequestId", state="closed"),
        "reopenPullRequest": editing("pullRequestId", state="open"),
        "markPullRequestReadyForReview": editing("pullRequestId", draft=False),
        "mergePullRequest": merge_pull_request,
        "createIssue": create_issue,
        "updateIssue": editing("id"),
        "closeIssue": editing("issueId", state="closed"),
        "reopenIssue": editing("issueId", state="open"),
        "addComment": add_comment,
        "createRef": create_ref,
        "createCommitOnBranch": create_commit_on_branch,
    }
