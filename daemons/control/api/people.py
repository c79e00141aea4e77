"""Routes for organisations and members."""

from datetime import datetime

from fastapi import APIRouter
from pydantic import BaseModel, Field

from appliance.config import Role
from appliance.errors import Conflict
from appliance.names import parse_email, parse_full_name, parse_name
from appliance.policy.roles import Need
from daemons.control.api.common import (
    Admin,
    App,
    Arrival,
    Arrived,
    Body,
    Operator,
    OrgName,
    Overseer,
    SignedIn,
    moment,
)
from daemons.control.directory import Member, Org
from daemons.control.identity.accounts import Account, Caller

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
    signs_in: str = Field(description="`password`, `password and code`, `single sign-on`, or `not yet`.")
    rights: list[str]


class LinkView(BaseModel):
    link: str = Field(description="It works once, and whoever holds it can take the account.")
    expires: datetime


class AddedMember(MemberView):
    link: str | None = Field(description="For a new member, their invitation.")


def link_view(arrival: Arrival, secret: str, expires: float) -> LinkView:
    # After the #, so that it stays out of every log on the way.
    return LinkView(link=f"{arrival.origin}/join#{secret}", expires=moment(expires))


def require_in_person(caller: Caller) -> None:
    """A token that could hand out accounts would outlive its own expiry and outgrow its scopes."""
    caller.standing.require(Need.SESSION, changes=True)


def _managed(app: App, caller: Caller, org: str, email: str) -> Member:
    member = app.context.directory.member(org, email)
    caller.require_above(app.context.accounts.of(member))
    return member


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
    return _described(app.context.directory.org_of(member.org_id), member, app.context.accounts.of(member).own())


def _described(org: Org, member: Member, account: Account) -> MemberView:
    by_password = "password and code" if account.totp_secret else "password"
    return MemberView(
        id=member.id,
        org=org.name,
        email=member.email,
        name=member.name,
        role=member.role,
        suspended=bool(member.suspended),
        created=moment(member.created),
        signs_in=by_password if account.password_hash else "single sign-on" if account.sso_subject else "not yet",
        rights=["operator"] * account.operator + ["enter"] * account.enters,
    )


@router.get("")
def list_orgs(app: App, caller: SignedIn) -> list[OrgView]:
    return [_org_view(app, org) for org in app.context.directory.orgs() if caller.belongs_to(org.id)]


@router.post("", status_code=201)
def create_org(app: App, caller: Operator, body: NewOrg) -> OrgView:
    return _org_view(app, app.people.create_org(caller, body.name))


@router.delete("/{org}", status_code=204)
def remove_org(app: App, caller: Operator, org: OrgName) -> None:
    app.people.remove_org(caller, app.context.directory.org(parse_name(org, "organisation")))


@router.get("/{org}/members")
def list_members(app: App, _: Overseer, org: OrgName) -> list[MemberView]:
    directory, store = app.context.directory, app.context.store
    with store.transaction():
        accounts = {each.member_id: each for each in store.rows(Account, "SELECT * FROM accounts")}
        members = [(found, member) for found in directory.orgs(org) for member in directory.members(found)]
    return [_described(found, member, accounts[member.id]) for found, member in members]


@router.post("/{org}/members", status_code=201)
def add_member(app: App, caller: Admin, arrival: Arrived, org: OrgName, body: NewMember) -> AddedMember:
    """For someone who is already a member, it changes their role or name. A token gets no link."""
    name, found = None if body.name is None else parse_full_name(body.name), app.context.directory.org(org)
    new = parse_email(body.email) not in {member.email for member in app.context.directory.members(found)}
    if not new:
        _managed(app, caller, found.name, body.email)
    member = app.people.add_member(caller, found, body.email, body.role)
    view = _member_view(app, member if name is None else app.people.set_name(caller, member, name))
    invited = new and caller.standing.allows(Need.SESSION)
    link = link_view(arrival, *app.links.make(caller, app.context.accounts.of(member))).link if invited else None
    return AddedMember(**view.model_dump(), link=link)


@router.post("/{org}/members/{email:path}/link", status_code=201)
def make_link(app: App, caller: Admin, arrival: Arrived, org: OrgName, email: str) -> LinkView:
    """An invitation, or a reset. It replaces any earlier link, and changes nothing until it is used."""
    require_in_person(caller)
    whose = app.context.accounts.of(app.context.directory.member(org, email))
    return link_view(arrival, *app.links.make(caller, whose))


@router.post("/{org}/members/{email:path}/suspend")
def suspend_member(app: App, caller: Admin, org: OrgName, email: str) -> MemberView:
    member = _managed(app, caller, org, email)
    if member.id == caller.member_id:
        raise Conflict("you cannot suspend yourself; ask another admin")
    return _member_view(app, app.people.set_suspended(caller, member, True))


@router.post("/{org}/members/{email:path}/resume")
def resume_member(app: App, caller: Admin, org: OrgName, email: str) -> MemberView:
    return _member_view(app, app.people.set_suspended(caller, _managed(app, caller, org, email), False))


@router.delete("/{org}/members/{email:path}", status_code=204)
def remove_member(app: App, caller: Admin, org: OrgName, email: str) -> None:
    app.people.remove_member(caller, _managed(app, caller, org, email))
