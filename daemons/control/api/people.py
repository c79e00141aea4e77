"""Routes for organisations and members."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel

from appliance.config import Role
from appliance.names import parse_full_name, parse_name
from daemons.control.api.common import App, Body, Caller, OrgName, moment
from daemons.control.directory import Member, Org

router = APIRouter(tags=["people"])


class NewOrg(Body):
    name: str


class NewMember(Body):
    email: str
    role: Role | None = None
    name: str | None = None


class OrgView(BaseModel):
    id: str
    name: str
    members: int
    workspaces: int
    created: datetime


class MemberView(BaseModel):
    id: str
    org: str
    email: str
    name: str
    role: str
    suspended: bool
    created: datetime


def _org_view(app: App, org: Org) -> OrgView:
    directory = app.context.directory
    return OrgView(
        id=org.id,
        name=org.name,
        members=len(directory.members(org)),
        workspaces=len(directory.workspaces(org)),
        created=moment(org.created),
    )


def _member_view(app: App, member: Member) -> MemberView:
    return MemberView(
        id=member.id,
        org=app.context.directory.org_of(member.org_id).name,
        email=member.email,
        name=member.name,
        role=member.role,
        suspended=bool(member.suspended),
        created=moment(member.created),
    )


@router.get("")
def list_orgs(app: App) -> list[OrgView]:
    return [_org_view(app, org) for org in app.context.directory.orgs()]


@router.post("", status_code=201)
def create_org(app: App, caller: Caller, body: NewOrg) -> OrgView:
    return _org_view(app, app.people.create_org(caller, body.name))


@router.delete("/{org}", status_code=204)
def remove_org(app: App, caller: Caller, org: OrgName) -> None:
    app.people.remove_org(caller, app.context.directory.org(parse_name(org, "organisation")))


@router.get("/{org}/members")
def list_members(app: App, org: OrgName) -> list[MemberView]:
    directory = app.context.directory
    return [_member_view(app, member) for found in directory.orgs(org) for member in directory.members(found)]


@router.post("/{org}/members", status_code=201)
def add_member(app: App, caller: Caller, org: OrgName, body: NewMember) -> MemberView:
    name = None if body.name is None else parse_full_name(body.name)
    member = app.people.add_member(caller, app.context.directory.org(org), body.email, body.role)
    return _member_view(app, member if name is None else app.people.set_name(caller, member, name))


@router.post("/{org}/members/{email:path}/suspend")
def suspend_member(app: App, caller: Caller, org: OrgName, email: str) -> MemberView:
    return _member_view(app, app.people.set_suspended(caller, app.context.directory.member(org, email), True))


@router.post("/{org}/members/{email:path}/resume")
def resume_member(app: App, caller: Caller, org: OrgName, email: str) -> MemberView:
    return _member_view(app, app.people.set_suspended(caller, app.context.directory.member(org, email), False))


@router.delete("/{org}/members/{email:path}", status_code=204)
def remove_member(app: App, caller: Caller, org: OrgName, email: str) -> None:
    app.people.remove_member(caller, app.context.directory.member(org, email))
