"""Repositories, and connecting the GitHub App."""

import hmac
import json
from secrets import token_hex

from fastapi import APIRouter, Response

from appliance.errors import Forbidden, Invalid
from appliance.git.app import creation_url, manifest
from appliance.git.names import GITHUB, parse_git_host
from daemons.control.api import github, repos
from daemons.control.api.common import Operator, OrgName, SignedIn
from daemons.control.console.pages import Page
from daemons.control.identity.accounts import Caller

router = APIRouter(include_in_schema=False)

# A browser applies this to each redirect too, and GitHub may send it on to the company's sign-in.
_MANIFEST_POLICY = {"form-action": "https:"}


@router.get("/orgs/{org}/repositories")
def repositories(page: Page, caller: SignedIn, org: OrgName) -> Response:
    owners, grants = repos.list_bindings(page.app, caller, org), repos.list_grants(page.app, caller, org)
    return page.show("repositories", org, owners=owners, grants=page.slice(grants))


@router.get("/github")
def apps(page: Page, caller: Operator) -> Response:
    return page.show("github", apps=github.list_apps(page.app, caller), default_host=GITHUB)


def _state(caller: Caller, host: str) -> str:
    """Ties GitHub's answer to this sign-in, or a link from anyone could connect an App of theirs."""
    if caller.session is None:
        raise Invalid("open this in a browser")
    return f"{hmac.digest(caller.session.hash, host.encode(), 'sha256').hex()}.{host}"


@router.get("/github/new")
def new_app(page: Page, caller: Operator, host: str = GITHUB, owner: str = "", public: bool = False) -> Response:
    host = parse_git_host(host)
    wanted = manifest(f"appliance-{token_hex(3)}", f"https://{host}", f"{page.arrival.origin}/github/made", public)
    return page.show(
        "github_new",
        None,
        _MANIFEST_POLICY,
        host=host,
        owner=owner,
        action=creation_url(host, owner.strip(), _state(caller, host)),
        permissions=wanted["default_permissions"],
        manifest=json.dumps(wanted),
    )


@router.get("/github/made")
def made_app(page: Page, caller: Operator, code: str, state: str) -> Response:
    host = state.partition(".")[2]
    if not hmac.compare_digest(state.encode(), _state(caller, host).encode()):
        raise Forbidden("this answer from GitHub was not asked for in this sign-in; start again from the GitHub page")
    return page.show("github_made", host=host, code=code)
