"""`appliance login`, `logout` and `whoami`."""

import os
import sys
import time
from contextlib import suppress
from secrets import token_urlsafe
from typing import Any

import click

from appliance.cli import sign_in
from appliance.cli.client import call
from appliance.cli.common import inert, json_option, org_option, print_columns, print_json, read_text, say
from appliance.cli.exchange import ask
from appliance.cli.pinning import settle_trust
from appliance.cli.refusals import Incomplete
from appliance.cli.sign_in import SignIn
from appliance.door.pairing import code_of
from appliance.errors import ApplianceError, Invalid, Unauthenticated, Unavailable

PAIRING_SECONDS = 600
_PROMPTS = {"code": "Code from your authenticator app", "org": "Organisation"}


def _open_browser(url: str) -> None:
    import webbrowser

    # Without a display, this would start a text browser on our own terminal.
    if sys.stderr.isatty() and (sys.platform != "linux" or os.environ.keys() & {"DISPLAY", "WAYLAND_DISPLAY"}):
        webbrowser.open(url)


def _by_browser(to: SignIn) -> Any:
    secret, deadline = token_urlsafe(32), time.monotonic() + PAIRING_SECONDS
    begun = ask(to, "POST", "pairings/collect", {"secret": secret})
    # The code is typed and not part of the address, so that nobody can be sent a link that signs someone else in.
    say(f"Open {to.origin}/cli and type this code there:\n\n    {code_of(secret)}\n\nWaiting...", err=True)
    _open_browser(f"{to.origin}/cli")
    while not begun:
        if time.monotonic() > deadline:
            raise Unauthenticated(f"the code was not typed within {PAIRING_SECONDS // 60} minutes; run this again")
        time.sleep(1)
        with suppress(Unavailable):
            begun = ask(to, "POST", "pairings/collect", {"secret": secret})
    return begun


def _by_password(to: SignIn, email: str, from_stdin: bool, given: dict[str, str | None]) -> Any:
    if from_stdin:
        password = read_text("-", 4096).removesuffix("\n").removesuffix("\r")
    elif sys.stdin.isatty():
        password = click.prompt("Password", hide_input=True, err=True)
    else:
        raise Invalid("there is no terminal to type the password on; add --password-stdin")
    devices, whose = sign_in.known(to.origin).get("devices", {}), email.strip().lower()
    body = {"email": email, "password": password, "device": devices.get(whose, "")}
    while True:
        try:
            begun = ask(to, "POST", "sign-in", body | given)
        except Incomplete as error:
            if error.needs not in _PROMPTS or given[error.needs]:
                raise
            if not sys.stdin.isatty():
                raise Unauthenticated(f"{error}; give it with --{error.needs}") from None
            say(str(error), err=True)
            given[error.needs] = click.prompt(_PROMPTS[error.needs], err=True)
        else:
            sign_in.remember(to.origin, devices=devices | {whose: begun["device"]})
            return begun


def _standing(identity: dict[str, Any]) -> str:
    member = [f"{identity['role']} of {identity['org']}"] if identity["org"] else []
    return inert(" and ".join(member + ["operator"] * identity["operator"]))


@click.command()
@click.argument("url", required=False)
@click.option("--email", metavar="EMAIL", help="Sign in with a password, and not through the browser.")
@click.option("--password-stdin", is_flag=True, help="Read the password from standard input.")
@click.option("--code", help="From the authenticator app, if the account has one.")
@org_option
@click.option("--fingerprint", metavar="SHA256", help="Trust the appliance's CA if this is its fingerprint.")
@click.option("--new-ca", is_flag=True, help="Set aside the CA that was pinned, and confirm the present one.")
def login(
    url: str | None,
    email: str | None,
    password_stdin: bool,
    code: str | None,
    org: str | None,
    fingerprint: str | None,
    new_ca: bool,
) -> None:
    """Sign in to the appliance at URL, or again to the last one. The other commands then go there."""
    if (password_stdin or code or org) and not email:
        raise Invalid("--password-stdin, --code and --org go with --email")
    before = sign_in.stored()
    if not (url := url or os.environ.get("APPLIANCE_URL") or (before and before.origin)):
        raise Invalid("name the appliance: `appliance login https://appliance.example.com`")
    to = settle_trust(sign_in.parse_origin(url), fingerprint, new_ca)
    begun = _by_password(to, email, password_stdin, {"code": code, "org": org}) if email else _by_browser(to)
    sign_in.store(to._replace(token=begun["token"]))
    say(f"Signed in to {to.origin} as {inert(begun['identity']['email'])}, {_standing(begun['identity'])}.")
    if os.environ.get("APPLIANCE_TOKEN"):
        say("APPLIANCE_TOKEN is set, and is used instead until you unset it.", err=True)


@click.command()
def logout() -> None:
    """End the stored sign-in, here and on the appliance. Its CA stays pinned."""
    if not (to := sign_in.stored()):
        say("You are not signed in.")
        return
    sign_in.forget()
    try:
        with suppress(Unauthenticated):
            ask(to, "POST", "sign-out")
    except ApplianceError as error:
        raise Unavailable(
            f"the sign-in is gone from this machine, but lasts on the appliance until it expires: {error}"
        ) from None
    say(f"Signed out of {to.origin}.")


@click.command()
@json_option
def whoami(as_json: bool) -> None:
    """Show which appliance the commands go to, and as whom."""
    identity, to = call("GET", "me"), sign_in.current()
    if as_json:
        print_json(identity | {"url": to and to.origin})
        return
    rows = {
        "account": identity["email"],
        "role": _standing(identity),
        "appliance": to.origin if to else "this host, as root",
        "scopes": ", ".join(identity["scopes"]),
        "expires": identity["expires"],
    }
    print_columns(row for row in rows.items() if row[1])
