"""Routing and conventions of the REST API."""

import re
from dataclasses import dataclass, field
from urllib.parse import urlencode

from tests.lab.outside.services.github import state
from tests.lab.outside.services.github.exchange import JSON, Refusal
from tests.lab.outside.services.github.plumbing import DEFAULT_BRANCH


@dataclass
class Reply:
    """A route returns this or, for a plain 200, only the document. Bytes are sent as they are."""

    status: int
    document: object = b""
    headers: dict = field(default_factory=dict)
    content_type: str = JSON


class Routes(list):
    def add(self, method, pattern):
        def register(function):
            self.append((method, re.compile(pattern), function))
            return function

        return register

    def in_repository(self, method, pattern, permission=None):
        """For `/repos/O/R...`. The function gets the repository, once the token is seen to have the permission."""

        def register(function):
            @self.add(method, rf"/repos/([^/]+/[^/]+){pattern}")
            def checked(exchange, full_name, *groups):
                token, repository = exchange.token, exchange.hub.repository(full_name)
                if not repository or not state.sees(token, repository):
                    raise Refusal(404, "Not Found")
                repository.owner.check_available(exchange)
                if permission:
                    state.require(token, repository, permission, "read" if method == "GET" else "write")
                return function(exchange, repository, *groups)

            return function

        return register


def answer(routes, exchange, path):
    try:
        reply = _dispatch(routes, exchange, path)
    except Refusal as refusal:
        reply = Reply(refusal.status, {"message": refusal.message, "status": str(refusal.status)})
    if not isinstance(reply, Reply):
        reply = Reply(200, reply)
    send = exchange.reply if isinstance(reply.document, bytes) else exchange.reply_json
    send(reply.status, reply.document, reply.content_type, reply.headers)


def _dispatch(routes, exchange, path):
    if not exchange.headers.get("User-Agent"):
        raise Refusal(403, "Please make sure your request has a User-Agent header")
    for method, pattern, function in routes:
        if method == exchange.method and (found := pattern.fullmatch(path)):
            return function(exchange, *found.groups())
    raise Refusal(404, "Not Found")


def page_of(exchange, items):
    size, number = min(int(exchange.query.get("per_page", 30)), 100), int(exchange.query.get("page", 1))
    following = f"https://{exchange.handler.host}{exchange.path}?{urlencode(exchange.query | {'page': number + 1})}"
    links = {"Link": f'<{following}>; rel="next"'} if number * size < len(items) else {}
    return Reply(200, items[(number - 1) * size : number * size], links)


def required(exchange, *names):
    if missing := [name for name in names if not exchange.fields.get(name)]:
        raise Refusal(422, f'Invalid request. "{missing[0]}" wasn\'t supplied.')
    return [exchange.fields[name] for name in names]


def describe_owner(owner):
    return {"login": owner.login, "id": owner.id, "type": "Organization"}


def describe_repository(site, repository):
    return {
        "id": repository.id,
        "node_id": repository.node_id,
        "name": repository.name,
        "full_name": repository.full_name,
        "owner": describe_owner(repository.owner),
        "private": repository.private,
        "default_branch": DEFAULT_BRANCH,
        "url": f"{site.api}/repos/{repository.full_name}",
        "html_url": f"https://{site.host}/{repository.full_name}",
        "clone_url": f"https://{site.host}/{repository.full_name}.git",
    }
