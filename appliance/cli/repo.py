"""`appliance repo`."""

from typing import Any

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import confirm, json_option, member_option, org_option, print_rows, read_text, say, yes_option
from appliance.names import LARGEST_CREDENTIAL

repositories_argument = click.argument("repositories", nargs=-1, required=True, metavar="OWNER/NAME...")


@click.group()
def repo() -> None:
    """Choose which repositories workspaces may fetch and push. On another host, write HOST/OWNER/NAME."""


def _print_grants(rows: list[dict[str, Any]], if_none: str, as_json: bool = False) -> None:
    shown = rows if as_json else [row | {"member": row["member"] or "everyone"} for row in rows]
    print_rows(shown, ["repository", "org", "member", "access"], as_json, if_none)


@repo.command()
@repositories_argument
@member_option
@click.option("--read-only", is_flag=True, help="Allow fetching alone.")
@click.option("--rewrite", is_flag=True, help="Also allow forcing or deleting the default branch, and changing tags.")
@click.option("--workflows", is_flag=True, help="Also allow changing CI workflows.")
@org_option
def grant(
    repositories: tuple[str, ...], member: str | None, read_only: bool, rewrite: bool, workflows: bool, org: str | None
) -> None:
    """Grant repositories to everyone, or to one member, in place of the grant that they had."""
    body = {"repositories": repositories, "member": member, "write": not read_only}
    _print_grants(call("POST", in_org(org, "repos"), body | {"rewrite": rewrite, "workflows": workflows}), "")


@repo.command()
@repositories_argument
@member_option
@org_option
def revoke(repositories: tuple[str, ...], member: str | None, org: str | None) -> None:
    """End every grant of these repositories, or one member's. Transfers that are under way are cut."""
    left = call("POST", in_org(org, "repos", "remove"), {"repositories": repositories, "member": member})
    say("Revoked. These grants still stand:" if left else "Revoked.")
    if left:
        _print_grants(left, "")


@repo.command("list")
@org_option
@json_option
def list_grants(org: str | None, as_json: bool) -> None:
    """List the grants."""
    _print_grants(
        call("GET", in_org(org, "repos")), "No grants. Make one with `appliance repo grant OWNER/NAME`.", as_json
    )


@repo.command()
@click.argument("owner", metavar="[HOST/]OWNER")
@click.option("--token-stdin", is_flag=True, help="For GitLab or Gitea: read TOKEN or USER:TOKEN from standard input.")
@org_option
def bind(owner: str, token_stdin: bool, org: str | None) -> None:
    """Give a repository owner to an organisation, whose admins can then grant its repositories."""
    token = read_text("-", LARGEST_CREDENTIAL) if token_stdin else None
    bound = call("POST", in_org(org, "repo-owners"), {"owner": owner, "token": token})
    say(f"{bound['owner']} is bound to {bound['org']}. Next: `appliance repo grant {bound['owner']}/NAME`.")


@repo.command()
@click.argument("owner", metavar="[HOST/]OWNER")
@org_option
@yes_option
def unbind(owner: str, org: str | None, yes: bool) -> None:
    """Take a repository owner from its organisation."""
    confirm(f"Unbind {owner}, and end every grant of its repositories?", yes)
    call("POST", in_org(org, "repo-owners", "remove"), {"owner": owner})
    say(f"Unbound {owner}.")


@repo.command()
@org_option
@json_option
def owners(org: str | None, as_json: bool) -> None:
    """List the repository owners that are bound."""
    if_none = "No owner is bound. Bind one with `appliance repo bind OWNER`."
    print_rows(call("GET", in_org(org, "repo-owners")), ["owner", "org", "credential"], as_json, if_none)
