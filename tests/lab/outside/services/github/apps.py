"""What an App does as itself: being made from a manifest, finding its installations, and minting tokens."""

import json
import re
import secrets
from urllib.parse import parse_qsl, urlencode

from tests.lab.commands import call
from tests.lab.outside.services.github import jwt, rest, state
from tests.lab.outside.services.github.exchange import Refusal
from tests.lab.outside.services.github.rest import Reply

routes = rest.Routes()
MANIFEST_FORM = re.compile(r"(?:/organizations/([^/]+))?/settings/apps/new")
MOST_REPOSITORIES = 500
NO_SUCH_REPOSITORY = (
    "There is at least one repository that does not exist or is not accessible to the parent installation."
)


def answer_manifest_form(exchange, organisation):
    """As if the person at the browser had agreed."""
    form = exchange.query | dict(parse_qsl(exchange.body.decode()))
    try:
        manifest = json.loads(form["manifest"])
        target, _ = manifest["redirect_url"], manifest["url"]
    except (KeyError, ValueError, TypeError):
        raise Refusal(422, "Invalid GitHub App configuration: a manifest needs url and redirect_url") from None
    code = secrets.token_hex(20)
    exchange.hub.manifests[code] = manifest, organisation or "operator"
    query = urlencode({"code": code} | ({"state": form["state"]} if "state" in form else {}))
    exchange.reply(302, headers={"Location": f"{target}{'&' if '?' in target else '?'}{query}"})


@routes.add("POST", r"/app-manifests/([^/]+)/conversions")
def convert_manifest(exchange, code):
    manifest, owner = exchange.hub.manifests.pop(code, (None, None))
    if not manifest:
        raise Refusal(404, "Not Found")
    permissions = {"metadata": "read", **manifest.get("default_permissions", {})}
    pem = call("openssl", "genrsa", "-traditional", "2048")
    app = state.App(state.new_id(), manifest.get("name", "Unnamed"), pem, permissions)
    exchange.hub.apps[app.id] = app
    secret_parts = {"pem": pem, "client_secret": f"LABSECRET{secrets.token_hex(16)}", "webhook_secret": None}
    return Reply(201, _describe_app(exchange, app) | secret_parts | {"owner": {"login": owner}})


@routes.add("GET", "/app")
def show_app(exchange):
    app = _signer(exchange)
    return _describe_app(exchange, app) | {"installations_count": len(_installations_of(exchange.hub, app))}


@routes.add("GET", "/app/installations")
def list_installations(exchange):
    return rest.page_of(exchange, list(map(_describe_installation, _installations_of(exchange.hub, _signer(exchange)))))


@routes.add("GET", r"/app/installations/(\d+)")
def show_installation(exchange, number):
    return _describe_installation(_installation(exchange, lambda each: each.id == int(number)))


@routes.add("GET", r"/(?:users|orgs)/([^/]+)/installation")
def installation_of_owner(exchange, login):
    return _describe_installation(_installation(exchange, lambda each: each.owner.login.lower() == login.lower()))


@routes.add("GET", r"/repos/([^/]+/[^/]+)/installation")
def installation_of_repository(exchange, full_name):
    repository = exchange.hub.repository(full_name)
    return _describe_installation(_installation(exchange, lambda each: repository and each.includes(repository)))


@routes.add("POST", r"/app/installations/(\d+)/access_tokens")
def mint_token(exchange, number):
    installation = _installation(exchange, lambda each: each.id == int(number))
    if installation.suspended_at:
        raise Refusal(403, "This installation has been suspended")
    # An empty list or object grants everything, as an omitted one does.
    permissions = exchange.fields.get("permissions") or installation.permissions
    for name, level in permissions.items():
        if level not in state.LEVELS or not state.covers(installation.permissions, name, level):
            raise Refusal(422, "The permissions requested are not granted to this installation.")
    repositories = _repositories_asked_for(exchange, installation) or None
    token = exchange.hub.mint(installation, repositories, permissions)
    minted = {
        "token": token.secret,
        "expires_at": state.timestamp(token.expires),
        "permissions": token.permissions,
        "repository_selection": "selected" if repositories or installation.selected is not None else "all",
    }
    if repositories:
        minted["repositories"] = [rest.describe_repository(exchange.site, each) for each in repositories]
    return Reply(201, minted)


@routes.add("DELETE", "/installation/token")
def revoke_token(exchange):
    _token(exchange).revoked = True
    return Reply(204)


@routes.add("GET", "/installation/repositories")
def list_repositories(exchange):
    covered = list(filter(_token(exchange).includes, list(exchange.hub.repositories.values())))
    reply = rest.page_of(exchange, [rest.describe_repository(exchange.site, each) for each in covered])
    reply.document = {"total_count": len(covered), "repositories": reply.document}
    return reply


@routes.add("GET", "/user(?:/.*)?")
def show_user(exchange):
    _token(exchange)
    raise Refusal(403, state.NOT_ACCESSIBLE)


def _token(exchange):
    if not (token := exchange.token):
        raise Refusal(401, "Requires authentication")
    return token


def _signer(exchange):
    return jwt.issuer_of(exchange.secret if exchange.scheme == "bearer" else "", list(exchange.hub.apps.values()))


def _installations_of(hub, app):
    return [each for each in list(hub.installations.values()) if each.app is app]


def _installation(exchange, is_wanted):
    installation = next(filter(is_wanted, _installations_of(exchange.hub, _signer(exchange))), None)
    if not installation:
        raise Refusal(404, "Not Found")
    installation.owner.check_available(exchange)
    return installation


def _repositories_asked_for(exchange, installation):
    hub, fields = exchange.hub, exchange.fields
    by_id = {each.id: each for each in list(hub.repositories.values())}
    asked = [hub.repository(f"{installation.owner.login}/{name}") for name in fields.get("repositories") or []]
    asked += [by_id.get(number) for number in fields.get("repository_ids") or []]
    if len(asked) > MOST_REPOSITORIES:
        raise Refusal(422, f"No more than {MOST_REPOSITORIES} repositories may be named.")
    if not all(each and installation.includes(each) for each in asked):
        raise Refusal(422, NO_SUCH_REPOSITORY)
    return asked


def _describe_app(exchange, app):
    return {
        "id": app.id,
        "client_id": app.client_id,
        "slug": app.slug,
        "name": app.name,
        "html_url": f"https://{exchange.site.host}/apps/{app.slug}",
        "permissions": app.permissions,
        "events": [],
    }


def _describe_installation(installation):
    return {
        "id": installation.id,
        "app_id": installation.app.id,
        "app_slug": installation.app.slug,
        "account": rest.describe_owner(installation.owner),
        "target_type": "Organization",
        "permissions": installation.permissions,
        "repository_selection": "all" if installation.selected is None else "selected",
        "suspended_at": installation.suspended_at,
    }
