"""`appliance org`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import Name, json_option, print_rows, say


@click.group()
def org() -> None:
    """Manage organisations. Each has its own network, policy, credentials and record."""


@org.command()
@click.argument("name")
def create(name: str) -> None:
    """Create an organisation under the default policy."""
    say(f"Created organisation {call('POST', 'orgs', {'name': name})['name']}.")


@org.command("list")
@json_option
def list_orgs(as_json: bool) -> None:
    """List the organisations."""
    print_rows(call("GET", "orgs"), ["name", "members", "workspaces", "created"], as_json, "No organisations.")


@org.command()
@click.argument("name", type=Name("organisation"))
def rm(name: str) -> None:
    """Remove an organisation that has no workspaces, with its members and credentials. Its record stays."""
    call("DELETE", in_org(name))
    say(f"Removed organisation {name}.")
