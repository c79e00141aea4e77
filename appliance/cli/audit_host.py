"""The `appliance audit` commands that look after the record. Those that change something are root's alone."""

import click

from appliance import paths
from appliance.cli.client import call
from appliance.cli.common import Name, confirm, json_option, print_rows, read_text, yes_option
from appliance.cli.keys import reads_files
from appliance.errors import Forbidden, Invalid
from appliance.names import LARGEST_CREDENTIAL


def _require_root() -> None:
    if not reads_files():
        raise Forbidden("only root on the appliance's host can do this; run it there with sudo, and not signed in")


@click.command("rotate-key")
@yes_option
def rotate_key(yes: bool) -> None:
    """Replace the key that signs checkpoints and labels. What the old one signed still verifies."""
    from appliance.audit.shelf import Shelf
    from appliance.wire import hostd

    _require_root()
    confirm("Destroy the signing key and make a new one? Whoever verifies will need the new public key.", yes)
    hostd.ask(hostd.RotateKey(), hostd.Done)
    click.echo(Shelf().keys())


@click.command()
def reindex() -> None:
    """Build the index again from the chains. Searches say that it is catching up until it has."""
    from appliance.audit import index

    _require_root()
    (paths.INDEX / index.FILE).unlink(missing_ok=True)
    click.echo("The index is being built again.")


@click.group()
def forward() -> None:
    """Look after the collectors that the inventory names under `record.forward`."""


@forward.command("list")
@json_option
def list_collectors(as_json: bool) -> None:
    """Show how far each collector has got."""
    columns = ["name", "address", "waiting", "delivered", "problem"]
    print_rows(call("GET", "audit/collectors"), columns, as_json, "No collectors: nothing leaves this host.")


@forward.command()
@click.argument("name", type=Name("collector"))
@click.option("--remove", is_flag=True, help="Remove it.")
def secret(name: str, remove: bool) -> None:
    """Store a collector's secret, from standard input.

    For a webhook it is the Authorization header, like `Bearer TOKEN`. For syslog it is a client certificate with its
    key, in PEM. Under the name `proxy`, it is user:password for the company proxy.
    """
    import sys

    from appliance.wire import hostd

    _require_root()
    value = None
    if not remove:
        typed = click.prompt("Secret", hide_input=True, err=True) if sys.stdin.isatty() else None
        if not (value := (typed or read_text("-", LARGEST_CREDENTIAL)).strip().replace("\r\n", "\n").encode()):
            raise Invalid("standard input is empty; pipe the secret in, or give --remove")
    hostd.ask(hostd.SetCollectorSecret(name, value), hostd.Done)
    click.echo(f"{'Removed' if remove else 'Stored'} the secret of {name}.")
