"""`appliance audit`. Root's `tail`, `verify` and `key` read the files themselves, and work with every daemon down."""

import sys
import time
from collections.abc import Iterator
from typing import Any

import click

from appliance.audit.selection import fields_of, parse_selection
from appliance.audit.shelf import Shelf
from appliance.audit.tail import POLL_SECONDS, Tail
from appliance.cli.audit_export import export
from appliance.cli.audit_host import forward, reindex, rotate_key
from appliance.cli.audit_reading import chain_options, filter_options, local_chains, note_reading, unreadable_as_error
from appliance.cli.audit_verify import verify
from appliance.cli.client import call, in_org, stream
from appliance.cli.common import inert, say
from appliance.cli.keys import appliances_keys, reads_files
from appliance.errors import Unavailable
from appliance.text import inert_json, inert_lines

_PLACING = {
    *("v", "chain", "seq", "prev", "time", "source", "type"),
    *("org", "actor", "workspace", "workspace_id", "outcome", "reason"),
}
_stored_option = click.option("--json", "as_json", is_flag=True, help="Print the stored lines.")


def _detail(value: object) -> str:
    return repr(value) if isinstance(value, str) and not set(value).isdisjoint(" ='\"(") else str(value)


def _describe(fields: dict[str, Any]) -> str:
    place = "/".join(str(fields[name]) for name in ("org", "workspace") if fields.get(name)) or "platform"
    details = [
        f"{name}={_detail(value)}"
        for name, value in fields.items()
        if name not in _PLACING and value not in (None, "", []) and (name, value) != ("count", 1)
    ]
    head = f"{str(fields.get('time', ''))[:19]}Z {fields.get('type')!s:<17} {fields.get('outcome')!s:<7}"
    reason = [f"({fields['reason']})"] if fields.get("reason") else []
    return inert(" ".join([head, place, _detail(fields.get("actor", "")), *details, *reason]))


@click.group(commands=[export, forward, reindex, rotate_key, verify])
def audit() -> None:
    """Read, export and verify the record."""


@audit.command()
@click.option("--lines", "-n", "count", type=click.IntRange(0), default=200, show_default=True, help="How many events.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new events.")
@filter_options
@chain_options
@_stored_option
def tail(count: int, follow: bool, org: str | None, chain: str | None, as_json: bool, **filters: str | None) -> None:
    """Show the newest events, oldest first."""
    read = _tail_files if reads_files() else _tail_api
    for line in read(count, follow, org, chain, filters):
        click.echo(inert_json(line) if as_json else _describe(fields_of(line)))


def _tail_files(
    count: int, follow: bool, org: str | None, chain: str | None, filters: dict[str, str | None]
) -> Iterator[bytes]:
    selection, chosen, shelf = parse_selection(**filters), local_chains(org, chain), Shelf()
    reader = Tail(lambda: list(map(shelf.folder, chosen if org or chain else shelf.names())), selection)
    note_reading("tail", org=org, chain=chain, **filters)
    with unreadable_as_error():
        yield from reader.newest(count)
        while follow:
            time.sleep(POLL_SECONDS)
            yield from reader.fresh()


def _tail_api(
    count: int, follow: bool, org: str | None, chain: str | None, filters: dict[str, str | None]
) -> Iterator[bytes]:
    path, rest = in_org(org, "audit", "tail", chain=chain, lines=str(count), follow=str(follow), **filters), b""
    with stream("GET", path, seconds=None) as reply:
        for piece in reply:
            *lines, rest = (rest + piece).split(b"\n")
            yield from filter(None, lines)


@audit.command()
@click.option("--lines", "-n", "count", type=click.IntRange(1), default=100, show_default=True, help="How many events.")
@filter_options
@chain_options
@_stored_option
def search(count: int, org: str | None, as_json: bool, **filters: str | None) -> None:
    """Find events in the index, newest first."""
    import msgspec

    cursor, indexing = None, False
    while count > 0:
        page = call("GET", in_org(org, "audit", "events", limit=str(min(count, 1000)), cursor=cursor, **filters))
        for event in page["events"]:
            click.echo(inert_json(msgspec.json.encode(event)) if as_json else _describe(event))
        cursor, indexing = page["next"], indexing or page["indexing"]
        count = count - len(page["events"]) if cursor else 0
    if indexing:
        click.echo("The index is catching up, so some events may be missing; try again in a moment.", err=True)
        sys.exit(1)


@audit.command("key")
def show_key() -> None:
    """Print the public key that verifies checkpoints and labels, then any earlier ones. Keep a copy off the host."""
    say(appliances_keys())


@audit.command()
@chain_options
def checkpoint(org: str | None, chain: str | None) -> None:
    """Sign the record now, and print each chain's checkpoint. Keep it off the host, for `verify --checkpoint`."""
    if reads_files():
        notes, problems = _sign_here(local_chains(org, chain))
    else:
        notes, problems = call("POST", in_org(org, "audit", "checkpoint", chain=chain)), []
    # As bytes, since the dash in a signature's line must be saved as UTF-8 whatever the console's code page.
    click.echo(inert_lines("\n".join(notes)).encode(), nl=False)
    if problems:
        raise Unavailable("; ".join(problems))


def _sign_here(chains: list[str]) -> tuple[list[str], list[str]]:
    from appliance.wire import audit as wire

    unsigned = wire.ask(wire.Checkpoint(chains), timeout=60)
    notes = Shelf().notes([chain for chain in chains if chain not in unsigned])
    return notes, [unsigned[chain] for chain in chains if chain in unsigned]
