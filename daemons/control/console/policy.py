"""The policy's pages: settings, egress, the gate, models, and credentials."""

from fastapi import APIRouter, Response

from appliance.errors import ApplianceError
from appliance.policy.egress import INVENTORY, PRESET
from appliance.policy.layers import MEMBER, ORGANISATION
from daemons.control.api import credentials, models, packages, policy, quotas, repos
from daemons.control.api.common import OrgName, Overseer, SignedIn
from daemons.control.console import settings
from daemons.control.console.pages import Page, Visit
from daemons.control.identity.accounts import Caller

router = APIRouter(include_in_schema=False)


def _with_settings(
    page: Visit, caller: Caller, org: str, member: str, template: str, section: str | None, **values: object
) -> Response:
    found = policy.show_policy(page.app, caller, org, member or None)
    shown, layer = settings.section(found, section), MEMBER if found.member else ORGANISATION
    directory = page.app.context.directory
    members = [each.email for each in directory.members(directory.org(found.org))] if caller.oversees else []
    return page.show(template, org, policy=found, settings=shown, layer=layer, members=members, **values)


@router.get("/orgs/{org}/policy")
def general(page: Page, caller: SignedIn, org: OrgName, member: str = "") -> Response:
    return _with_settings(page, caller, org, member, "policy", None, traits=settings.TRAITS)


@router.get("/orgs/{org}/policy/gate")
def gate(page: Page, caller: SignedIn, org: OrgName, member: str = "") -> Response:
    return _with_settings(page, caller, org, member, "gate", "gate", gate=repos.show_gate(page.app, caller, org))


@router.get("/orgs/{org}/policy/models")
def providers(page: Page, caller: SignedIn, org: OrgName, member: str = "") -> Response:
    found = models.list_providers(page.app, caller, org)
    return _with_settings(page, caller, org, member, "models", "model", providers=found)


@router.get("/orgs/{org}/policy/sizes")
def sizes(page: Page, caller: SignedIn, org: OrgName, member: str = "") -> Response:
    offered, used = quotas.list_sizes(page.app, caller, org), quotas.list_quotas(page.app, caller, org, member)
    return _with_settings(page, caller, org, member, "sizes", "quota", sizes=offered, quotas=used)


@router.get("/orgs/{org}/policy/packages")
def package_rules(page: Page, caller: SignedIn, org: OrgName, member: str = "") -> Response:
    org = page.app.context.directory.org(org).name
    rules = page.slice(packages.list_rules(page.app, caller, org))
    found = packages.list_registries(page.app, caller, org)
    return _with_settings(page, caller, org, member, "package_rules", "packages", rules=rules, registries=found)


@router.get("/orgs/{org}/policy/egress")
def egress(
    page: Page, caller: SignedIn, org: OrgName, q: str = "", host: str = "", workspace: str = "", add: str = ""
) -> Response:
    app, wanted = page.app, q.strip().lower()
    rules = policy.list_rules(app, caller, org)
    # The presets' own rules would bury the rest, so they show only in a search.
    listed = [each for each in rules if (wanted in each.pattern if wanted else not each.origin.startswith(PRESET))]
    explanation, problem = None, None
    try:
        if host.strip():
            explanation = policy.explain(app, caller, org, host, None, workspace.strip() or None)
    except ApplianceError as error:
        problem = str(error)
    return page.show(
        "egress",
        org,
        policy=policy.show_policy(app, caller, org),
        preset_hosts=app.context.config.presets,
        rules=page.slice(listed),
        inventory=INVENTORY,
        asked={"q": q, "host": host, "workspace": workspace, "add": add},
        explanation=explanation,
        problem=problem,
    )


@router.get("/orgs/{org}/credentials")
def stored_credentials(page: Page, caller: Overseer, org: OrgName) -> Response:
    return page.show("credentials", org, credentials=credentials.list_credentials(page.app, caller, org))
