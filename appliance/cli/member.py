"""`appliance member`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_json, print_link, print_rows, say
from appliance.names import parse_email

right_argument = click.argument("right", type=click.Choice(["enter", "operator"], case_sensitive=False))


@click.group()
def member() -> None:
    """Manage an organisation's members."""


@member.command()
@click.argument("email")
@click.option(
    "--role", type=click.Choice(["member", "admin", "auditor"], case_sensitive=False), help="Default: member."
)
@click.option("--name", help="The name on their commits. Default: the first part of the email address.")
@org_option
@json_option
def add(email: str, role: str | None, name: str | None, org: str | None, as_json: bool) -> None:
    """Add a member and print their invitation, or change an existing member's role or name."""
    added = call("POST", in_org(org, "members"), {"email": email, "role": role, "name": name})
    if as_json:
        print_json(added)
        return
    say(f"{added['email']} is in {added['org']} as {added['role']}.")
    if added["link"]:
        say(f"Send them this link, which works once:\n{added['link']}")


@member.command()
@click.argument("email")
@org_option
@json_option
def link(email: str, org: str | None, as_json: bool) -> None:
    """Print a one-time link that invites a member, or resets their password."""
    print_link(call("POST", in_org(org, "members", parse_email(email), "link")), as_json)


@member.command()
@click.argument("email")
@right_argument
@org_option
def grant(email: str, right: str, org: str | None) -> None:
    """Let an admin enter other people's workspaces, or make a member an operator."""
    call("PUT", in_org(org, "members", parse_email(email), "rights", right), {"held": True})
    say(f"{parse_email(email)} has the {right} right.")


@member.command()
@click.argument("email")
@right_argument
@org_option
def revoke(email: str, right: str, org: str | None) -> None:
    """Take back what `grant` gave, and close what relied on it."""
    call("PUT", in_org(org, "members", parse_email(email), "rights", right), {"held": False})
    say(f"{parse_email(email)} does not have the {right} right.")


@member.command("list")
@org_option
@json_option
def list_members(org: str | None, as_json: bool) -> None:
    """List members."""
    columns = ["email", "org", "role", "suspended", "signs_in", "rights"]
    print_rows(call("GET", in_org(org, "members")), columns, as_json, "No members.")


@member.command()
@click.argument("email")
@org_option
def suspend(email: str, org: str | None) -> None:
    """End a member's sessions, and keep their workspaces stopped. Their files stay."""
    say(f"Suspended {call('POST', in_org(org, 'members', parse_email(email), 'suspend'))['email']}.")


@member.command()
@click.argument("email")
@org_option
def resume(email: str, org: str | None) -> None:
    """Lift a suspension."""
    say(f"Resumed {call('POST', in_org(org, 'members', parse_email(email), 'resume'))['email']}.")


@member.command()
@click.argument("email")
@org_option
def rm(email: str, org: str | None) -> None:
    """Remove a member who owns no workspace."""
    call("DELETE", in_org(org, "members", parse_email(email)))
    say(f"Removed {parse_email(email)}.")
