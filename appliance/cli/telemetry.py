"""`appliance telemetry`."""

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, org_option, print_columns, print_json, say


@click.command()
@click.option("--days", type=click.IntRange(1, 90), default=30, show_default=True, help="Up to today, in UTC.")
@org_option
@json_option
def telemetry(days: int, org: str | None, as_json: bool) -> None:
    """Add up what members' agents have chosen to report."""
    found = call("GET", in_org(org, "telemetry", days=str(days)))
    if as_json:
        print_json(found)
        return
    if found["collecting"]:
        say(f"To report here: appliance agent config set telemetry_endpoint {found['endpoint']}")
    else:
        say("Nothing is being collected. An admin starts that with `appliance policy set telemetry.collect true`.")
    say(f"Since {found['since']}: runs {found['runs']:,}, installs {found['installs']:,}")
    rows = [[group, name, f"{count:,}"] for group, each in found["totals"].items() for name, count in each.items()]
    if rows:
        print_columns([["GROUP", "NAME", "COUNT"], *rows])
