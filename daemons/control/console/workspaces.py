"""The list of workspaces, a workspace's page, and its terminals."""

from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Query, Response

from appliance.errors import ApplianceError, Unavailable
from appliance.wire.door import Purpose
from daemons.control.api import activity, entrances, quotas, repos, volumes, workspaces
from daemons.control.api.common import OrgName, SignedIn, Worker, visible_workspace
from daemons.control.console import images
from daemons.control.console.pages import Page, Visit
from daemons.control.identity.accounts import Caller

router = APIRouter(include_in_schema=False)

TERMINALS = 4
_PURPOSES: tuple[Purpose, ...] = ("stream", "files", "attach")
# xterm.js writes style elements and attributes as it draws.
_TERMINAL_POLICY = {"style-src": "'self' 'unsafe-inline'"}


def _barred(page: Visit, caller: Caller, workspace_id: str, purpose: Purpose) -> str | None:
    """Why the caller cannot go in that way."""
    try:
        page.app.entrances.right(caller, page.app.entrances.workspace(workspace_id), purpose)
    except ApplianceError as error:
        return str(error)
    return None


def _resources(page: Visit, caller: Caller, org: str, names: list[str]) -> dict[str, activity.ResourceView]:
    """The page is of use without them, as while hostd restarts."""
    with suppress(ApplianceError):
        found = activity.list_resources(page.app, caller, org, names) if names else []
        return {each.workspace: each for each in found}
    return {}


@router.get("/orgs/{org}/workspaces")
def listing(page: Page, caller: SignedIn, org: OrgName, q: str = "") -> Response:
    every, words = workspaces.list_workspaces(page.app, caller, org), q.lower().split()
    matching = [each for each in every if all(word in f"{each.name} {each.owner or ''} {each.state}" for word in words)]
    shown = page.slice(sorted(matching, key=lambda each: each.owner != caller.name))
    running = [each for each in shown.rows if each.state == "running"]
    openable = [each for each in shown.rows if each.state in ("running", "stopped")]
    return page.show(
        "workspaces",
        org,
        q=q,
        total=len(every),
        workspaces=shown,
        resources=_resources(page, caller, org, [each.name for each in running]),
        enterable={each.id for each in openable if not _barred(page, caller, each.id, "stream")},
        editor_of=lambda workspace: entrances.editor_url(page.arrival, workspace.id),
        previews=page.slice(entrances.list_shared_previews(page.app, caller, page.arrival, org), "previews"),
        removed=page.slice(volumes.list_removed(page.app, caller, org), "removed"),
        names={each.name for each in every},
        sizes=quotas.list_sizes(page.app, caller, org),
        granted=repos.list_grants(page.app, caller, org),
        choices=images.choices(page, org),
    )


@router.get("/orgs/{org}/workspaces/{name}")
def workspace(page: Page, caller: SignedIn, org: OrgName, name: str) -> Response:
    app, found = page.app, workspaces.show_workspace(page.app, caller, org, name)
    ports = None
    with suppress(Unavailable):
        ports = entrances.list_ports(app, caller, page.arrival, org, name).ports
    return page.show(
        "workspace",
        found.org,
        workspace=found,
        owns=caller.owns(app.entrances.workspace(found.id)),
        barred={purpose: _barred(page, caller, found.id, purpose) for purpose in _PURPOSES},
        use=_resources(page, caller, org, [found.name]).get(found.name),
        editor=entrances.editor_url(page.arrival, found.id),
        ports=ports,
        snapshots=volumes.list_snapshots(app, caller, org, name),
        sizes=quotas.list_sizes(app, caller, found.org),
        logged=images.logs_of(page, caller, org, name),
        refusals=activity.list_refusals(app, caller, org, name),
    )


@router.get("/orgs/{org}/workspaces/{name}/terminal")
def terminal(
    page: Page, caller: Worker, org: OrgName, name: str, n: Annotated[int, Query(ge=1, le=TERMINALS)] = 1
) -> Response:
    found = visible_workspace(page.app, caller, org, name)
    page.app.entrances.right(caller, found, "stream")
    org = page.app.context.directory.org_of(found.org_id).name
    return page.alone("terminal", 200, _TERMINAL_POLICY, org=org, workspace=found, number=n, terminals=TERMINALS)
