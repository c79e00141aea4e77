"""Pull requests and issues by REST."""

from tests.lab.outside.services.github import rest, state, topics
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.rest import Reply

routes = rest.Routes()


@routes.in_repository("GET", "/pulls", "pull_requests")
def list_pulls(exchange, repository):
    return _listing(exchange, [topic for topic in repository.topics if topic.head])


@routes.in_repository("GET", "/issues", "issues")
def list_issues(exchange, repository):
    return _listing(exchange, repository.topics)


@routes.in_repository("POST", "/pulls", "pull_requests")
def open_pull(exchange, repository):
    title, head, base = rest.required(exchange, "title", "head", "base")
    body, draft = exchange.fields.get("body"), exchange.fields.get("draft")
    pull = topics.open_pull(exchange.hub, exchange.token, repository, title, body, head, base, draft)
    return Reply(201, _describe(exchange, pull))


@routes.in_repository("POST", "/issues", "issues")
def open_issue(exchange, repository):
    issue = topics.open_issue(
        exchange.token, repository, *rest.required(exchange, "title"), exchange.fields.get("body")
    )
    return Reply(201, _describe(exchange, issue))


# Which permission these need depends on what the number names.
@routes.in_repository("GET", r"/(pulls|issues)/(\d+)")
def show(exchange, repository, kind, number):
    topic = _topic(exchange, repository, kind, number)
    if topic.head and "diff" in exchange.headers.get("Accept", ""):
        state.require(exchange.token, repository, "contents", "read")
        return Reply(200, topics.diff_of(exchange.hub, topic), content_type="application/vnd.github.v3.diff")
    return _describe(exchange, topic)


@routes.in_repository("PATCH", r"/(pulls|issues)/(\d+)")
def edit(exchange, repository, kind, number):
    changes = {name: exchange.fields.get(name) for name in ("title", "body", "state", "base")}
    return _describe(exchange, topics.edit(exchange.token, _topic(exchange, repository, kind, number), **changes))


@routes.in_repository("GET", r"/issues/(\d+)/comments")
def list_comments(exchange, repository, number):
    return rest.page_of(exchange, list(map(_describe_comment, _topic(exchange, repository, "issues", number).comments)))


@routes.in_repository("POST", r"/issues/(\d+)/comments")
def add_comment(exchange, repository, number):
    topic = _topic(exchange, repository, "issues", number)
    return Reply(201, _describe_comment(topics.comment(exchange.token, topic, *rest.required(exchange, "body"))))


@routes.in_repository("PUT", r"/pulls/(\d+)/merge", "contents")
def merge(exchange, repository, number):
    oid = topics.merge(exchange.hub, exchange.token, _topic(exchange, repository, "pulls", number))
    return {"sha": oid, "merged": True, "message": "Pull Request successfully merged"}


def _topic(exchange, repository, kind, number):
    topic = topics.find(repository, number)
    if not topic or (kind == "pulls" and not topic.head):
        raise Refusal(404, "Not Found")
    if exchange.method != "PUT":
        state.require(exchange.token, repository, topic.permission, "read")
    topic.refresh(exchange.hub)
    return topic


def _listing(exchange, candidates):
    wanted = exchange.query.get("state", "open")
    described = [_describe(exchange, topic) for topic in reversed(candidates)]
    return rest.page_of(exchange, [each for each in described if wanted in ("all", each["state"])])


def _describe(exchange, topic):
    common = {name: getattr(topic, name) for name in ("id", "node_id", "number", "title", "body", "created_at")}
    common |= {
        "state": "open" if topic.state == "open" else "closed",
        "user": {"login": topic.author, "type": "Bot"},
        "html_url": topic.url(exchange.site),
    }
    if not topic.head:
        return common
    repo = rest.describe_repository(exchange.site, topic.repository)
    return common | {
        "head": {"ref": topic.head, "sha": topic.head_oid, "repo": repo},
        "base": {"ref": topic.base, "sha": topic.base_oid, "repo": repo},
        "draft": topic.draft,
        "merged": topic.state == "merged",
    }


def _describe_comment(comment):
    return {"id": comment["id"], "body": comment["body"], "user": {"login": comment["author"], "type": "Bot"}}
