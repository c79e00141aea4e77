"""Routes for package registries. Publishing, decryption and the minimum age are the `packages.` settings."""

from datetime import datetime
from typing import Annotated

import msgspec
from fastapi import APIRouter, Query
from pydantic import BaseModel, Field, SecretStr

from appliance.packages.hosts import login_name
from appliance.packages.names import parse_selector
from appliance.policy.packages import MOST_RULES
from appliance.wire import hostd
from daemons.control.api.common import Admin, App, Auditor, Body, OrgName, SignedIn, moment
from daemons.control.packages import changes
from daemons.control.packages.policy import Kind

router = APIRouter(tags=["packages"])

_WRITTEN = "NAME or NAME@VERSION, with a prefix like `npm:` or `pypi:` for one registry. A name may end in `*`."


class RegistryView(BaseModel):
    org: str
    host: str
    registries: list[str]
    mode: str = Field(description="The strictest of its registries' settings.")
    has_login: bool


class Rules(Body):
    kind: Kind = Field(description="`exempt` lifts the minimum age.")
    packages: list[str] = Field(min_length=1, max_length=MOST_RULES, description=_WRITTEN)


class NewRules(Rules):
    reason: str = Field("", description="Whoever is refused a blocked release is told this.")


class RuleView(BaseModel):
    org: str
    kind: Kind
    package: str
    reason: str
    added_by: str
    added: datetime


class Host(Body):
    host: str


class NewLogin(Host):
    secret: SecretStr = Field(description="A token, or user:password.")


class FetchView(BaseModel):
    org: str | None
    registry: str
    package: str
    version: str
    member: str
    workspace: str
    workspace_id: str
    first: datetime
    last: datetime
    times: int


class Fetches(BaseModel):
    fetches: list[FetchView]
    gaps: list[str] = Field(description="Why the list may lack some.")


@router.get("/{org}/packages/registries")
def list_registries(app: App, _: SignedIn, org: OrgName) -> list[RegistryView]:
    views, policies = [], app.context.policies
    for found in app.context.directory.orgs(org):
        stored = app.context.ask_hostd(hostd.ListCredentials(found.id), hostd.Credentials).updated
        for host, registries in sorted(policies.registries.by_pattern.items()):
            modes = {policies.layers(found).effective(f"packages.{name}").value for name in registries}
            mode = next(each for each in ("read-only", "publish", "tunnel") if each in modes)
            has_login = login_name(host) in stored
            views.append(RegistryView(org=found.name, host=host, registries=registries, mode=mode, has_login=has_login))
    return views


@router.post("/{org}/packages/logins", status_code=204)
def log_in(app: App, caller: Admin, org: OrgName, body: NewLogin) -> None:
    """It is added to reads of packages at that host alone, over TLS. No route gives it back."""
    changes.log_in(app.context, caller, app.context.directory.org(org), body.host, body.secret.get_secret_value())


@router.post("/{org}/packages/logins/remove", status_code=204)
def log_out(app: App, caller: Admin, org: OrgName, body: Host) -> None:
    changes.log_out(app.context, caller, app.context.directory.org(org), body.host)


@router.get("/{org}/packages/rules")
def list_rules(app: App, caller: SignedIn, org: OrgName) -> list[RuleView]:
    return [
        RuleView(
            org=found.name,
            kind=rule.kind,
            package=str(rule.selector),
            reason=rule.note,
            added_by=rule.added_by,
            added=moment(rule.added),
        )
        for found in app.context.directory.orgs(org)
        for rule in app.context.packages.rules(found)
    ]


@router.post("/{org}/packages/rules", status_code=204)
def add_rules(app: App, caller: Admin, org: OrgName, body: NewRules) -> None:
    """A download of a release that is now blocked is cut."""
    selectors = list(map(parse_selector, body.packages))
    changes.add(app.context, caller, app.context.directory.org(org), body.kind, selectors, body.reason)


@router.post("/{org}/packages/rules/remove", status_code=204)
def remove_rules(app: App, caller: Admin, org: OrgName, body: Rules) -> None:
    selectors = list(map(parse_selector, body.packages))
    changes.remove(app.context, caller, app.context.directory.org(org), body.kind, selectors)


@router.get("/{org}/packages/fetches")
def who_fetched(
    app: App, caller: Auditor, org: OrgName, package: Annotated[str, Query(description=_WRITTEN)]
) -> Fetches:
    """From the record, the latest first. Members and workspaces that have been removed are still listed."""
    wanted, chains = parse_selector(package), app.record.chains(caller, org)
    found = app.record.fetches(caller, chains, wanted)
    gaps = {
        f"Only the latest {len(found.rows):,} are listed; name a version.": found.more,
        "The record's index is catching up, so some may be missing; ask again shortly.": found.indexing,
        f"Retention has dropped the record up to {str(found.horizon)[:10]}.": found.horizon,
    }
    views = [
        FetchView(
            **msgspec.structs.asdict(each) | {"first": moment(each.first), "last": moment(each.last)},
            org=chains[each.chain],
        )
        for each in found.rows
    ]
    return Fetches(fetches=views, gaps=[gap for gap, applies in gaps.items() if applies])
