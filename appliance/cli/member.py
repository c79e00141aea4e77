"""`appliance member`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_rows
from appliance.names import parse_email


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
def add(email: str, role: str | None, name: str | None, org: str | None) -> None:
    """Add a member, or change an existing member's role or name."""
    added = call("POST", in_org(org, "members"), {"email": email, "role": role, "name": name})
    click.echo(f"{added['email']} is in {added['org']} as {added['role']}.")


@member.command("list")
@org_option
@json_option
def list_members(org: str | None, as_json: bool) -> None:
    """List members."""
    print_rows(call("GET", in_org(org, "members")), ["email", "org", "role", "suspended"], as_json, "No members.")


@member.command()
@click.argument("email")
@org_option
def suspend(email: str, org: str | None) -> None:
    """Stop a member's workspaces, and keep them stopped. Their files stay."""
    click.echo(f"Suspended {call('POST', in_org(org, 'members', parse_email(email), 'suspend'))['email']}.")


@member.command()
@click.argument("email")
@org_option
def resume(email: str, org: str | None) -> None:
    """Lift a suspension."""
    click.echo(f"Resumed {call('POST', in_org(org, 'members', parse_email(email), 'resume'))['email']}.")


@member.command()
@click.argument("email")
@org_option
def rm(email: str, org: str | None) -> None:
    """Remove a member who owns no workspace."""
    call("DELETE", in_org(org, "members", parse_email(email)))
    click.echo(f"Removed {parse_email(email)}.")
