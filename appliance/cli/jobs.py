"""Following a long step, and the `ws` commands that start or show one."""

from typing import Any

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import confirm, name_argument, org_option, say, yes_option
from appliance.errors import Conflict


def follow(job: dict[str, Any], err: bool = True) -> str | None:
    """Print its log until it ends. Return why it failed."""
    position = 0
    while True:
        progress = call("GET", in_org(job["org"], "jobs", job["id"], after=str(position)))
        if progress["log"]:
            say(progress["log"].removesuffix("\n"), err=err)
        elif progress["state"] != "running":
            problem: str | None = progress["problem"]
            return problem
        position = progress["next"]


def follow_or_cancel(job: dict[str, Any]) -> str | None:
    try:
        return follow(job)
    except KeyboardInterrupt:
        call("POST", in_org(job["org"], "jobs", job["id"], "cancel"))
        raise


def follow_setup(job: dict[str, Any]) -> None:
    if problem := follow_or_cancel(job):
        name = job["subject"]
        raise Conflict(
            f"{name} is not fully set up: {problem}\n"
            f"It opens all the same: `appliance ws shell {name}`. `appliance ws log {name}` shows this again."
        )


@click.command("log")
@name_argument
@org_option
def show_log(name: str, org: str | None) -> None:
    """Show how a workspace was set up and last started, following what is still under way."""
    found = call("GET", in_org(org, "jobs", workspace=name))
    if not found:
        say(f"{name} needed no setting up.")
    for job in found:
        if problem := follow(job, err=False):
            say(f"Failed: {problem}")


@click.command()
@name_argument
@click.option("--devcontainer", metavar="PATH", help="Another devcontainer.json of the repository, from now on.")
@click.option("--no-cache", is_flag=True, help="Pull or build the image even if nothing has changed.")
@org_option
@yes_option
def rebuild(name: str, devcontainer: str | None, no_cache: bool, org: str | None, yes: bool) -> None:
    """Apply the repository's devcontainer.json as it is now in the workspace."""
    confirm(f"Rebuild {name}? If its image changes, it restarts and only its home folder is kept.", yes)
    body = {"cache": not no_cache, "devcontainer": devcontainer}
    follow_setup(call("POST", in_org(org, "workspaces", name, "rebuild"), body))
    say(f"Rebuilt {name}.")
