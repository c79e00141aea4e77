"""Routes that keep work from being lost: snapshots, moves to another image, and removed workspaces."""

from contextlib import suppress
from datetime import datetime

from anyio import to_thread
from fastapi import APIRouter
from pydantic import BaseModel, Field

from appliance.errors import ApplianceError, Forbidden, Invalid, NotFound
from appliance.images.description import DEFAULT
from appliance.names import parse_name
from appliance.wire import hostd
from daemons.control.api.common import Admin, App, Body, OrgName, SignedIn, Worker, moment, visible_workspace
from daemons.control.api.workspaces import COMMAND_THREADS, WorkspaceView, view
from daemons.control.identity.accounts import Caller
from daemons.control.kept import Kept
from daemons.control.snapshots import Snapshot
from daemons.control.unpushed import Unpushed, find_unpushed

router = APIRouter(tags=["workspaces"])

MOST_NAMED = 20


class NewSnapshot(Body):
    label: str


class NewImage(Body):
    image: str | None = Field(None, description="With none, the newest of the image that it has.")


class NewName(Body):
    name: str | None = Field(None, description="In place of the one that it had.")


class SnapshotView(BaseModel):
    label: str
    created: datetime
    image: str
    automatic: bool


class Switched(BaseModel):
    kept_as: str | None = Field(description="The snapshot of what it was before. Null if there was nothing to keep.")


class UnpushedView(BaseModel):
    repositories: list[Unpushed] = Field(description="Named only to a caller who may enter the workspace.")
    warning: str | None = Field(description="Null only if the search finished and found nothing.")


class RemovedView(BaseModel):
    id: str
    org: str
    name: str
    owner: str | None
    image: str
    removed: datetime
    expires: datetime
    disk_bytes: int | None


def _snapshot_view(snapshot: Snapshot) -> SnapshotView:
    return SnapshotView(
        label=snapshot.label, created=moment(snapshot.created), image=snapshot.image, automatic=bool(snapshot.automatic)
    )


@router.get("/{org}/workspaces/{name}/snapshots")
def list_snapshots(app: App, caller: SignedIn, org: OrgName, name: str) -> list[SnapshotView]:
    return list(map(_snapshot_view, app.snapshots.of(visible_workspace(app, caller, org, name))))


@router.post("/{org}/workspaces/{name}/snapshots", status_code=201)
def take_snapshot(app: App, caller: Worker, org: OrgName, name: str, body: NewSnapshot) -> SnapshotView:
    """Of all its files. A running workspace keeps running."""
    return _snapshot_view(app.snapshots.take(caller, visible_workspace(app, caller, org, name), body.label))


@router.delete("/{org}/workspaces/{name}/snapshots/{label}", status_code=204)
def remove_snapshot(app: App, caller: Worker, org: OrgName, name: str, label: str) -> None:
    app.snapshots.remove(caller, visible_workspace(app, caller, org, name), label)


@router.post("/{org}/workspaces/{name}/snapshots/{label}/rollback")
def roll_back(app: App, caller: Worker, org: OrgName, name: str, label: str) -> Switched:
    """Takes a snapshot first. A running workspace is restarted."""
    return Switched(kept_as=app.snapshots.roll_back(caller, visible_workspace(app, caller, org, name), label))


@router.post("/{org}/workspaces/{name}/update")
def update_image(app: App, caller: Worker, org: OrgName, name: str, body: NewImage | None = None) -> Switched:
    """Takes a snapshot first. The home folder stays, and all else is the new image's."""
    workspace = visible_workspace(app, caller, org, name)
    stored = app.images.moves.newest(workspace, (body and body.image) or app.images.setups.of(workspace.id)[0].image)
    # Whoever chooses the programs in a workspace has as good as entered it.
    if stored.name != DEFAULT:
        app.entrances.right(caller, workspace, "stream")
    return Switched(kept_as=app.images.setups.update(caller, workspace, stored))


@router.post("/{org}/workspaces/{name}/unpushed")
async def look_for_unpushed_work(app: App, caller: Worker, org: OrgName, name: str) -> UnpushedView:
    """What its git repositories hold that no remote does. A stopped workspace is started for a moment."""
    return await to_thread.run_sync(_unpushed, app, caller, org, name, limiter=COMMAND_THREADS)


def _unpushed(app: App, caller: Caller, org: str, name: str) -> UnpushedView:
    workspace = visible_workspace(app, caller, org, name)
    try:
        found = find_unpushed(app.workspaces, caller, workspace)
    except ApplianceError as error:
        return UnpushedView(repositories=[], warning=f"{workspace.name} may hold unpushed work, since {error}.")
    if not found:
        return UnpushedView(repositories=[], warning=None)
    try:
        app.entrances.right(caller, workspace, "stream")
    except Forbidden:
        return UnpushedView(repositories=[], warning=f"{workspace.name} holds unpushed work of its owner's.")
    places = [f"{each.path} ({each.what})" for each in found[:MOST_NAMED]]
    places += [f"{len(found) - MOST_NAMED} more"] if len(found) > MOST_NAMED else []
    return UnpushedView(repositories=found, warning=f"{workspace.name} holds unpushed work in {', '.join(places)}.")


def _visible(app: App, caller: Caller, org: str) -> list[Kept]:
    orgs = app.context.directory.orgs(org)
    return [kept for found in orgs for kept in app.kept.of(found) if caller.sees(kept.workspace)]


def _removed(app: App, caller: Caller, org: str, name: str) -> list[Kept]:
    """By id, or by name and then newest first."""
    wanted = name.strip().lower()
    found = [kept for kept in _visible(app, caller, org) if wanted in (kept.workspace.id, kept.workspace.name)]
    if not found:
        raise NotFound(f"no removed workspace named {wanted[:80]!r} is kept; see `appliance ws removed`")
    if len({kept.workspace.org_id for kept in found}) > 1:
        raise Invalid(f"several organisations have removed a workspace named {wanted}; choose one with --org")
    return found


@router.get("/{org}/removed-workspaces")
def list_removed(app: App, caller: SignedIn, org: OrgName) -> list[RemovedView]:
    directory, found = app.context.directory, _visible(app, caller, org)
    weights: dict[str, int] = {}
    with suppress(ApplianceError):
        verb = hostd.WeighVolumes([kept.workspace.id for kept in found])
        weights = app.context.ask_hostd(verb, hostd.Weights, patience=0).by_workspace if found else {}
    return [
        RemovedView(
            id=workspace.id,
            org=directory.org_of(workspace.org_id).name,
            name=workspace.name,
            owner=owner.email if (owner := directory.owner(workspace)) else None,
            image=workspace.image,
            removed=moment(removed),
            expires=moment(expires),
            disk_bytes=weights.get(workspace.id),
        )
        for workspace, removed, expires in found
    ]


@router.post("/{org}/removed-workspaces/{name}/restore")
def restore_workspace(app: App, caller: Worker, org: OrgName, name: str, body: NewName | None = None) -> WorkspaceView:
    """The one with that id, or the last to be removed with that name. It comes back stopped, with its snapshots."""
    workspace = _removed(app, caller, org, name)[0].workspace
    name = parse_name(body.name, "workspace") if body and body.name else workspace.name
    return view(app, app.kept.restore(caller, workspace, name))


@router.delete("/{org}/removed-workspaces/{name}", status_code=204)
def purge_workspace(app: App, caller: Admin, org: OrgName, name: str) -> None:
    """Deletes for good the one with that id, or all with that name."""
    for kept in _removed(app, caller, org, name):
        app.kept.purge(caller, kept.workspace)
