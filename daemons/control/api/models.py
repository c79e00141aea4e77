"""Routes for models: providers, workspaces' keys and usage."""

import re
from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel, Field

from appliance.config import Endpoint
from appliance.errors import Forbidden, Invalid
from appliance.names import MODEL_CREDENTIAL_PREFIX, PROVIDER_CREDENTIALS, parse_email, parse_name
from appliance.policy.endpoints import parse_endpoint_name, parse_endpoint_url
from appliance.policy.spend import GROUPS, Heading, Totals, parse_question
from appliance.providers import clients
from appliance.wire import hostd
from appliance.wire.model import MODEL, ReportUsage, Restored, RestoreUsage, UsageReport
from daemons.control.api.common import Admin, App, Body, Operator, OrgName, SignedIn, Worker, visible_workspace
from daemons.control.model import endpoints, keys

router = APIRouter(tags=["models"])


class NewEndpoint(Body):
    url: str = Field(examples=["http://10.20.0.5:8000/v1"])
    priced_as: str | None = Field(None, description="The provider in the price library whose prices it charges.")


class ProviderView(BaseModel):
    org: str
    name: str
    has_key: bool
    workspace_url: str = Field(description="The base address for clients inside a workspace.")
    url: str | None = Field(None, description="Empty for a built-in provider.")
    priced_as: str | None = None


@router.get("/{org}/model/providers")
def list_providers(app: App, _: SignedIn, org: OrgName) -> list[ProviderView]:
    views = []
    for found in app.context.directory.orgs(org):
        stored = app.context.ask_hostd(hostd.ListCredentials(found.id), hostd.Credentials).updated
        added = app.context.models.endpoints(found)
        for name in [*PROVIDER_CREDENTIALS, *sorted(added)]:
            endpoint = added.get(name)
            views.append(
                ProviderView(
                    org=found.name,
                    name=name,
                    has_key=(MODEL_CREDENTIAL_PREFIX + name if endpoint else name) in stored,
                    workspace_url=clients.base_url(name),
                    url=endpoint.url if endpoint else None,
                    priced_as=endpoint.priced_as if endpoint else None,
                )
            )
    return views


@router.put("/{org}/model/endpoints/{name}")
def add_endpoint(app: App, caller: Admin, org: OrgName, name: str, body: NewEndpoint) -> ProviderView:
    endpoint = Endpoint(parse_endpoint_name(name), parse_endpoint_url(body.url), (body.priced_as or "").lower() or None)
    endpoints.add(app.context, caller, app.context.directory.org(org), endpoint)
    return next(view for view in list_providers(app, caller, org) if view.name == endpoint.name)


@router.delete("/{org}/model/endpoints/{name}", status_code=204)
def remove_endpoint(app: App, caller: Admin, org: OrgName, name: str) -> None:
    """Its calls are cut, and its key is removed."""
    endpoints.remove(app.context, caller, app.context.directory.org(org), parse_name(name, "endpoint"))


@router.post("/{org}/workspaces/{name}/model-key", status_code=204)
def rotate_key(app: App, caller: Worker, org: OrgName, name: str) -> None:
    """The old key stops working at once. Commands that start afterwards get the new one."""
    keys.rotate(app.context, app.workspaces, caller, visible_workspace(app, caller, org, name))


@router.get("/{org}/model/usage")
def report_usage(
    app: App,
    caller: SignedIn,
    org: OrgName,
    by: Annotated[str | None, Query(description=f"Any of {', '.join(GROUPS)}, parted by commas.")] = None,
    since: Annotated[str | None, Query(description="A day, or a time ago like 7d. By default, the 1st.")] = None,
    until: Annotated[str | None, Query(description="A day. By default, today in UTC.")] = None,
    member: str | None = None,
    workspace: str | None = None,
) -> list[dict[str, str | int | float]]:
    """Members and workspaces that have been removed are still reported. A member sees only their own use."""
    if not caller.oversees and member is not None and parse_email(member) != caller.name:
        raise Forbidden("only an admin or an auditor can see another member's usage")
    member = member if caller.oversees else caller.name
    question = parse_question(by, since, until, member, workspace)
    return [
        {"org": found.name, **row}
        for found in app.context.directory.orgs(org)
        for row in MODEL.ask(ReportUsage(found.id, question), UsageReport).rows
    ]


class RecordedUsage(Body):
    rows: list[tuple[Heading, Totals]]


@router.post("/{org}/model/usage/restore")
def restore_usage(app: App, _: Operator, org: OrgName, body: RecordedUsage) -> int:
    """Raises the proxy's ledger to the record's totals, and never lowers it. Returns how many calls it lacked."""
    found = app.context.directory.org(org)
    if any(heading.org_id != found.id or not re.fullmatch(r"\d{4}-\d\d-\d\d", heading.day) for heading, _ in body.rows):
        raise Invalid(f"each row must be of {found.name}, and of a day like 2027-01-31")
    return MODEL.ask(RestoreUsage(list(dict(body.rows).items())), Restored).calls
