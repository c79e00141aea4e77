"""`appliance install` and `appliance uninstall`."""

import os
import sys
from pathlib import Path

import click
import msgspec

from appliance import paths
from appliance.errors import Forbidden, Invalid, Unavailable


@click.command()
@click.option(
    "-i",
    "--inventory",
    "file",
    type=click.Path(path_type=Path, readable=False),
    metavar="FILE",
    help="What to install, and where. Default: this machine, with the settings it was last installed with.",
)
@click.option("--domain", metavar="NAME", help="The appliance's name, in place of the inventory's.")
@click.option("--check", is_flag=True, help="Show what would change, and change nothing.")
def install(file: Path | None, domain: str | None, check: bool) -> None:
    """Install on this machine, or on the inventory's hosts. It is safe to run again."""
    if sys.platform == "win32":
        raise Unavailable("the installer does not run on Windows: run it on the host, or from Linux or macOS")
    from appliance.install import bootstrap

    if not bootstrap.has_installer_libraries():
        bootstrap.run_with_installer_libraries(sys.argv[1:])

    from appliance.install.inventory import load_inventory, remembered_inventory
    from appliance.install.playbook import apply_roles
    from appliance.install.settings import THIS_MACHINE
    from appliance.install.values import parse_domain

    inventory = load_inventory(file) if file else remembered_inventory()
    if domain is not None:
        settings = msgspec.structs.replace(inventory.settings, domain=parse_domain(domain))
        inventory = msgspec.structs.replace(inventory, settings=settings)
    if THIS_MACHINE in inventory.hosts:
        _require_root()
    apply_roles(inventory, check=check, show=click.echo)


@click.command()
@click.option("--purge", is_flag=True, help="Also delete every workspace, credential, key and the record.")
@click.option("--yes", is_flag=True, help="Do not ask before deleting data.")
def uninstall(purge: bool, yes: bool) -> None:
    """Remove the appliance from this machine. Its data stays for the next install, unless you --purge."""
    _require_root()
    from appliance.install.uninstall import remove_appliance

    if purge and not yes:
        if not sys.stdin.isatty():
            raise Invalid("--purge deletes every workspace and the record for good: add --yes to confirm")
        click.confirm("Delete every workspace, credential, key and the record for good?", abort=True)
    remove_appliance(purge=purge, show=click.echo)
    if not purge:
        click.echo(f"Data is kept in {paths.STATE} and settings in {paths.ETC}; the next install finds both.")


def _require_root() -> None:
    if sys.platform != "linux":
        raise Unavailable("the appliance runs on Linux: list a Linux machine under `hosts` in the inventory")
    if os.geteuid() != 0:
        raise Forbidden("only root can change this machine: run the command again with sudo")
