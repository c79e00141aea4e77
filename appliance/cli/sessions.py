"""`appliance session` and `appliance token`."""

from typing import Any

import click

from appliance.cli.client import call, in_org, quoted
from appliance.cli.common import json_option, org_option, print_json, print_rows, say
from appliance.errors import Conflict, Invalid, NotFound
from appliance.policy.roles import SCOPES

member_option = click.option("--member", metavar="EMAIL", help="This member's, in place of your own.")


@click.group()
def session() -> None:
    """List and revoke sign-ins: of browsers, command lines and tokens."""


@session.command("list")
@member_option
@org_option
@json_option
def list_sessions(member: str | None, org: str | None, as_json: bool) -> None:
    """List your sessions. Root sees everyone's."""
    columns = ["id", "email", "kind", "address", "created", "expires", "current"]
    print_rows(call("GET", in_org(org, "sessions", member=member)), columns, as_json, "No sessions.")


@session.command("revoke")
@click.argument("session_id", metavar="[ID]", required=False)
@click.option("--member", metavar="EMAIL", help="All of this member's sessions and tokens, in place of an ID.")
@org_option
def revoke_session(session_id: str | None, member: str | None, org: str | None) -> None:
    """End a session, and close all that it has open."""
    if bool(session_id) == bool(member):
        raise Invalid("give either a session's id, from `appliance session list`, or --member EMAIL")
    call("DELETE", f"sessions/{quoted(session_id)}" if session_id else in_org(org, "sessions", member=member))
    say(f"Revoked {session_id or f'every session and token of {member}'}.")


@click.group()
def token() -> None:
    """Make API tokens for scripts and CI. One can do what its scopes leave of its maker's role."""


def _tokens(org: str | None, member: str | None) -> list[dict[str, Any]]:
    return [row for row in call("GET", in_org(org, "sessions", member=member)) if row["kind"] == "token"]


@token.command()
@click.argument("name")
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    default=["read"],
    metavar="SCOPE",
    help="; ".join(f"{name}: {what}" for name, what in SCOPES.items()) + ". Give several with commas. Default: read.",
)
@click.option("--for", "duration", default="30d", show_default=True, metavar="TIME", help="Up to a year.")
@json_option
def create(name: str, scopes: tuple[str, ...], duration: str, as_json: bool) -> None:
    """Make a token, and print it this once."""
    wanted = " ".join(scopes).replace(",", " ").split()
    made = call("POST", "tokens", {"name": name, "scopes": wanted, "duration": duration})
    if as_json:
        print_json(made)
    else:
        say(made["token"])
        say(f"Its scopes are {', '.join(made['scopes'])}, until {made['expires']}. It is not shown again.", err=True)


@token.command("list")
@member_option
@org_option
@json_option
def list_tokens(member: str | None, org: str | None, as_json: bool) -> None:
    """List your tokens. Root sees everyone's."""
    if_none = "No tokens. Make one with `appliance token create NAME`."
    print_rows(_tokens(org, member), ["id", "name", "email", "scopes", "created", "expires"], as_json, if_none)


@token.command("revoke")
@click.argument("which", metavar="NAME|ID")
@member_option
@org_option
def revoke_token(which: str, member: str | None, org: str | None) -> None:
    """End a token, and close all that it has open."""
    found = [row for row in _tokens(org, member) if which.strip().lower() in (row["id"], row["name"])]
    if not found:
        raise NotFound(f"there is no token {which[:80]!r}; see `appliance token list`")
    if len(found) > 1:
        raise Conflict(f"{len(found)} tokens have that name; give an id from `appliance token list`")
    call("DELETE", f"sessions/{quoted(found[0]['id'])}")
    say(f"Revoked {found[0]['name']}.")
