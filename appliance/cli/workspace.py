"""`appliance ws`."""

import sys

import click

from appliance.cli import jobs, volumes
from appliance.cli.client import ANSWER_SECONDS, call, in_org, is_remote
from appliance.cli.common import (
    Name,
    json_option,
    name_argument,
    org_option,
    print_json,
    print_rows,
    say,
)
from appliance.errors import Invalid

port_type = click.IntRange(1, 65535)


@click.group(commands=[*volumes.COMMANDS, jobs.show_log, jobs.rebuild])
def ws() -> None:
    """Create and use workspaces."""


@ws.command()
@name_argument
@click.option("--owner", metavar="EMAIL", help="The member whose policy it follows. Default: you.")
@click.option("--repo", metavar="URL", help="A repository to clone into the home folder: its address, or OWNER/NAME.")
@click.option("--size", type=Name("size"), help="One of those that `appliance size list` shows.")
@click.option("--image", help="One of the organisation's images. It wins over a dev container's.")
@click.option("--template", help="One of the organisation's templates. The other options win over it.")
@click.option("--devcontainer", metavar="PATH|none", help="Which devcontainer.json of the repository to apply.")
@click.option("--no-wait", is_flag=True, help="Leave the dev container and dotfiles to be set up in the background.")
@org_option
@json_option
def create(name: str, no_wait: bool, org: str | None, as_json: bool, **choices: str | None) -> None:
    """Create a workspace, and return once it is set up and can run a command."""
    slow = choices["repo"] or choices["template"]
    if slow and sys.stderr.isatty():
        say(f"Cloning {choices['repo']}" if choices["repo"] else "Creating the workspace", err=True)
    body = {"name": name, "wait": False, **choices}
    created = call("POST", in_org(org, "workspaces"), body, seconds=None if slow else ANSWER_SECONDS)
    if created["setup"] and not no_wait:
        jobs.follow_setup(created["setup"])
        created = call("GET", in_org(created["org"], "workspaces", name))
    if as_json:
        print_json(created)
    else:
        say(f"Created {name} in {created['org']}. Open it with `appliance ws shell {name}`.")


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
    say(f"{name} is running.")


@ws.command()
@name_argument
@org_option
def stop(name: str, org: str | None) -> None:
    """Stop a workspace. Its files stay."""
    call("POST", in_org(org, "workspaces", name, "stop"))
    say(f"{name} is stopped.")


def _attach(org: str | None, name: str, command: list[str], env: tuple[str, ...], terminal: bool) -> None:
    for assignment in env:
        if "=" not in assignment:
            raise Invalid(f"--env takes NAME=VALUE, and {assignment[:80]!r} has no `=`")
    variables = dict(assignment.split("=", 1) for assignment in env)
    if is_remote():
        from appliance.cli.remote_terminal import run_remotely

        sys.exit(run_remotely(in_org(org, "workspaces", name, "stream"), command, variables, terminal))
    found = call("GET", in_org(org, "workspaces", name))
    if found["state"] in ("stopped", "starting", "failed"):
        call("POST", in_org(found["org"], "workspaces", name, "start"))
    from appliance.cli.terminal import run_attached

    sys.exit(run_attached(found["id"], command, variables, terminal))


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


@ws.command()
@click.argument("sources", nargs=-1, required=True, metavar="SRC...")
@click.argument("destination", metavar="DST")
@click.option(
    "--recursive", "-r", is_flag=True, expose_value=False, help="Accepted from habit. Folders need no option."
)
@org_option
@json_option
def cp(sources: tuple[str, ...], destination: str, org: str | None, as_json: bool) -> None:
    """Copy files and folders into or out of a workspace. Write its side as NAME:PATH.

    \b
    appliance ws cp notes.txt demo:
    appliance ws cp demo:app/dist .
    """
    from appliance.cli.copying import copy

    copy(sources, destination, org, as_json)


@ws.command()
@name_argument
@click.option("--port", type=port_type, help="This port's preview, in place of the editor.")
@org_option
@json_option
def url(name: str, port: int | None, org: str | None, as_json: bool) -> None:
    """Print the address of VS Code in the browser, or of a preview."""
    found = call("GET", in_org(org, "workspaces", name, "ports", *([str(port)] if port else [])))
    address = found["url" if port else "editor"]
    if as_json:
        print_json(found if port else {"url": address})
    else:
        say(address)


@ws.command()
@name_argument
@org_option
@json_option
def ports(name: str, org: str | None, as_json: bool) -> None:
    """List the ports that are listened on or shared, with their previews."""
    rows = call("GET", in_org(org, "workspaces", name, "ports"))["ports"]
    print_rows(rows, ["port", "listening", "shared", "url"], as_json, f"Nothing is listening in {name}.")


@ws.command()
@name_argument
@click.argument("port", type=port_type)
@org_option
def share(name: str, port: int, org: str | None) -> None:
    """Let everyone in the organisation open a port's preview."""
    call("PUT", in_org(org, "workspaces", name, "ports", str(port), "shared"))
    say(f"Shared with the organisation: {call('GET', in_org(org, 'workspaces', name, 'ports', str(port)))['url']}")


@ws.command()
@name_argument
@click.argument("port", type=port_type)
@org_option
def unshare(name: str, port: int, org: str | None) -> None:
    """Make a port's preview private again, and close the others' connections to it."""
    call("DELETE", in_org(org, "workspaces", name, "ports", str(port), "shared"))
    say(f"Port {port} of {name} is private.")
