"""`appliance sso`."""

from typing import Any

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_columns, print_json


@click.group()
def sso() -> None:
    """Let an organisation's members sign in through OpenID Connect."""


def _print(provider: dict[str, Any]) -> None:
    groups = [(f"{role} groups", ", ".join(names)) for role, names in provider["groups"].items()]
    plain = [(key.replace("_", " "), value) for key, value in provider.items() if key not in ("groups", "scopes")]
    print_columns([*plain, ("scopes", " ".join(provider["scopes"])), *groups])


@sso.command("set")
@click.argument("issuer")
@click.option("--client-id", required=True, help="Its secret is the credential `sso`.")
@click.option("--name", default="", help="On the sign-in page. Default: the issuer's host.")
@click.option("--admins", multiple=True, metavar="GROUP", help="A group whose members are admins, or @DOMAIN.")
@click.option("--auditors", multiple=True, metavar="GROUP", help="The same for auditors.")
@click.option("--members", multiple=True, metavar="GROUP", help="The same for members.")
@click.option("--groups-claim", default="groups", show_default=True)
@click.option("--scope", "scopes", multiple=True, help="A further scope to ask for.")
@click.option("--trust-email", is_flag=True, help="Believe addresses that the provider does not mark as verified.")
@org_option
def set_provider(admins: list[str], auditors: list[str], members: list[str], org: str | None, **body: Any) -> None:
    """Choose the provider. With no groups, only people who have been added can sign in, and keep their roles."""
    groups = {"admin": admins, "auditor": auditors, "member": members}
    _print(call("PUT", in_org(org, "sso"), body | {"groups": groups}))
    click.echo("Register the redirect URI at the provider, and give its secret to `appliance credential set sso`.")


@sso.command()
@org_option
@json_option
def show(org: str | None, as_json: bool) -> None:
    """Show the provider and its groups."""
    providers = call("GET", in_org(org, "sso"))
    if as_json:
        print_json(providers)
    elif not providers:
        click.echo("There is no single sign-on. An operator sets it up with `appliance sso set`.")
    for provider in [] if as_json else providers:
        _print(provider)


@sso.command()
@org_option
def rm(org: str | None) -> None:
    """Stop using the provider. Those who came through it then need `appliance member link`."""
    call("DELETE", in_org(org, "sso"))
    click.echo("Single sign-on is off.")
