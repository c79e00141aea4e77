"""`appliance audit`. These read the files themselves, so they work with every daemon down."""

import os
import sys
from dataclasses import asdict
from itertools import chain as chained
from typing import Any

import click
import msgspec

from appliance import paths
from appliance.audit.segments import segments, whole_lines
from appliance.cli.common import inert, json_option, org_option, print_json
from appliance.errors import Forbidden, NotFound, Unavailable

_PLACING = {
    "v",
    "chain",
    "seq",
    "prev",
    "time",
    "source",
    "type",
    "org",
    "actor",
    "workspace",
    "workspace_id",
    "outcome",
    "reason",
}


def _first_event(chain: str) -> dict[str, Any]:
    for segment in segments(paths.CHAINS / chain)[:1]:
        try:
            return msgspec.json.decode(next(whole_lines(segment), b""), type=dict[str, Any])
        except ValueError:
            break
    return {}


def _label(chain: str) -> str:
    name = _first_event(chain).get("org") if chain.startswith("org_") else None
    return f"{inert(name)} ({chain})" if name else chain


def _chains(org: str | None) -> list[str]:
    """A chain that has checkpoints counts even if its folder is gone."""
    if not paths.CHAINS.exists():
        raise Unavailable("no appliance is installed on this machine; run this on its host")
    if not os.access(paths.CHAINS, os.R_OK):
        raise Forbidden("only root can read the record on the host; use sudo")
    names = {path.stem for path in chained(paths.CHAINS.glob("*/"), paths.CHECKPOINTS.glob("*.jsonl"))}
    chains = sorted(name for name in names if name == "platform" or name.startswith("org_"))
    if org is None:
        return chains
    created = {
        chain: first for chain in chains if (first := _first_event(chain)).get("org") == org and chain != "platform"
    }
    if not created:
        raise NotFound(f"no chain starts with the creation of {org}; leave out --org to see them all")
    # A name can be used again; it means the latest organisation that had it.
    return [max(created, key=lambda chain: str(created[chain].get("time")))]


def _describe(fields: dict[str, Any]) -> str:
    place = "/".join(str(fields[name]) for name in ("org", "workspace") if fields.get(name)) or "platform"
    details = [
        f"{name}={value!r}" if " " in str(value) else f"{name}={value}"
        for name, value in fields.items()
        if name not in _PLACING and value not in (None, "", []) and (name, value) != ("count", 1)
    ]
    head = f"{str(fields.get('time', ''))[:19]}Z {fields.get('type')!s:<17} {fields.get('outcome')!s:<7}"
    reason = [f"({fields['reason']})"] if fields.get("reason") else []
    return inert(" ".join([head, place, str(fields.get("actor", "")), *details, *reason]))


@click.group()
def audit() -> None:
    """Read and verify the record."""


@audit.command()
@click.option("--lines", "-n", "count", type=click.IntRange(0), default=200, show_default=True, help="How many events.")
@click.option("--follow", "-f", is_flag=True, help="Keep printing new events.")
@click.option("--type", "prefix", default="", metavar="PREFIX", help="Only types that start so, like egress.")
@click.option("--ws", "--workspace", "workspace", metavar="NAME", help="Only this workspace's events.")
@click.option("--org", metavar="NAME", help="Only this organisation's chain. Default: all, and the platform's.")
@click.option("--json", "as_json", is_flag=True, help="Print the stored lines.")
def tail(count: int, follow: bool, prefix: str, workspace: str | None, org: str | None, as_json: bool) -> None:
    """Show the newest events, oldest first."""
    from appliance.audit.tail import Tail

    def wanted(fields: dict[str, Any]) -> bool:
        return str(fields.get("type")).startswith(prefix.lower()) and workspace in (None, fields.get("workspace"))

    workspace, org = workspace and workspace.lower(), org and org.lower()
    chosen = _chains(org)
    reader = Tail(lambda: [paths.CHAINS / chain for chain in (chosen if org else _chains(None))], wanted)
    for entry in chained(reader.newest(count), reader.follow() if follow else ()):
        click.echo(entry.line if as_json else _describe(entry.fields))


def host_key() -> str:
    from appliance.audit.checkpoints import VERIFIER_FILE

    _chains(None)
    path = paths.CHECKPOINTS / VERIFIER_FILE
    try:
        return path.read_text(errors="replace").strip()
    except FileNotFoundError:
        raise Unavailable(f"{path} is missing; hostd writes it when it starts") from None


@audit.command()
@click.option("--key", metavar="KEY", help="The public key, as `audit key` printed it. Default: this host's.")
@org_option
@json_option
def verify(key: str | None, org: str | None, as_json: bool) -> None:
    """Check every line against its chain and the signed checkpoints. The exit status is 1 if any fails."""
    from appliance.audit.checkpoints import Verifier
    from appliance.audit.verify import verify_chain

    verifier = Verifier.parse(key or host_key())
    verdicts = [verify_chain(paths.CHAINS, paths.CHECKPOINTS, chain, verifier) for chain in _chains(org)]
    if as_json:
        print_json([asdict(verdict) | {"ok": not verdict.problem} for verdict in verdicts])
    for verdict in [] if as_json else verdicts:
        unsigned = verdict.lines - verdict.signed_lines
        rest = f"; unsigned tail of {unsigned} (from line {verdict.signed_lines + 1})" if unsigned else ""
        intact = f"ok, {verdict.lines} lines, {verdict.signed_lines} of them signed{rest}"
        click.echo(f"{_label(verdict.chain)}: {f'FAILED: {inert(verdict.problem)}' if verdict.problem else intact}")
    sys.exit(any(verdict.problem for verdict in verdicts))


@audit.command("key")
def show_key() -> None:
    """Print the public key that verifies checkpoints. Keep a copy off this host."""
    click.echo(host_key())


@audit.command()
@org_option
def checkpoint(org: str | None) -> None:
    """Sign the record now, and print each chain's checkpoint."""
    from appliance.audit.segments import last_checkpoint
    from appliance.wire import audit as wire

    chains = _chains(org)
    unsigned = wire.ask(wire.Checkpoint(), timeout=60)
    for chain in chains:
        if chain not in unsigned and (stored := last_checkpoint(paths.CHECKPOINTS, chain)):
            click.echo(stored.note, nl=len(chains) > 1)
    if problems := [unsigned[chain] for chain in chains if chain in unsigned]:
        raise Unavailable("; ".join(problems))
