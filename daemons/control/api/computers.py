"""Routes for members' own computers: those that people call, and those that a computer does."""

from base64 import b64encode
from datetime import datetime
from typing import Annotated

from fastapi import APIRouter, Header, Query, Response
from pydantic import BaseModel, Field

from appliance.audit.events import AnyEvent
from appliance.errors import Invalid
from appliance.policy.roles import Need
from appliance.wire.codec import encode
from appliance.wire.computer import PROOF_HEADER
from appliance.wire.door import HANDOVER_HEADER
from daemons.control.api.common import Anyone, App, Arrived, Body, InPerson, OrgName, SignedIn, Worker, moment
from daemons.control.computers.reports import gap
from daemons.control.computers.terms import objection
from daemons.control.directory import Computer

router = APIRouter(tags=["computers"])

Proof = Annotated[
    str, Header(alias=PROOF_HEADER, max_length=400, description="A challenge, a dot, and its signature in hex.")
]
Label = Annotated[str, Field(pattern=r"^[ -~]{1,60}$")]


class CodeWanted(Body):
    member: str | None = Field(None, description="Left out, it is for the caller.")


class CodeView(BaseModel):
    code: str
    url: str
    member: str
    expires: datetime


class Enrolment(Body):
    secret: str = Field(max_length=100, description="The code's first 16 bytes, in hex.")
    name: str
    public_key: str = Field(pattern=r"^[0-9a-f]{64}$", description="Ed25519.")
    system: Label
    version: Label


class ComputerView(BaseModel):
    id: str
    name: str
    org: str
    owner: str
    system: str = Field(description="As the computer reports it, like `version`.")
    version: str
    enrolled: datetime
    last_contact: datetime
    cut_off: str | None = Field(description="Why it is refused, if it is.")


class Challenge(BaseModel):
    challenge: str


def view_of(app: App, computer: Computer) -> ComputerView:
    org, owner = app.context.directory.org_of(computer.org_id), app.admitting.known(computer.id)[1]
    return ComputerView(
        id=computer.id,
        name=computer.short_name,
        org=org.name,
        owner=owner.email,
        system=computer.system,
        version=computer.version,
        enrolled=moment(computer.created),
        last_contact=moment(computer.last_contact),
        cut_off=objection(org, owner, app.context.policies.layers(org, owner.id)),
    )


@router.post("/orgs/{org}/computers/codes", status_code=201)
def make_code(app: App, caller: InPerson, arrival: Arrived, org: OrgName, body: CodeWanted | None = None) -> CodeView:
    """It enrols one computer, within ten minutes. An admin can make one for another member."""
    caller.standing.require(Need.WORK, changes=True)
    email = body.member if body and body.member is not None else caller.member and caller.member.email
    if not isinstance(email, str):
        raise Invalid("a computer is a member's; name one with --member EMAIL")
    if email.strip().lower() != caller.name:
        caller.standing.require(Need.ADMINISTER, changes=True)
    member = app.context.directory.member(org, email)
    code, expires = app.computers.make_code(caller, member)
    return CodeView(code=code, url=arrival.origin, member=member.email, expires=moment(expires))


@router.get("/orgs/{org}/computers")
def list_computers(app: App, caller: SignedIn, org: OrgName) -> list[ComputerView]:
    """A member sees their own."""
    with app.context.store.transaction():
        return [view_of(app, each) for each in app.computers.visible(caller, org)]


@router.delete("/orgs/{org}/computers/{computer}", status_code=204)
def revoke_computer(app: App, caller: Worker, org: OrgName, computer: str) -> None:
    """By its id or name. Returns once all that it had open is closed."""
    app.computers.remove(caller.name, app.computers.find(caller, org, computer), [])


@router.post("/computers", status_code=201)
def enrol(app: App, _: Anyone, arrival: Arrived, body: Enrolment) -> ComputerView:
    key = bytes.fromhex(body.public_key)
    return view_of(app, app.computers.enrol(body.secret, body.name, key, body.system, body.version, arrival.address))


@router.get("/computers/{computer}/challenge")
def challenge(app: App, _: Anyone, computer: str) -> Challenge:
    """Signed with the computer's key, it proves one request, within a minute."""
    return Challenge(challenge=app.admitting.challenge(computer))


@router.get("/computers/{computer}/link", status_code=101, response_class=Response)
def open_link(app: App, _: Anyone, arrival: Arrived, computer: str, proof: Proof = "") -> Response:
    """A WebSocket that carries the computer's git and model calls, and its reports."""
    found, owner = app.admitting.proven(computer, proof)
    if not arrival.upgrade:
        raise Invalid("this route takes a WebSocket")
    admission = app.admitting.admit(found, owner, arrival.address)
    return Response(headers={HANDOVER_HEADER: b64encode(encode(admission)).decode()})


@router.delete("/computers/{computer}", status_code=204)
def unenrol(
    app: App, _: Anyone, computer: str, proof: Proof = "", unsent: Annotated[int, Query(ge=0, le=1 << 53)] = 0
) -> None:
    """`unsent` is how many reports go with it."""
    found, owner = app.admitting.proven(computer, proof)
    about = app.context.directory.about(found, owner.email)
    lost: list[AnyEvent] = [gap(about, f"it was unenrolled with {unsent:,} reports unsent", unsent)] if unsent else []
    app.computers.remove(None, found, lost)
