"""`appliance approvals`."""

import re

import click

from appliance.approvals import omissions
from appliance.cli.client import call, in_org
from appliance.cli.common import inert, json_option, org_option, print_json, print_rows, say
from appliance.errors import Invalid


def _request_id(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    if not re.fullmatch(r"\w+", text.strip()):
        raise Invalid(f"{text[:80]!r} is not a request's id; see `appliance approvals list`")
    return text.strip()


id_argument = click.argument("request_id", metavar="ID", callback=_request_id)


@click.group()
def approvals() -> None:
    """Decide what workspaces have asked for."""


@approvals.command("list")
@click.option("--all", "decided", is_flag=True, help="Also those decided in the last week.")
@org_option
@json_option
def list_requests(decided: bool, org: str | None, as_json: bool) -> None:
    """List the pending requests."""
    rows = call("GET", in_org(org, "approvals", decided="true" if decided else None))
    print_rows(rows, ["id", "org", "kind", "created", *["state"] * decided, "summary"], as_json, "No requests.")


@approvals.command()
@id_argument
@org_option
@json_option
def show(request_id: str, org: str | None, as_json: bool) -> None:
    """Show a request, with a push's findings and diff, or an agent's command or diff."""
    shown = call("GET", in_org(org, "approvals", request_id))
    if as_json:
        print_json(shown)
    else:
        say(f"{shown['id']} ({shown['state']}): {inert(shown['summary'])}\n\n{shown['detail'] or ''}".rstrip())
        # Last, since a terminal shows the end of a long diff.
        for omission in omissions(shown["detail"] or ""):
            say(f"Not all is shown: {omission}", err=True)


@approvals.command()
@id_argument
@click.option(
    "--scope",
    type=click.Choice(["workspace", "member", "org"], case_sensitive=False),
    default="workspace",
    show_default=True,
    help="Whom the grant is for.",
)
@click.option("--for", "duration", metavar="TIME", help="How long it lasts, like 30m or 7d. Default: for good.")
@click.option("--port", type=click.IntRange(1, 65535), help="Grant this port in place of 80 and 443.")
@org_option
def allow(request_id: str, scope: str, duration: str | None, port: int | None, org: str | None) -> None:
    """Grant a request."""
    body = {"scope": scope, "duration": duration, "port": port}
    say(f"Granted: {call('POST', in_org(org, 'approvals', request_id, 'allow'), body)['rule']}")


@approvals.command()
@id_argument
@org_option
def deny(request_id: str, org: str | None) -> None:
    """Deny a request. Unless it is an agent's, the workspace cannot make it again for a day."""
    call("POST", in_org(org, "approvals", request_id, "deny"))
    say(f"Denied {request_id}.")
