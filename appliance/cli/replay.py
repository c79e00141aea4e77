"""Fetching what `egress suggest` and `policy rehearse` work from: today's policy, and recorded traffic."""

from typing import TYPE_CHECKING

import click

from appliance.cli.client import call, in_org
from appliance.cli.common import say

if TYPE_CHECKING:
    from appliance.policy.rehearsal import Attempt, Stated

since_option = click.option("--since", default="7d", show_default=True, metavar="TIME", help="How far back to read.")


def load(org: str | None, since: str) -> "tuple[Stated, list[tuple[Attempt, int]]]":
    from datetime import UTC, datetime, timedelta

    import msgspec

    from appliance.durations import parse_duration
    from appliance.policy import rehearsal

    start = datetime.now(UTC) - timedelta(seconds=parse_duration(since))
    stated = msgspec.convert(call("GET", in_org(org, "policy", "stated")), rehearsal.Stated)
    recorded = call("GET", in_org(org, "audit", "attempts", since=since), seconds=None)
    if recorded["horizon"] and datetime.fromisoformat(recorded["horizon"]) > start:
        say(f"Note: retention has dropped the traffic up to {recorded['horizon'][:10]}.", err=True)
    return stated, msgspec.convert(recorded["attempts"], list[tuple[rehearsal.Attempt, int]])
