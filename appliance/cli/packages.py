"""`appliance packages`."""

import sys

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_rows, read_text, say
from appliance.names import LARGEST_CREDENTIAL

selectors = click.argument("names", nargs=-1, required=True, metavar="NAME[@VERSION]...")
reason_option = click.option("--reason", default="", help="Why. It goes on the record.")


@click.group()
def packages() -> None:
    """See who fetched a package, block releases, and store private registries' logins.

    A package is NAME or NAME@VERSION, with a prefix like npm: or pypi: for one registry. A name may end in *.
    Publishing, decryption and the minimum age are the `packages.` settings of `appliance policy`.
    """


@packages.command()
@click.argument("package", metavar="NAME[@VERSION]")
@org_option
@json_option
def who(package: str, org: str | None, as_json: bool) -> None:
    """List the members and workspaces that fetched it, and when."""
    found = call("GET", in_org(org, "packages", "fetches", package=package))
    columns = ["registry", "package", "version", "member", "workspace", "org", "first", "last", "times"]
    print_rows(found["fetches"], columns, as_json, "The record has no fetch of it.")
    for gap in found["gaps"]:
        say(gap, err=True)


@packages.command("list")
@org_option
@json_option
def list_registries(org: str | None, as_json: bool) -> None:
    """List the registries' hosts, and how each is served."""
    columns = ["host", "org", "registries", "mode", "has_login"]
    print_rows(call("GET", in_org(org, "packages", "registries")), columns, as_json, "No registries.")


@packages.command()
@org_option
@json_option
def rules(org: str | None, as_json: bool) -> None:
    """List the blocks, and the exemptions from the minimum age."""
    columns = ["kind", "package", "org", "added_by", "added", "reason"]
    print_rows(call("GET", in_org(org, "packages", "rules")), columns, as_json, "No rules.")


@packages.command()
@selectors
@reason_option
@org_option
def block(names: tuple[str, ...], reason: str, org: str | None) -> None:
    """Hide releases from resolvers, and refuse their files. Whoever is refused is told the reason."""
    call("POST", in_org(org, "packages", "rules"), {"kind": "block", "packages": names, "reason": reason})
    say("Blocked. Copies that workspaces already have stay; `appliance packages who` lists them.")


@packages.command()
@selectors
@org_option
def unblock(names: tuple[str, ...], org: str | None) -> None:
    """Remove blocks."""
    call("POST", in_org(org, "packages", "rules", "remove"), {"kind": "block", "packages": names})
    say("Removed.")


@packages.command()
@selectors
@reason_option
@org_option
def exempt(names: tuple[str, ...], reason: str, org: str | None) -> None:
    """Let releases through however new they are. A block still holds."""
    call("POST", in_org(org, "packages", "rules"), {"kind": "exempt", "packages": names, "reason": reason})
    say("Exempt from packages.min_age.")


@packages.command()
@selectors
@org_option
def unexempt(names: tuple[str, ...], org: str | None) -> None:
    """Remove exemptions."""
    call("POST", in_org(org, "packages", "rules", "remove"), {"kind": "exempt", "packages": names})
    say("Removed.")


@packages.command()
@click.argument("host")
@org_option
def login(host: str, org: str | None) -> None:
    """Store a private registry's token or user:password, from standard input or a prompt. Use one that only reads."""
    if sys.stdin.isatty():
        secret = click.prompt("Token, or user:password", hide_input=True, err=True)
    else:
        secret = read_text("-", LARGEST_CREDENTIAL)
    call("POST", in_org(org, "packages", "logins"), {"host": host, "secret": secret})
    say(f"Stored. It is added to reads of packages at {host} over HTTPS, and no workspace sees it.")


@packages.command()
@click.argument("host")
@org_option
def logout(host: str, org: str | None) -> None:
    """Remove a registry's login."""
    call("POST", in_org(org, "packages", "logins", "remove"), {"host": host})
    say("Removed.")
