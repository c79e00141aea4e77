"""The pages on the way in: signing in, links, trusting the CA, the client, and the checklist."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from appliance.door.fingerprint import fingerprint_of
from appliance.door.origins import local_path
from appliance.policy.roles import Need
from appliance.wire import hostd
from daemons.control.api import models, repos
from daemons.control.api.client import install_lines
from daemons.control.api.common import Admin, Anyone, InPerson, OrgName, SignedIn
from daemons.control.console import images
from daemons.control.console.pages import Page
from daemons.control.identity.passwords import SHORTEST

router = APIRouter(include_in_schema=False)


@router.get("/")
def home(page: Page, caller: SignedIn) -> Response:
    directory = page.app.context.directory
    org = caller.org or next(iter(directory.orgs()), None)
    if org is None:
        return RedirectResponse("/organisations", 303)
    unused = page.can(Need.ADMINISTER) and not directory.workspaces(org)
    return RedirectResponse(f"/orgs/{org.name}/{'start' if unused else 'workspaces'}", 303)


@router.get("/sign-in")
def sign_in(page: Page, _: Anyone, next: str = "/") -> Response:
    providers = {org.name: settings.name for org, settings in page.app.sso.providers().items()}
    return page.alone("sign_in", next=local_path(next), sso=providers)


@router.get("/join")
def join(page: Page, _: Anyone) -> Response:
    """The link's secret follows the #, so only the page's script can ask whose it is."""
    return page.alone("join", shortest=SHORTEST)


@router.get("/cli")
def pair_client(page: Page, _: InPerson) -> Response:
    return page.alone("cli")


@router.get("/trust")
def trust(page: Page, _: Anyone) -> Response:
    pem = page.app.context.ask_hostd(hostd.ReadAuthority(), hostd.LocalAuthority).pem
    return page.alone("trust", fingerprint=fingerprint_of(pem) if pem else None)


@router.get("/client")
def client(page: Page, _: SignedIn) -> Response:
    return page.show("client", **install_lines(page.app, page.arrival.origin))


@router.get("/orgs/{org}/start")
def checklist(page: Page, caller: Admin, org: OrgName) -> Response:
    app, directory = page.app, page.app.context.directory
    found, owners = directory.org(org), repos.list_bindings(app, caller, org)
    return page.show(
        "start",
        org,
        connected=bool(owners or app.git_hosts.apps()),
        owners=owners,
        granted=repos.list_grants(app, caller, org),
        choices=images.choices(page, org),
        keyed=[each.name for each in models.list_providers(app, caller, org) if each.has_key],
        colleagues=sum(member.id != caller.member_id for member in directory.members(found)),
        workspaces=len(directory.workspaces(found)),
    )
