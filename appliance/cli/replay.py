"""Fetching what `egress suggest` and `policy rehearse` work from: today's policy, and recorded traffic."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import click

from appliance import paths
from appliance.cli.client import call, in_org

if TYPE_CHECKING:
    from appliance.policy.rehearsal import Attempt, Stated

since_option = click.option("--since", default="7d", show_default=True, metavar="TIME", help="How far back to read.")


def load(org: str | None, since: str) -> "tuple[Stated, Iterator[tuple[Attempt, int]]]":
    from datetime import UTC, datetime, timedelta

    import msgspec

    from appliance.audit.segments import lines_since
    from appliance.durations import parse_duration
    from appliance.policy import rehearsal

    start = datetime.now(UTC) - timedelta(seconds=parse_duration(since))
    stated = msgspec.convert(call("GET", in_org(org, "policy", "stated")), rehearsal.Stated)
    return stated, rehearsal.attempts(lines_since(paths.CHAINS / stated.chain, start), start)
