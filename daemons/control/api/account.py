"""Routes for one's own account, and for sessions and tokens."""

from datetime import datetime

import pyotp
import segno
from fastapi import APIRouter
from pydantic import BaseModel, Field, SecretStr

from appliance.durations import parse_duration
from appliance.errors import Forbidden, Invalid, NotFound
from appliance.names import parse_full_name, parse_name
from appliance.policy.roles import SCOPES
from appliance.policy.settings import nearest
from daemons.control.api.common import App, Arrived, Body, InPerson, OrgName, SignedIn, moment
from daemons.control.identity.accounts import Caller, Session
from daemons.control.identity.sessions import LONGEST_TOKEN_SECONDS

router = APIRouter(tags=["identity"])


class Identity(BaseModel):
    email: str
    name: str
    org: str | None
    role: str | None
    operator: bool
    enters: bool = Field(description="Whether they hold the right to enter other people's workspaces.")
    has_password: bool
    single_sign_on: bool
    second_factor: bool
    session: str | None
    expires: datetime | None
    scopes: list[str]


class NewName(Body):
    name: str


class Confirmed(Body):
    password: SecretStr


class NewPassword(Confirmed):
    new_password: SecretStr


class NewSecondFactor(Confirmed):
    secret: str = Field(pattern="^[A-Z2-7]{32}$")
    code: str


class SecondFactorOffer(BaseModel):
    secret: str
    uri: str
    qr: str = Field(description="The URI as an image, in a data: address.")


class NewToken(Body):
    name: str
    scopes: list[str] = Field(min_length=1, description="; ".join(f"`{k}`: {v}" for k, v in SCOPES.items()))
    duration: str = "30d"


class SessionView(BaseModel):
    id: str
    email: str
    kind: str
    name: str
    address: str
    scopes: list[str]
    created: datetime
    expires: datetime
    current: bool


class MadeToken(SessionView):
    token: str = Field(description="Shown this once.")


def identity_of(caller: Caller) -> Identity:
    account, session = caller.account, caller.session
    return Identity(
        email=caller.name,
        name=caller.member.name if caller.member else "",
        org=caller.org.name if caller.org else None,
        role=caller.role,
        operator=caller.operator,
        enters=not account or bool(account.enters and caller.administers),
        has_password=bool(account and account.password_hash),
        single_sign_on=bool(account and account.sso_subject),
        second_factor=bool(account and account.totp_secret),
        session=session.id if session else None,
        expires=moment(session.expires) if session else None,
        scopes=session.scopes.split() if session else [],
    )


def _view(caller: Caller, whose: Caller, session: Session) -> SessionView:
    return SessionView(
        id=session.id,
        email=whose.name,
        kind=session.kind,
        name=session.name,
        address=session.address,
        scopes=session.scopes.split(),
        created=moment(session.created),
        expires=moment(session.expires),
        current=session == caller.session,
    )


@router.get("/me")
def who_am_i(caller: SignedIn) -> Identity:
    return identity_of(caller)


@router.put("/me/name", status_code=204)
def set_name(app: App, caller: InPerson, body: NewName) -> None:
    if caller.member is None:
        raise Invalid("only a member of an organisation has a name, which is for their commits")
    app.people.set_name(caller, caller.member, parse_full_name(body.name))


@router.put("/me/password", status_code=204)
def change_password(app: App, caller: InPerson, body: NewPassword) -> None:
    """Ends the account's other sessions. Its tokens stay."""
    app.passwords.change(caller, body.password.get_secret_value(), body.new_password.get_secret_value())


@router.get("/me/second-factor/offer")
def offer_second_factor(app: App, caller: InPerson) -> SecondFactorOffer:
    """A fresh secret, which counts for nothing until it is sent back with a code."""
    secret = pyotp.random_base32()
    uri = pyotp.TOTP(secret).provisioning_uri(name=caller.own().email, issuer_name=app.context.config.domain)
    return SecondFactorOffer(secret=secret, uri=uri, qr=segno.make(uri).svg_data_uri(scale=4, light="#fff"))


@router.put("/me/second-factor", status_code=204)
def set_second_factor(app: App, caller: InPerson, body: NewSecondFactor) -> None:
    app.passwords.set_second_factor(caller, body.password.get_secret_value(), body.secret, body.code)


@router.post("/me/second-factor/remove", status_code=204)
def remove_second_factor(app: App, caller: InPerson, body: Confirmed) -> None:
    app.passwords.remove_second_factor(caller, body.password.get_secret_value())


@router.post("/tokens", status_code=201)
def create_token(app: App, caller: InPerson, arrival: Arrived, body: NewToken) -> MadeToken:
    """It can do what its scopes leave of its maker's role, as that stands at each use."""
    scopes, seconds = sorted({scope.strip().lower() for scope in body.scopes}), parse_duration(body.duration)
    for scope in set(scopes) - SCOPES.keys():
        raise Invalid(f"{scope[:80]!r} is not a scope: {nearest(scope, list(SCOPES))}")
    if seconds > LONGEST_TOKEN_SECONDS:
        raise Invalid("a token lasts a year at most")
    name = parse_name(body.name, "token")
    issued = app.sessions.begin(caller, "token", "session", name, arrival.address, seconds, scopes)
    return MadeToken(**_view(caller, caller, issued.session).model_dump(), token=issued.secret)


def _whose(app: App, caller: Caller, org: str, email: str) -> Caller:
    if not caller.administers:
        raise Forbidden("only an admin can see or revoke another member's sessions")
    return app.context.accounts.of(app.context.directory.member(org, email))


@router.get("/orgs/{org}/sessions")
def list_sessions(app: App, caller: InPerson, org: OrgName, member: str | None = None) -> list[SessionView]:
    """One's own, or for an admin a member's. Root, who has none, sees everyone's."""
    if member is None and caller.account is None:
        orgs = app.context.directory.orgs(org)
        holders = app.context.accounts.where("id IN (SELECT account_id FROM sessions)")
        chosen = [each for each in holders if each.org is None or each.org in orgs]
    else:
        chosen = [caller if member is None else _whose(app, caller, org, member)]
    return [_view(caller, whose, session) for whose in chosen for session in app.sessions.of(whose)]


@router.delete("/sessions/{session_id}", status_code=204)
def revoke_session(app: App, caller: InPerson, session_id: str) -> None:
    """Returns once all that it had open is closed, and its holder's git and model calls are cut."""
    session, whose = app.sessions.find(session_id)
    if not (caller.operator or (whose.org and caller.belongs_to(whose.org.id))):
        raise NotFound(f"there is no session {session_id[:80]!r}; see `appliance session list`")
    caller.require_above(whose)
    app.sessions.revoke(caller, whose, [session])


@router.delete("/orgs/{org}/sessions", status_code=204)
def revoke_sessions(app: App, caller: InPerson, org: OrgName, member: str) -> None:
    """All of a member's sessions and tokens."""
    whose = _whose(app, caller, org, member)
    caller.require_above(whose)
    app.sessions.revoke(caller, whose, app.sessions.of(whose))
