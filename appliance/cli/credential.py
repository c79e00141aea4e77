"""`appliance credential`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import Name, inert, json_option, org_option, print_rows, read_secret, say
from appliance.names import (
    GIT_CREDENTIAL_PREFIX,
    MODEL_CREDENTIAL_PREFIX,
    PROVIDER_CREDENTIALS,
    PROXY_CREDENTIAL,
    REGISTRY_CREDENTIAL_PREFIX,
    WEBHOOK_CREDENTIAL,
)


@click.group()
def credential() -> None:
    """Store secrets that workspaces never see. No command prints one."""


@credential.command("set")
@click.argument("name", type=Name("credential"))
@click.argument("misplaced", nargs=-1, metavar="")
@org_option
def set_credential(name: str, misplaced: tuple[str, ...], org: str | None) -> None:
    """Store the value that is given on standard input, or typed at a prompt.

    A model provider's key is tried first, and refused if the provider rejects it.
    """
    value = read_secret(f"Value of {name}", misplaced)
    stored = call("PUT", in_org(org, "credentials", name), {"value": value})
    say(f"Stored {name}." if stored["changed"] else f"{name} is unchanged.")
    spent = (*PROVIDER_CREDENTIALS, PROXY_CREDENTIAL, WEBHOOK_CREDENTIAL)
    if name not in spent and not name.startswith(
        (MODEL_CREDENTIAL_PREFIX, GIT_CREDENTIAL_PREFIX, REGISTRY_CREDENTIAL_PREFIX)
    ):
        say(f"Warning: nothing uses {name}. The appliance uses {', '.join(spent)} and model-ENDPOINT.", err=True)
    if stored["unchecked"]:
        say(f"Warning: the {name} key could not be checked: {inert(stored['unchecked'])}", err=True)


@credential.command("list")
@org_option
@json_option
def list_credentials(org: str | None, as_json: bool) -> None:
    """List the names of the stored credentials."""
    print_rows(call("GET", in_org(org, "credentials")), ["name", "org", "updated"], as_json, "No credentials.")


@credential.command()
@click.argument("name", type=Name("credential"))
@org_option
def rm(name: str, org: str | None) -> None:
    """Remove a credential."""
    call("DELETE", in_org(org, "credentials", name))
    say(f"Removed {name}.")
