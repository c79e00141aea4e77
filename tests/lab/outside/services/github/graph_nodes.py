"""The GraphQL objects that one token can see. A field is a value, or a function of the field's arguments."""

from tests.lab.outside.services.github import state, topics
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.plumbing import DEFAULT_BRANCH, Bare
from tests.lab.outside.services.github.rest_repositories import temp_clone_token


def connection(items, describe=lambda item: item, first=None, last=None, after=None, **_):
    start = max(0, len(items) - last) if last else int(after or 0)
    end = min(len(items), start + first) if first else len(items)
    return {
        **dict.fromkeys(("totalCount", "issueCount"), len(items)),
        "nodes": lambda: list(map(describe, items[start:end])),
        "edges": lambda: [{"node": describe(item)} for item in items[start:end]],
        "pageInfo": {"hasNextPage": end < len(items), "hasPreviousPage": start > 0, "endCursor": str(end)},
    }


def _bot(login):
    return {"__typename": "Bot", "login": login.removesuffix("[bot]")}


class Nodes:
    def __init__(self, exchange):
        self.exchange, self.hub, self.site, self.token = exchange, exchange.hub, exchange.site, exchange.token

    def root(self):
        return {
            "viewer": {"login": self.token.login},
            "repository": self._repository_named,
            "node": lambda id: self._node(id),
            "nodes": lambda ids: list(map(self._node, ids)),
            "search": self._search,
        }

    def find(self, node_id, kind=object):
        for repository in self._visible():
            for each in (repository, *repository.topics):
                if each.node_id == node_id and isinstance(each, kind):
                    repository.owner.check_available(self.exchange)
                    return each
        raise Refusal(404, f"Could not resolve to a node with the global id of '{node_id}'")

    def _visible(self):
        return [each for each in list(self.hub.repositories.values()) if state.sees(self.token, each)]

    def _node(self, node_id):
        found = self.find(node_id)
        return self.topic(found) if isinstance(found, topics.Topic) else self.repository(found)

    def _repository_named(self, owner, name, **_):
        repository = self.hub.repository(f"{owner}/{name}")
        if repository not in self._visible():
            raise Refusal(404, f"Could not resolve to a Repository with the name '{owner}/{name}'.")
        repository.owner.check_available(self.exchange)
        return self.repository(repository)

    def _search(self, query, **paging):
        def matches(topic):
            facts = {f"repo:{topic.repository.full_name}", "author:@me", f"author:{topic.author}"}
            kind = "pr" if topic.head else "issue"
            facts |= {f"{key}:{value}" for key in ("is", "type", "state") for value in (kind, topic.state)}
            words = [word for word in query.split() if word not in ("(", ")") and not word.startswith("sort:")]
            return all(word in facts if ":" in word else word in f"{topic.title} {topic.body}" for word in words)

        candidates = [topic for repository in self._visible() for topic in repository.topics[::-1]]
        readable = [each for each in candidates if state.may(self.token, each.repository, each.permission, "read")]
        return connection(list(filter(matches, readable)), self.topic, **paging)

    def _guarded(self, repository, permission, resolve):
        def checked(**arguments):
            state.require(self.token, repository, permission, "read")
            return resolve(**arguments)

        return checked

    def repository(self, repository):
        def guarded(permission, resolve):
            return self._guarded(repository, permission, resolve)

        def numbered(what, *permissions):
            def resolve(number):
                topic = topics.find(repository, number)
                if not topic or topic.permission not in permissions:
                    raise Refusal(404, f"Could not resolve to {what} with the number of {number}.")
                return self.topic(topic)

            return resolve

        def listed(permission):
            def resolve(states=None, headRefName=None, baseRefName=None, **paging):
                chosen = [
                    topic
                    for topic in repository.topics[::-1]
                    if topic.permission == permission and (not states or topic.state.upper() in states)
                    if headRefName in (None, topic.head) and baseRefName in (None, topic.base)
                ]
                return connection(chosen, self.topic, **paging)

            return guarded(permission, resolve)

        releases = [self._release(repository, each) for each in repository.releases[::-1]]
        return {
            "__typename": "Repository",
            "id": repository.node_id,
            "databaseId": repository.id,
            "name": repository.name,
            "nameWithOwner": repository.full_name,
            "owner": {"__typename": "Organization", "login": repository.owner.login},
            "url": f"https://{self.site.host}/{repository.full_name}",
            "sshUrl": f"git@{self.site.host}:{repository.full_name}.git",
            "isPrivate": repository.private,
            "visibility": "PRIVATE" if repository.private else "PUBLIC",
            "tempCloneToken": temp_clone_token(repository),
            **dict.fromkeys(
                ("hasIssuesEnabled", "mergeCommitAllowed", "rebaseMergeAllowed", "squashMergeAllowed"), True
            ),
            "defaultBranchRef": guarded("contents", lambda: self.ref(repository, DEFAULT_BRANCH)),
            "ref": guarded("contents", lambda qualifiedName: self.ref(repository, qualifiedName)),
            "issue": numbered("an Issue", "issues"),
            "pullRequest": numbered("a PullRequest", "pull_requests"),
            "issueOrPullRequest": numbered("an issue or pull request", "issues", "pull_requests"),
            "issues": listed("issues"),
            "pullRequests": listed("pull_requests"),
            "releases": guarded("contents", lambda **paging: connection(releases, **paging)),
            "release": guarded(
                "contents", lambda tagName: next((each for each in releases if each["tagName"] == tagName), None)
            ),
        }

    def _release(self, repository, release):
        return {
            "databaseId": release.id,
            **dict.fromkeys(("name", "tagName"), release.tag),
            **dict.fromkeys(("createdAt", "publishedAt"), release.created_at),
            "isLatest": release is repository.releases[-1],
        }

    def ref(self, repository, name):
        oid = Bare(self.hub, repository).resolve(name)
        short_name = name.removeprefix("refs/heads/").removeprefix("refs/tags/")
        return oid and {"name": short_name, "target": self.commit(repository, oid)}

    def commit(self, repository, oid):
        runs = [self._check_run(repository, run) for run in repository.check_runs if run["head_sha"] == oid]
        counts = [{"state": run["conclusion"] or run["status"], "count": 1} for run in runs]
        no_statuses = [{"state": "SUCCESS", "count": 0}]
        totals = {
            "checkRunCount": len(runs),
            "checkRunCountsByState": counts,
            "statusContextCountsByState": no_statuses,
        }
        contexts = self._guarded(repository, "checks", lambda **paging: connection(runs, **paging) | totals)
        return {
            "__typename": "Commit",
            "oid": oid,
            "messageHeadline": lambda: Bare(self.hub, repository).text("log", "-1", "--format=%s", oid),
            "statusCheckRollup": {"contexts": contexts} if runs else None,
        }

    def _check_run(self, repository, run):
        return {
            "__typename": "CheckRun",
            "name": run["name"],
            "status": run["status"].upper(),
            "conclusion": run["conclusion"] and run["conclusion"].upper(),
            "detailsUrl": f"https://{self.site.host}/{repository.full_name}/runs/{run['id']}",
            "checkSuite": {"workflowRun": self._guarded(repository, "actions", lambda: {"workflow": {"name": "CI"}})},
        }

    def topic(self, topic):
        state.require(self.token, topic.repository, topic.permission, "read")
        common = {
            "__typename": "Issue",
            "id": topic.node_id,
            "number": topic.number,
            "title": topic.title,
            "body": topic.body,
            "state": topic.state.upper(),
            "closed": topic.state != "open",
            "url": topic.url(self.site),
            "author": _bot(topic.author),
            **dict.fromkeys(("createdAt", "updatedAt"), topic.created_at),
            "repository": lambda: self.repository(topic.repository),
            "comments": lambda **paging: connection(topic.comments, lambda each: self.comment(topic, each), **paging),
        }
        return common | (self._pull_request(topic) if topic.head else {})

    def _pull_request(self, pull):
        pull.refresh(self.hub)
        repository = self.repository(pull.repository)

        def commits(**paging):
            oids = topics.commits_of(self.hub, pull)
            return connection(oids, lambda oid: {"commit": self.commit(pull.repository, oid)}, **paging)

        def files(**paging):
            paths = topics.diff_of(self.hub, pull, "--name-only").decode().splitlines()
            return connection(paths, lambda path: {"path": path}, **paging)

        return {
            "__typename": "PullRequest",
            "headRefName": pull.head,
            "headRefOid": pull.head_oid,
            "baseRefName": pull.base,
            "baseRefOid": pull.base_oid,
            "headRepository": repository,
            "headRepositoryOwner": repository["owner"],
            "baseRepository": repository,
            "isDraft": pull.draft,
            "merged": pull.state == "merged",
            "mergeable": "MERGEABLE",
            "mergeStateStatus": "CLEAN",
            "commits": self._guarded(pull.repository, "contents", commits),
            "files": files,
        }

    def comment(self, topic, comment):
        return {
            "id": f"IC_{comment['id']}",
            "body": comment["body"],
            "author": _bot(comment["author"]),
            "authorAssociation": "NONE",
            "createdAt": comment["created_at"],
            "url": f"{topic.url(self.site)}#issuecomment-{comment['id']}",
        }
