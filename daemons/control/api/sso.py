"""Routes for single sign-on: its settings, and the two steps that a browser takes."""

import hmac
from collections import defaultdict
from typing import TYPE_CHECKING
from urllib.parse import quote, unquote

import msgspec
from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field

from appliance.config import Role
from appliance.door.cookies import only_cookie, set_cookie
from appliance.door.origins import SSO_COOKIE, local_path
from appliance.door.sso import Settings, provider_address, read_claims
from appliance.door.throttle import Limit, neighbourhood
from appliance.errors import Forbidden, Invalid, Throttled, Unavailable
from daemons.control.api.common import Anyone, App, Arrival, Arrived, Body, Operator, OrgName, Overseer
from daemons.control.api.people import require_in_person
from daemons.control.api.signing_in import Client, begin
from daemons.control.directory import Org
from daemons.control.identity.accounts import digest, new_secret
from daemons.control.identity.sso import ask_provider
from daemons.control.services import Services

if TYPE_CHECKING:
    from daemons.control.identity.oidc import Flow

router = APIRouter(tags=["identity"])
browser_router = APIRouter(include_in_schema=False)

FLOW_SECONDS = 1800
_BY_ADDRESS = Limit(200, 0.5)
# For each organisation, so that a slow provider holds up nobody else.
_PROVIDER_THREADS = defaultdict[str, CapacityLimiter](lambda: CapacityLimiter(8))


class NewProvider(Body):
    issuer: str = Field(examples=["https://accounts.example.com"])
    client_id: str = Field(min_length=1, max_length=500)
    name: str = Field(default="", max_length=60, description="On the sign-in page. Default: the issuer's host.")
    scopes: list[str] = Field(default=[], description="Beside openid, email and profile, and groups if it is offered.")
    groups_claim: str = "groups"
    groups: dict[Role, list[str]] = Field(
        default={},
        description="Who gets each role: groups, or `@DOMAIN`. With none, only those who are members come in.",
    )
    trust_email: bool = Field(default=False, description="For a provider that never sends `email_verified`.")


class ProviderSettings(BaseModel):
    org: str
    issuer: str
    client_id: str
    name: str
    scopes: list[str]
    groups_claim: str
    groups: dict[str, list[str]]
    trust_email: bool
    redirect_uri: str = Field(description="To be registered at the provider.")


def _redirect_uri(arrival: Arrival, org: Org) -> str:
    """One for each organisation, so that no provider's code can be taken to another."""
    return f"{arrival.origin}/sso/{org.name}/callback"


@router.get("/{org}/sso")
def list_providers_of_identity(app: App, _: Overseer, arrival: Arrived, org: OrgName) -> list[ProviderSettings]:
    orgs = app.context.directory.orgs(org)
    return [
        ProviderSettings(org=found.name, redirect_uri=_redirect_uri(arrival, found), **msgspec.to_builtins(settings))
        for found, settings in app.sso.providers().items()
        if found in orgs
    ]


@router.put("/{org}/sso")
def set_provider(app: App, caller: Operator, arrival: Arrived, org: OrgName, body: NewProvider) -> ProviderSettings:
    """Whoever runs the provider can become any member, so only an operator chooses it.

    The client's secret, if it has one, is the organisation's credential `sso`.
    """
    from daemons.control.identity.oidc import discover

    require_in_person(caller)
    found, (host, _) = app.context.directory.org(org), provider_address(body.issuer.strip())
    groups = {role: [name.strip() for name in names] for role, names in body.groups.items() if names}
    if any(name in ("", "@", "*") for names in groups.values() for name in names):
        raise Invalid("a group is its name at the provider, or @DOMAIN for everyone with an address there")
    try:
        discovered = discover(ask_provider, found.id, body.issuer.strip())
    except Unavailable as error:
        raise Invalid(f"no provider was found at that issuer: {error}") from error
    offered = ["groups"] if groups and "groups" in (discovered.scopes_supported or ()) else []
    settings = Settings(
        issuer=discovered.issuer,
        client_id=body.client_id.strip(),
        name=body.name.strip() or host,
        scopes=list(dict.fromkeys(["openid", "email", "profile", *offered, *" ".join(body.scopes).split()])),
        groups_claim=body.groups_claim.strip(),
        groups={role: [name.lower() if name[0] == "@" else name for name in names] for role, names in groups.items()},
        trust_email=body.trust_email,
    )
    app.sso.configure(caller, found, settings)
    return list_providers_of_identity(app, caller, arrival, found.name)[0]


@router.delete("/{org}/sso", status_code=204)
def remove_provider(app: App, caller: Operator, org: OrgName) -> None:
    """Those who signed in through it then need a link, to set a password."""
    app.sso.configure(caller, app.context.directory.org(org), None)


def _derived(purpose: str, org: Org, verifier: str) -> str:
    return digest(f"{purpose} {org.id} {verifier}").hex()


def _flow(app: Services, arrival: Arrival, org: Org, settings: Settings, verifier: str) -> "Flow":
    """All of it follows from the one secret in the browser's cookie, so a stranger's visit is not remembered here."""
    from daemons.control.identity.oidc import Flow

    if app.passwords.throttle.charge([(_BY_ADDRESS, neighbourhood(arrival.address))]):
        raise Throttled("too many sign-ins have come from this address; try again in a moment")
    return Flow(ask_provider, org.id, settings, _redirect_uri(arrival, org), verifier, _derived("nonce", org, verifier))


@browser_router.get("/sso/start")
async def start(app: App, _: Anyone, arrival: Arrived, via: str | None = None, next: str = "/") -> Response:
    (org, settings), verifier = await to_thread.run_sync(app.sso.provider, via), new_secret()

    def work() -> Response:
        address = _flow(app, arrival, org, settings, verifier).address(_derived("state", org, verifier))
        kept = f"{verifier}.{quote(local_path(next), safe='/')}"
        return RedirectResponse(address, 303, {"set-cookie": set_cookie(SSO_COOKIE, kept[:3800], FLOW_SECONDS)})

    return await to_thread.run_sync(work, limiter=_PROVIDER_THREADS[org.id])


@browser_router.get("/sso/{via}/callback")
async def finish(
    app: App,
    caller: Anyone,
    arrival: Arrived,
    request: Request,
    via: str,
    state: str = "",
    code: str = "",
    error: str = "",
) -> Response:
    org, settings = await to_thread.run_sync(app.sso.provider, via)

    def work() -> Response:
        verifier, _, path = only_cookie(request.headers.get("cookie", ""), SSO_COOKIE).partition(".")
        if not (verifier and hmac.compare_digest(state.encode(), _derived("state", org, verifier).encode())):
            raise Forbidden("this sign-in was begun in another browser or tab, or too long ago; sign in again")
        if error or not code:
            raise Forbidden(f"the identity provider did not sign you in: {error[:100] or 'it gave no code'}")
        claimed = read_claims(settings, _flow(app, arrival, org, settings, verifier).claims(code))
        who = app.sso.account_for(org, settings, claimed, caller, arrival.address)
        response = RedirectResponse(local_path(unquote(path)), 303, {"set-cookie": set_cookie(SSO_COOKIE, "", 0)})
        begin(app, request, response, who, "single sign-on", Client(kind="browser"))
        return response

    return await to_thread.run_sync(work, limiter=_PROVIDER_THREADS[org.id])
