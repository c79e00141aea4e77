"""`appliance size` and `appliance quota`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import Name, json_option, org_option, print_rows, say
from appliance.text import show_size

size_argument = click.argument("name", type=Name("size"))


@click.group()
def size() -> None:
    """Choose the sizes that workspaces can have."""


@size.command("list")
@org_option
@json_option
def list_sizes(org: str | None, as_json: bool) -> None:
    """List the sizes."""
    rows = call("GET", in_org(org, "sizes"))
    shown = [
        row
        | {"cpus": f"{row['cpus']:g}", "memory": show_size(row["memory_bytes"]), "disk": show_size(row["disk_bytes"])}
        for row in rows
    ]
    print_rows(rows if as_json else shown, ["name", "cpus", "memory", "disk"], as_json, "")


@size.command("set")
@size_argument
@click.option("--cpus", type=click.FloatRange(0.1, 1024), help="Like 4 or 0.5.")
@click.option("--memory", metavar="SIZE", help="Like 8G.")
@click.option("--disk", metavar="SIZE", help="Like 50G.")
@org_option
def set_size(name: str, cpus: float | None, memory: str | None, disk: str | None, org: str | None) -> None:
    """Add or change a size. The one named `default` is for workspaces that name none."""
    now = call("PUT", in_org(org, "sizes", name), {"cpus": cpus, "memory": memory, "disk": disk})
    memory, disk = show_size(now["memory_bytes"]), show_size(now["disk_bytes"])
    say(f"{name} has {now['cpus']:g} CPUs, {memory} of memory and {disk} of disk.")


@size.command()
@size_argument
@org_option
def rm(name: str, org: str | None) -> None:
    """Stop offering a size. Workspaces that have it keep it."""
    call("DELETE", in_org(org, "sizes", name))
    say(f"Removed the size {name}.")


@click.command()
@click.option("--member", metavar="EMAIL", help="Also those that are set for this member.")
@org_option
@json_option
def quota(member: str | None, org: str | None, as_json: bool) -> None:
    """Show how much of each quota is used. `appliance policy set quota.KEY NUMBER` sets one."""
    rows = call("GET", in_org(org, "quotas", member=member))
    shown = [row | {key: "none" if row[key] is None else f"{row[key]:g}" for key in ("used", "limit")} for row in rows]
    print_rows(rows if as_json else shown, ["key", "member", "used", "limit"], as_json, "")
