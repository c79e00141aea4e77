"""`appliance ws`."""

import sys

import click

from appliance.cli.client import ANSWER_SECONDS, call, in_org
from appliance.cli.common import Name, confirm, json_option, org_option, print_json, print_rows, yes_option
from appliance.errors import Invalid

name_argument = click.argument("name", type=Name("workspace"))


@click.group()
def ws() -> None:
    """Create and use workspaces."""


@ws.command()
@name_argument
@click.option("--owner", metavar="EMAIL", help="The member whose policy it follows. Default: the operator.")
@click.option("--repo", metavar="URL", help="A repository to clone into the home folder: its address, or OWNER/NAME.")
@org_option
@json_option
def create(name: str, owner: str | None, repo: str | None, org: str | None, as_json: bool) -> None:
    """Create a workspace, and return once it can run a command."""
    body = {"name": name, "owner": owner, "repo": repo}
    created = call("POST", in_org(org, "workspaces"), body, seconds=None if repo else ANSWER_SECONDS)
    if as_json:
        print_json(created)
    else:
        click.echo(f"Created {name} in {created['org']}. Open it with `appliance ws shell {name}`.")


@ws.command("list")
@org_option
@json_option
def list_workspaces(org: str | None, as_json: bool) -> None:
    """List workspaces."""
    rows = call("GET", in_org(org, "workspaces"))
    columns = ["name", "org", "owner", "state", "created", *(["problem"] * any(row["problem"] for row in rows))]
    print_rows(rows, columns, as_json, "No workspaces. Make one with `appliance ws create NAME`.")


@ws.command()
@name_argument
@org_option
def start(name: str, org: str | None) -> None:
    """Start a stopped workspace."""
    call("POST", in_org(org, "workspaces", name, "start"))
    click.echo(f"{name} is running.")


@ws.command()
@name_argument
@org_option
def stop(name: str, org: str | None) -> None:
    """Stop a workspace. Its files stay."""
    call("POST", in_org(org, "workspaces", name, "stop"))
    click.echo(f"{name} is stopped.")


@ws.command()
@name_argument
@org_option
@yes_option
def rm(name: str, org: str | None, yes: bool) -> None:
    """Remove a workspace and all its files."""
    found = call("GET", in_org(org, "workspaces", name))
    confirm(f"Remove {name} of {found['org']}, with all its files?", yes)
    call("DELETE", in_org(found["org"], "workspaces", name))
    click.echo(f"Removed {name}.")


def _attach(org: str | None, name: str, command: list[str], env: tuple[str, ...], terminal: bool) -> None:
    from appliance.cli.terminal import run_attached

    for assignment in env:
        if "=" not in assignment:
            raise Invalid(f"--env takes NAME=VALUE, and {assignment[:80]!r} has no `=`")
    variables = dict(assignment.split("=", 1) for assignment in env)
    sys.exit(run_attached(call("GET", in_org(org, "workspaces", name))["id"], command, variables, terminal))


@ws.command("exec")
@name_argument
@click.argument("command", nargs=-1, required=True, metavar="-- COMMAND...")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="Set a variable for the command.")
@click.option("--tty", "-t", is_flag=True, help="Run it on a terminal.")
@org_option
def exec_command(name: str, command: tuple[str, ...], env: tuple[str, ...], tty: bool, org: str | None) -> None:
    """Run a command as the workspace's user, passing on its input, output, signals and exit status."""
    _attach(org, name, list(command), env, tty)


@ws.command()
@name_argument
@org_option
def shell(name: str, org: str | None) -> None:
    """Open a login shell."""
    _attach(org, name, [], (), sys.stdin.isatty())
