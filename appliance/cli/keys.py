"""The public keys that verify checkpoints and labels."""

import os

import click

from appliance import paths
from appliance.audit.checkpoints import Keyring
from appliance.audit.shelf import Shelf
from appliance.cli.client import call, is_remote
from appliance.cli.common import read_text
from appliance.errors import ApplianceError, Invalid

key_option = click.option(
    "--key",
    multiple=True,
    metavar="KEY",
    help="What `audit key` printed, or a file with it. It may be given again. Default: the appliance's own.",
)


def reads_files() -> bool:
    """Root on the host reads the record itself, and so needs no daemon."""
    return not is_remote() and os.access(paths.CHAINS, os.R_OK)


def appliances_keys() -> str:
    return Shelf().keys() if reads_files() else "\n".join(call("GET", "audit/keys"))


def keyring(given: tuple[str, ...]) -> Keyring:
    if given:
        # Unlike Path.exists, this takes any text.
        return Keyring.parse(" ".join(read_text(key, 1 << 16) if os.path.exists(key) else key for key in given))  # noqa: PTH110
    try:
        return Keyring.parse(appliances_keys())
    except ApplianceError:
        raise Invalid("give the public key with --key; `appliance audit key` prints it") from None
