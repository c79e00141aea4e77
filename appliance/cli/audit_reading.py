"""What the commands that read the record share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import click

from appliance.audit.selection import as_written
from appliance.audit.shelf import Shelf
from appliance.cli.common import Name
from appliance.errors import NotFound, Unavailable
from appliance.names import OPERATOR

C = TypeVar("C", bound=Callable[..., Any])


def _all_of(*options: Callable[[Any], Any]) -> Callable[[C], C]:
    def decorate(command: C) -> C:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


filter_options = _all_of(
    click.option("--since", metavar="TIME", help="A day, a time like 2027-01-31T14:00Z, or a time ago like 7d."),
    click.option("--until", metavar="TIME", help="The same. A day is included, and a time is not."),
    click.option("--type", metavar="PREFIX", help="Only types that start so, like egress or git.push,model."),
    click.option("--member", metavar="EMAIL", help="Only what this member did, or what was done to them."),
    click.option("--ws", "--workspace", "workspace", metavar="NAME", help="Only this workspace's events."),
    click.option("--outcome", metavar="OUTCOME", help="Only ok, allow, observe, deny or error."),
)
chain_options = _all_of(
    click.option(
        "--org",
        type=Name("organisation"),
        metavar="NAME",
        help="Only this organisation's chain. Default: all that you may read.",
    ),
    click.option("--chain", metavar="ID", help="Only this chain: platform, or an organisation's id."),
)


def local_chains(org: str | None, chain: str | None) -> list[str]:
    chains = [Shelf().chain_of(org)] if org else Shelf().names()
    if chain and chain not in chains:
        raise NotFound(f"there is no such chain as {chain[:80]!r} here; name platform, or an organisation's id")
    return [chain] if chain else chains


def note_reading(what: str, **filters: str | None) -> None:
    """Root's reading of the files goes in the platform's chain, which leaves the chain that is read as it is."""
    from appliance.audit.events.base import PLATFORM_CHAIN
    from appliance.audit.events.record import RecordRead
    from appliance.wire.audit import record_reading

    try:
        record_reading(RecordRead(chain=PLATFORM_CHAIN, actor=OPERATOR, what=what, filter=as_written(**filters)))
    except OSError as error:
        click.echo(f"Note: this reading could not be recorded: {error.strerror}.", err=True)


@contextmanager
def unreadable_as_error() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(f"cannot read the record: {error}; see `appliance audit verify`") from None
