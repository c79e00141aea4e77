"""`appliance template` and `appliance dotfiles`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import Name, json_option, org_option, print_json, print_rows, say
from appliance.errors import Invalid

name_argument = click.argument("name", type=Name("template"))
whose_option = click.option("--member", metavar="EMAIL", help="For root on the host: whose they are.")


@click.group()
def template() -> None:
    """Keep ready-made choices for new workspaces."""


@template.command("set")
@name_argument
@click.option("--description", default="", help="Shown beside its name.")
@click.option("--repo", metavar="URL", help="A repository to clone, whose dev container is applied.")
@click.option("--image", help="One of the organisation's images.")
@click.option("--devcontainer", metavar="PATH|none", help="Which devcontainer.json of the repository.")
@click.option("--size", help="One of the organisation's sizes.")
@click.option("--env", "-e", multiple=True, metavar="NAME=VALUE", help="A variable, which every member can read.")
@click.option("--command", help="A shell command to run once in each new workspace.")
@org_option
def set_template(name: str, env: tuple[str, ...], org: str | None, **choices: str | None) -> None:
    """Make a template, or replace it as a whole."""
    if not all("=" in each for each in env):
        raise Invalid("--env takes NAME=VALUE")
    call("PUT", in_org(org, "templates", name), {**choices, "env": dict(each.split("=", 1) for each in env)})
    say(f"Saved {name}. Use it with `appliance ws create NAME --template {name}`.")


@template.command("list")
@org_option
@json_option
def list_templates(org: str | None, as_json: bool) -> None:
    """List templates."""
    columns = ["name", "org", "repo", "image", "size", "description"]
    print_rows(call("GET", in_org(org, "templates")), columns, as_json, "No templates. An admin makes them.")


@template.command("rm")
@name_argument
@org_option
def remove_template(name: str, org: str | None) -> None:
    """Remove a template. Workspaces that were created from it stay."""
    call("DELETE", in_org(org, "templates", name))
    say(f"Removed {name}.")


@click.group()
def dotfiles() -> None:
    """Have your own settings in each new workspace."""


@dotfiles.command("set")
@click.argument("repo")
@click.option("--command", default="", help="Run this in the clone, in place of its install script.")
@whose_option
@org_option
def set_dotfiles(repo: str, command: str, member: str | None, org: str | None) -> None:
    """Name your dotfiles' repository, which must be public or granted to you."""
    call("PUT", in_org(org, "dotfiles", member=member), {"repo": repo, "command": command})
    say("New workspaces will have these dotfiles.")


@dotfiles.command()
@whose_option
@org_option
@json_option
def show(member: str | None, org: str | None, as_json: bool) -> None:
    """Show which dotfiles new workspaces get."""
    found = call("GET", in_org(org, "dotfiles", member=member))
    if as_json:
        print_json(found)
    else:
        rows = [found] if found["repo"] else []
        print_rows(rows, ["repo", "command"], False, "No dotfiles. Name them with `appliance dotfiles set REPO`.")


@dotfiles.command("rm")
@whose_option
@org_option
def remove_dotfiles(member: str | None, org: str | None) -> None:
    """Stop installing dotfiles. Workspaces that have them keep them."""
    call("DELETE", in_org(org, "dotfiles", member=member))
    say("New workspaces will have no dotfiles.")
