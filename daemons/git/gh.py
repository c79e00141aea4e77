"""GitHub's API, for `gh`. Every call is recorded, and spends a token for the member's own repositories."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from secrets import token_hex

from msgspec.structs import replace

from appliance.audit.events.git import ApiAnswered, ApiCalled
from appliance.config import MIB
from appliance.errors import ApplianceError, Forbidden, Invalid
from appliance.git import api
from appliance.git.names import Repository, api_root, repository_at
from appliance.policy.git import Rights
from daemons.common.connections import Reply
from daemons.common.streams import only
from daemons.git.client import Client
from daemons.git.exchange import Exchange
from daemons.git.tokens import API_READ, API_WRITE, MOST_REPOSITORIES, Scope

LARGEST_ANSWER = 16 * MIB
_NAMED_SECONDS = 1800
_MOST_NAMED = 10
_IN_REPOSITORY = re.compile(r"/repos/([^/]+/[^/]+)(?:/(.*))?")
_ASKED = ("accept", "content-type", "graphql-features", "if-none-match", "range", "time-zone", "x-github-api-version")
_ANSWERED = (
    "content-type", "content-disposition", "content-range", "etag", "link", "retry-after", "x-github-request-id",
    "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset", "x-github-enterprise-version",
)  # fmt: skip


def route(rights: Rights, exchange: Exchange) -> tuple[str, str] | None:
    """The git host, and the path below its API's root, if the request is for an API."""
    url = f"https://{exchange.host}{exchange.path}"
    for host in rights.github_hosts():
        root = api_root(host)
        if url == f"{root.removesuffix('/v3')}/graphql":
            return host, "/graphql"
        if f"{url}/".startswith(f"{root}/"):
            return host, url.removeprefix(root) or "/"
    return None


def _lately_named(client: Client, exchange: Exchange, host: str, named: list[Repository]) -> list[Repository]:
    """A call by node id names no repository. It is about those that the same run of gh has named, latest first."""
    key = ("gh", host, exchange.process)
    granted = [each for each in [*named, *(client.recall(key) or ())] if client.rights.to_read(each)]
    granted = list(dict.fromkeys(granted))[:_MOST_NAMED]
    if granted and exchange.process:
        client.remember(key, granted, _NAMED_SECONDS)
        client.remember(("gh", host), granted[0].account, _NAMED_SECONDS)
    return [each for each in granted if each in named] or granted


def _scope(client: Client, host: str, about: list[Repository], writes: bool) -> Scope | None:
    """With nothing to go by, it covers all that is granted of one owner: the last that was used."""
    rights = client.rights
    others = [client.recall(("gh", host)), *sorted(each for each in rights.bindings if each.startswith(f"{host}/"))]
    for account in [each.account for each in about] or filter(None, others):
        names = rights.granted_in(account, writes)
        names = tuple(name for name in names if not about or Repository(host, account.partition("/")[2], name) in about)
        if names:
            permissions = tuple((API_WRITE if writes else API_READ).items())
            return Scope(client.org_id, account, rights.bindings[account], names[:MOST_REPOSITORIES], permissions)
    return None


async def _checked(client: Client, exchange: Exchange, host: str, path: str) -> tuple[api.Call, Scope | None]:
    author = api.author_line(client.subject.actor, client.subject.workspace)
    if path == "/graphql" and exchange.method == "POST":
        call, named = api.check_graphql(await exchange.read(MIB), author), []
        for name in call.repositories:
            with suppress(Invalid):
                named.append(repository_at(host, name))
        about = _lately_named(client, exchange, host, named)
        if (scope := _scope(client, host, about, call.writes)) is None:
            for repository in about or named:
                client.rights.to_write(repository)
            raise Forbidden(
                f"no repository on {host} is granted to you; an admin does that with `appliance repo grant`"
            )
        return call, scope
    if re.search(r"(?i)/(\.|%2e){1,2}(/|$)|//", path):
        raise Invalid("the path holds an empty part, `.` or `..`")
    found = _IN_REPOSITORY.fullmatch(path)
    named = [repository_at(host, found[1])] if found else []
    about = _lately_named(client, exchange, host, named)
    if exchange.method in ("GET", "HEAD"):
        public = named and not client.rights.to_read(named[0])
        return api.Call(False, b""), None if public else _scope(client, host, about if named else [], False)
    if not found:
        raise api.refusal_of(exchange.method, path)
    call = api.check_rest_write(exchange.method, found[2] or "", await exchange.read(MIB), author)
    client.rights.to_write(named[0])
    return call, _scope(client, host, named, True)


async def serve(client: Client, exchange: Exchange, host: str, path: str) -> None:
    def explain(error: ApplianceError) -> None:
        message = {"message": f"appliance: {error}"}
        exchange.respond_json(*((200, {"errors": [message]}) if path == "/graphql" else (error.status, message)))

    exchange.explain = explain
    call, scope = await _checked(client, exchange, host, path)
    if scope:
        held = set(scope.repositories)
        exchange.relies_on = lambda rights: (
            rights.bindings.get(scope.account),
            held.intersection(rights.granted_in(scope.account, call.writes)),
        )
    event = ApiCalled(
        **client.identity,
        outcome="allow",
        call=token_hex(8),
        host=host,
        method=exchange.method,
        path=path[:500],
        operation=call.operation,
        repositories=scope.names[:20] if scope else [],
    )
    await client.record(event)
    if path == "/user" and not call.writes:
        # An installation's token has no user.
        login = re.sub(r"[^a-z0-9]+", "-", client.subject.actor.partition("@")[0])
        exchange.respond_json(
            200, {"login": login, "name": client.subject.actor, "email": client.subject.actor, "type": "User"}
        )
        return
    query = f"?{exchange.query}" if exchange.query and not call.writes else ""
    reading = exchange.method in ("GET", "HEAD")
    ended = ApiAnswered(**client.identity, outcome="error", call=event.call, status=None)
    try:
        async with client.broker.request(
            client.org_id,
            scope,
            lambda token: f"Bearer {token}",
            exchange.method,
            f"https://{exchange.host}{exchange.path}{query}",
            only(exchange.headers, *_ASKED) | ({} if reading else {"content-type": "application/json"}),
            [call.body] if call.body else [],
            repeatable=not call.writes,
            following=reading,
        ) as reply:
            ended.outcome, ended.status = "ok" if reply.status < 400 else "error", reply.status
            if reply.status == 404 and not scope and (found := _IN_REPOSITORY.fullmatch(path)):
                why = client.rights.why_not_granted(repository_at(host, found[1]))
                exchange.respond_json(404, {"message": f"appliance: that is not public, and {why}"})
            else:
                await _pass_on(exchange, reply)
    finally:
        if call.writes:
            client.office.recorder.note(replace(ended, time=datetime.now(UTC)))


async def _pass_on(exchange: Exchange, reply: Reply) -> None:
    headers = only(reply.headers, *_ANSWERED)
    if reply.status >= 300 or (reply.host == exchange.host and reply.content_type == "application/json"):
        content = api.without_temporary_tokens(reply.without_secrets(await reply.read(LARGEST_ANSWER)))
        exchange.respond(reply.status, headers, content)
    else:
        await exchange.relay(reply.status, headers | only(reply.headers, "content-length"), reply.body())
