"""Issues and pull requests, and the rules that hold for them in REST and GraphQL alike."""

import threading
from dataclasses import dataclass, field

from tests.lab.outside.services.github import state
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.plumbing import Bare
from tests.lab.outside.services.github.state import Repository, new_id, timestamp

_numbering = threading.Lock()


@dataclass(eq=False)
class Topic:
    repository: Repository
    author: str
    title: str
    body: str
    node_id: str
    # Only a pull request has branches.
    head: str | None = None
    base: str | None = None
    # Their tips when last looked at, which outlast a merge and a branch's deletion.
    head_oid: str | None = None
    base_oid: str | None = None
    draft: bool = False
    state: str = "open"
    number: int = 0
    comments: list = field(default_factory=list)
    id: int = field(default_factory=new_id)
    created_at: str = field(default_factory=timestamp)

    @property
    def permission(self):
        return "pull_requests" if self.head else "issues"

    def url(self, site):
        return f"https://{site.host}/{self.repository.full_name}/{'pull' if self.head else 'issues'}/{self.number}"

    def refresh(self, hub):
        if self.head and self.state == "open":
            bare = Bare(hub, self.repository)
            self.head_oid, self.base_oid = bare.tip(self.head) or self.head_oid, bare.tip(self.base) or self.base_oid


def find(repository, number):
    return next((topic for topic in repository.topics if topic.number == int(number)), None)


def open_issue(token, repository, title, body):
    state.require(token, repository, "issues", "write")
    return _numbered(Topic(repository, token.login, title, body or "", state.new_node_id("I")))


def open_pull(hub, token, repository, title, body, head, base, draft):
    state.require(token, repository, "pull_requests", "write")
    if not state.may(token, repository, "contents", "read"):
        raise Refusal(422, "not all refs are readable")
    head = head.removeprefix(f"{repository.owner.login}:")
    pull = Topic(repository, token.login, title, body or "", state.new_node_id("PR"), head, base, draft=bool(draft))
    pull.refresh(hub)
    if not pull.head_oid or not pull.base_oid:
        raise Refusal(422, f"{'Base' if pull.head_oid else 'Head'} ref must be a branch")
    if not commits_of(hub, pull):
        raise Refusal(422, f"No commits between {base} and {head}")
    if any((each.head, each.base, each.state) == (head, base, "open") for each in repository.topics):
        raise Refusal(422, f"A pull request already exists for {repository.owner.login}:{head}.")
    return _numbered(pull)


def _numbered(topic):
    with _numbering:
        topic.number = len(topic.repository.topics) + 1
        topic.repository.topics.append(topic)
    return topic


def edit(token, topic, **changes):
    state.require(token, topic.repository, topic.permission, "write")
    for name, value in changes.items():
        if value is not None:
            setattr(topic, name, value)
    return topic


def comment(token, topic, body):
    state.require(token, topic.repository, topic.permission, "write")
    topic.comments.append({"id": new_id(), "author": token.login, "body": body, "created_at": timestamp()})
    return topic.comments[-1]


def merge(hub, token, pull):
    state.require(token, pull.repository, "contents", "write")
    if pull.state != "open":
        raise Refusal(405, "Pull Request is not mergeable")
    pull.refresh(hub)
    bare = Bare(hub, pull.repository)
    tree = bare.text("merge-tree", "--write-tree", pull.base_oid, pull.head_oid)
    oid = bare.commit(pull.base, tree, f"Merge pull request #{pull.number}", [pull.base_oid, pull.head_oid])
    pull.state = "merged"
    return oid


def commits_of(hub, pull):
    return Bare(hub, pull.repository).text("rev-list", "--reverse", f"{pull.base_oid}..{pull.head_oid}").split()


def diff_of(hub, pull, *options):
    return Bare(hub, pull.repository).read("diff", *options, f"{pull.base_oid}...{pull.head_oid}")
