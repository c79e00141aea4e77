"""`appliance usage`."""

from collections.abc import Iterator
from typing import Any

import click
import msgspec

from appliance.cli.client import call, in_org
from appliance.cli.common import json_option, member_option, org_option, print_columns, print_json, workspace_option
from appliance.errors import Unavailable
from appliance.policy.spend import (
    GROUPS,
    Question,
    Row,
    in_dollars,
    parse_question,
    to_nanos,
)

_FIGURES = {
    "calls": "CALLS",
    "input_tokens": "INPUT",
    "cache_read_tokens": "CACHE READ",
    "cache_write_tokens": "CACHE WRITE",
    "output_tokens": "OUTPUT",
    "reasoning_tokens": "REASONING",
}
_NOTES = {
    "estimated_calls": "Calls that ended before the provider reported their use, which is estimated",
    "unpriced_calls": "Calls to models with no price, which add nothing to the cost",
}


@click.command()
@click.option("--by", multiple=True, metavar="WHAT", help=f"Group by some of {', '.join(GROUPS)}. Default: all four.")
@click.option("--since", metavar="DAY", help="The first day, or a time ago like 7d. Default: the 1st of the month.")
@click.option("--until", metavar="DAY", help="The last day, in UTC. Default: today.")
@click.option("--from-record", is_flag=True, help="Add up the record's events, in place of asking the proxy.")
@member_option
@workspace_option
@org_option
@json_option
def usage(by: tuple[str, ...], from_record: bool, org: str | None, as_json: bool, **narrowed: str | None) -> None:
    """Report what model calls have used and cost."""
    question = parse_question(",".join(by), **narrowed)
    if from_record:
        rows = list(_from_record(org, question))
    else:
        rows = call("GET", in_org(org, "model", "usage", by=",".join(by), **narrowed))
    if as_json:
        print_json(rows)
    elif rows:
        _print_table(rows, ["org", *question.by])
    else:
        click.echo(f"No model calls from {question.first_day} to {question.last_day}.")


def _from_record(org: str | None, question: Question) -> Iterator[dict[str, Any]]:
    for found in call("GET", in_org(org, "audit", "usage", since=question.first_day), seconds=None):
        if found["horizon"] and question.first_day <= (day := found["horizon"][:10]):
            raise Unavailable(
                f"retention has dropped {found['org']}'s record up to {day}, so it cannot be added up from "
                f"{question.first_day}: give a later --since, or leave out --from-record"
            )
        yield from ({"org": found["org"], **row} for row in question.answer(msgspec.convert(found["rows"], list[Row])))


def _print_table(rows: list[dict[str, Any]], groups: list[str]) -> None:
    total: dict[str, Any] = {name: sum(row[name] for row in rows) for name in [*_FIGURES, *_NOTES, "cost_usd"]}
    total |= dict.fromkeys(groups, "") | {"org": "total"}
    figures = [
        [*_FIGURES.values(), "COST"],
        *([*(f"{row[name]:,}" for name in _FIGURES), in_dollars(to_nanos(row["cost_usd"]))] for row in [*rows, total]),
    ]
    widths = [max(map(len, column)) for column in zip(*figures, strict=True)]
    names = [[name.upper() for name in groups], *([row[name] for name in groups] for row in [*rows, total])]
    print_columns([*left, *map(str.rjust, right, widths)] for left, right in zip(names, figures, strict=True))
    for name, note in _NOTES.items():
        if total[name]:
            click.echo(f"{note}: {total[name]:,}")
