"""Routes for an organisation's sizes and quotas."""

from fastapi import APIRouter
from pydantic import BaseModel, Field

from appliance.errors import Forbidden, Invalid
from appliance.install.values import parse_cpus, parse_size
from appliance.names import parse_name
from daemons.control.api.common import Admin, App, Body, OrgName, SignedIn, Worker, visible_workspace
from daemons.control.api.workspaces import SizeView, WorkspaceView, view
from daemons.control.sizes import LEAST_DISK, LEAST_MEMORY

router = APIRouter(tags=["workspaces"])


class NewSize(Body):
    """What is left out stays as it is, or for a new size is the default's."""

    cpus: float | None = Field(None, examples=[4])
    memory: str | None = Field(None, examples=["8G"])
    disk: str | None = Field(None, examples=["50G"])


class Resizing(Body):
    size: str | None = Field(None, description="One of the organisation's sizes.")
    disk: str | None = Field(None, description="For admins: a disk larger than the size's.", examples=["50G"])


class QuotaView(BaseModel):
    key: str
    member: str | None = Field(description="Null for the organisation as a whole.")
    used: float
    limit: float | None


@router.get("/{org}/sizes")
def list_sizes(app: App, _: SignedIn, org: OrgName) -> list[SizeView]:
    offered = app.workspaces.sizes.offered(app.context.directory.org(org))
    return [SizeView(**size._asdict()) for size in offered.values()]


@router.put("/{org}/sizes/{name}")
def set_size(app: App, caller: Admin, org: OrgName, name: str, body: NewSize) -> SizeView:
    """More CPUs or memory than the inventory gives a workspace take an operator."""
    sizes, found, name = app.workspaces.sizes, app.context.directory.org(org), parse_name(name, "size")
    size = sizes.offered(found).get(name) or sizes.named(found, None)
    size = size._replace(
        name=name,
        cpus=size.cpus if body.cpus is None else parse_cpus(f"{body.cpus:g}"),
        memory_bytes=size.memory_bytes if body.memory is None else parse_size(body.memory.strip(), LEAST_MEMORY),
        disk_bytes=size.disk_bytes if body.disk is None else parse_size(body.disk.strip(), LEAST_DISK),
    )
    sizes.define(caller, found, size)
    return SizeView(**size._asdict())


@router.delete("/{org}/sizes/{name}", status_code=204)
def remove_size(app: App, caller: Admin, org: OrgName, name: str) -> None:
    """Workspaces that have it keep it."""
    app.workspaces.sizes.withdraw(caller, app.context.directory.org(org), name)


@router.put("/{org}/workspaces/{name}/size")
def resize_workspace(app: App, caller: Worker, org: OrgName, name: str, body: Resizing) -> WorkspaceView:
    """The disk grows at once and never shrinks. CPUs and memory change at the next start, and fall only if stopped."""
    workspace = visible_workspace(app, caller, org, name)
    if body.size is None and body.disk is None:
        raise Invalid("give a size, a disk, or both")
    if body.disk is not None and not caller.administers:
        raise Forbidden("only an admin can set a disk freely; choose one of the sizes in `appliance size list`")
    disk_bytes = None if body.disk is None else parse_size(body.disk.strip(), LEAST_DISK)
    app.workspaces.resize(caller, workspace, body.size, disk_bytes)
    return view(app, workspace)


@router.get("/{org}/quotas")
def list_quotas(app: App, caller: SignedIn, org: OrgName, member: str | None = None) -> list[QuotaView]:
    """The organisation's, and those that are set for the member, or with none named for the caller."""
    found = app.context.directory.org(org)
    whose = caller.member if caller.org and caller.org.id == found.id else None
    if member and member.strip().lower() != caller.name:
        if not caller.oversees:
            raise Forbidden("only an admin or auditor can see another member's quotas")
        whose = app.context.directory.member(found.name, member)
    return [QuotaView(**quota._asdict()) for quota in app.workspaces.sizes.quotas(found, whose)]
