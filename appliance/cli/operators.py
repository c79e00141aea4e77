"""`appliance operator`."""

import click

from appliance.cli.client import call, quoted
from appliance.cli.common import json_option, print_link, print_rows, say
from appliance.names import parse_email


@click.group()
def operator() -> None:
    """Manage the people who run the appliance. Root on the host is always one."""


@operator.command("list")
@json_option
def list_operators(as_json: bool) -> None:
    """List the operators."""
    if_none = "Only root is an operator. Make another with `appliance operator link`."
    print_rows(call("GET", "operators"), ["email", "org", "role", "enters", "second_factor"], as_json, if_none)


@operator.command()
@click.argument("email", required=False)
@json_option
def link(email: str | None, as_json: bool) -> None:
    """Print a one-time link that makes a new operator, or with EMAIL resets that operator's password."""
    print_link(call("POST", "operators/links", {"email": email}), as_json)


@operator.command()
@click.argument("email")
def rm(email: str) -> None:
    """Take the operator right away. A member stays a member, and any other account is removed."""
    call("PUT", f"operators/{quoted(parse_email(email))}/rights/operator", {"held": False})
    say(f"{parse_email(email)} is no longer an operator.")
