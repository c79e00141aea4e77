"""`appliance status`."""

import sys

import click

from appliance.cli.client import call, is_remote
from appliance.cli.common import inert, json_option, print_columns, print_json, say
from appliance.errors import Unavailable

_GIB = 1 << 30


@click.command()
@json_option
def status(as_json: bool) -> None:
    """Show whether the appliance is healthy. The exit status is 1 if it is not."""
    try:
        health = call("GET", "status", patience=0)
    except Unavailable as error:
        if not as_json or is_remote():
            raise
        health = {"healthy": False, "daemons": {"control": "not running"}, "problems": [str(error)]}
    if as_json:
        print_json(health)
    else:
        pool = f"{health['pool_free_bytes'] / _GIB:.1f} of {health['pool_bytes'] / _GIB:.1f} GB free"
        host = [("workspaces", f"{health['workspaces_running']} running"), ("pool", pool)]
        print_columns([*health["daemons"].items(), *(host if health["daemons"]["hostd"] == "ok" else [])])
        for kind in ("warning", "problem"):
            for line in health[f"{kind}s"]:
                say(f"{kind.capitalize()}: {inert(line)}")
        say("The appliance is healthy." if health["healthy"] else "The appliance needs attention.")
    sys.exit(not health["healthy"])
