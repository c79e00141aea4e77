"""Routes that begin and end a session."""

from collections.abc import Callable
from datetime import datetime
from typing import Literal

from anyio import CapacityLimiter, to_thread
from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, Field, SecretStr

from appliance.door.cookies import only_cookie, set_cookie
from appliance.door.origins import DEVICE_COOKIE, SESSION_COOKIE
from appliance.door.pairing import code_of, parse_code
from appliance.errors import Forbidden
from daemons.control.api.account import Identity, identity_of
from daemons.control.api.common import Anyone, App, Arrival, Body, InPerson, SignedIn, moment
from daemons.control.identity.accounts import Caller
from daemons.control.identity.passwords import Source
from daemons.control.identity.sessions import SESSION_SECONDS
from daemons.control.services import Services

router = APIRouter(tags=["identity"])

DEVICE_SECONDS = 400 * 24 * 3600
# Apart from the other routes' threads, so that strangers' guesses cannot keep a revocation waiting.
_STRANGERS_THREADS = CapacityLimiter(16)


class Client(Body):
    kind: Literal["browser", "cli"] = Field(
        default="cli", description="A browser gets a cookie, and a program a token."
    )
    device: str = Field(default="", max_length=100, description="What an earlier sign-in gave this program.")


class Credentials(Client):
    email: str
    password: SecretStr
    code: str | None = Field(None, description="From the authenticator app, if the account has one.")
    org: str | None = Field(None, description="Needed only if this address and password fit several.")


class LinkSecret(Body):
    secret: SecretStr = Field(description="What follows the # in a one-time link.")


class LinkUse(Client, LinkSecret):
    password: SecretStr
    email: str | None = Field(None, description="For a link that makes an operator.")
    name: str | None = None


class LinkView(BaseModel):
    email: str | None = Field(description="Empty for a link that makes an operator.")
    name: str
    org: str | None
    resets: bool


class PairingCode(Body):
    code: str


class PairingSecret(Body):
    secret: SecretStr = Field(min_length=32)


class Begun(BaseModel):
    identity: Identity
    expires: datetime
    token: str | None = Field(default=None, description="Send it as `Authorization: Bearer TOKEN`.")
    device: str | None = None


def begin(app: Services, request: Request, response: Response, who: Caller, method: str, client: Client) -> Begun:
    """`who` has proved themselves by the method."""
    source = _source(request, client)
    issued = app.sessions.begin(who, client.kind, method, request.headers.get("user-agent", ""), source.address)
    begun = Begun(identity=identity_of(issued.caller), expires=moment(issued.session.expires))
    device = app.passwords.remember(who, source)
    if client.kind == "cli":
        return begun.model_copy(update={"token": issued.secret, "device": device})
    response.headers.append("set-cookie", set_cookie(SESSION_COOKIE, issued.secret, SESSION_SECONDS))
    response.headers.append("set-cookie", set_cookie(DEVICE_COOKIE, device, DEVICE_SECONDS))
    return begun


def _source(request: Request, client: Client) -> Source:
    arrival: Arrival = request.scope["arrival"]
    return Source(arrival.address, client.device or only_cookie(request.headers.get("cookie", ""), DEVICE_COOKIE))


async def _for_stranger(work: Callable[[], Begun]) -> Begun:
    return await to_thread.run_sync(work, limiter=_STRANGERS_THREADS)


@router.post("/sign-in")
async def sign_in(app: App, _: Anyone, request: Request, response: Response, body: Credentials) -> Begun:
    """A 401 with `needs` means that the password is right, and that `code` or `org` must come with it."""

    def work() -> Begun:
        password = body.password.get_secret_value()
        who = app.passwords.prove(body.email, password, body.code, body.org, _source(request, body))
        return begin(app, request, response, who, "password and code" if who.own().totp_secret else "password", body)

    return await _for_stranger(work)


@router.post("/links/show")
def show_link(app: App, _: Anyone, body: LinkSecret) -> LinkView:
    """Does not use it up."""
    whose = app.links.holder(body.secret.get_secret_value())[1]
    return LinkView(
        email=whose.name if whose else None,
        name=whose.member.name if whose and whose.member else "",
        org=whose.org.name if whose and whose.org else None,
        resets=bool(whose and whose.own().password_hash),
    )


@router.post("/links/use")
async def use_link(app: App, _: Anyone, request: Request, response: Response, body: LinkUse) -> Begun:
    """Sets the password and signs in. The account's second factor, sessions and tokens end."""

    def work() -> Begun:
        who = app.links.use(body.secret.get_secret_value(), body.password.get_secret_value(), body.email, body.name)
        return begin(app, request, response, who, "link", body)

    return await _for_stranger(work)


@router.post("/pairings", status_code=204)
def approve_pairing(app: App, caller: InPerson, body: PairingCode) -> None:
    """Signs in the `appliance login` that shows this code."""
    if not caller.session or caller.session.kind != "browser":
        raise Forbidden("only a browser can sign in a command line, or a session could renew itself for ever")
    app.pairings.leave(caller.own().id, parse_code(body.code), caller)


@router.post("/pairings/collect")
def collect_pairing(app: App, _: Anyone, request: Request, response: Response, body: PairingSecret) -> Begun | None:
    """Null until a browser has approved the secret's code."""
    approver = app.pairings.take(code_of(body.secret.get_secret_value()))
    return begin(app, request, response, approver, "browser", Client()) if approver else None


@router.post("/sign-out", status_code=204)
def sign_out(app: App, caller: SignedIn, response: Response) -> None:
    """Ends this session or token, and returns once all that it had open is closed."""
    app.sessions.sign_out(caller)
    response.headers.append("set-cookie", set_cookie(SESSION_COOKIE, "", 0))
