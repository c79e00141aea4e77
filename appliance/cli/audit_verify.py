"""`appliance audit verify`."""

import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import IO

import click
import msgspec

from appliance.audit.checkpoints import Keyring, Signed
from appliance.audit.proofs import SUFFIX
from appliance.audit.shelf import Shelf
from appliance.audit.walk import Verdict
from appliance.cli.audit_export import download, kept_notes, kept_option, opened
from appliance.cli.audit_reading import chain_options, local_chains, note_reading
from appliance.cli.client import call, in_org
from appliance.cli.common import inert, json_option, print_json
from appliance.cli.keys import key_option, keyring, reads_files
from appliance.errors import Invalid


@click.command()
@click.argument("file", required=False)
@key_option
@kept_option
@chain_options
@json_option
def verify(
    file: str | None,
    key: tuple[str, ...],
    kept_files: tuple[str, ...],
    org: str | None,
    chain: str | None,
    as_json: bool,
) -> None:
    """Check every line against its chain and the signed checkpoints. The exit status is 1 if any fails.

    FILE is an export of JSON with FILE.checkpoint beside it, or the zip archive of both that the console gives. With
    --key, checking it needs no network. The agent's audit.log is such an export.
    With no FILE, the appliance's own chains are checked.
    """
    if file is not None and (org or chain):
        raise Invalid("an export is checked whole; leave out --org and --chain")
    if file is None and not (key or kept_files or reads_files()):
        verdicts = msgspec.convert(
            call("GET", in_org(org, "audit", "verify", chain=chain), seconds=None), list[Verdict]
        )
    else:
        verdicts = _verify_here(file, keyring(key or _agents_key(file)), kept_notes(kept_files), org, chain)
    if as_json:
        print_json([asdict(verdict) | {"ok": not verdict.problem} for verdict in verdicts])
    for verdict in [] if as_json else verdicts:
        name = f"{verdict.org} ({verdict.chain})" if verdict.org else verdict.chain
        click.echo(inert(f"{name}: {f'FAILED: {verdict.problem}' if verdict.problem else _intact(verdict)}"))
    sys.exit(any(verdict.problem for verdict in verdicts))


def _agents_key(file: str | None) -> tuple[str, ...]:
    """This user's own, if the file is the agent's log. A key that came with the file would prove nothing."""
    from appliance.agent import config, log

    with suppress(OSError), Path(f"{file}{SUFFIX}").open("rb") as proof:
        if file and proof.readline(100).startswith(f"{log.SIGNER}/".encode()):
            return ((config.home() / log.PUBLIC_KEY_FILE).read_text(errors="replace"),)
    return ()


def _verify_here(
    file: str | None, keys: Keyring, notes: list[str], org: str | None, chain: str | None
) -> list[Verdict]:
    from appliance.audit.verify import verify_chain

    try:
        kept = list(map(keys.open, notes))
    except Invalid as error:
        raise Invalid(f"a checkpoint that was given is not genuine: {error}") from None
    if file is not None:
        with opened(file) as export:
            verdicts = _verify_export(file, export, keys, kept)
        # An export is of one chain or of all.
        if len(verdicts) > 1:
            verdicts += _missing(verdicts, kept)
        elif others := ", ".join(each.chain for each in _missing(verdicts, kept)):
            click.echo(inert(f"Note: the export lacks {others}, whose checkpoints were kept too."), err=True)
    elif reads_files():
        chains = local_chains(org, chain)
        # A chain that was once signed must still be there.
        chains += [] if org or chain else sorted({each.chain for each in kept} - set(chains))
        verdicts = [verify_chain(Shelf(), each, keys, kept) for each in chains]
        note_reading("verify", org=org, chain=chain)
    else:
        # The host is not taken at its word about a key or a checkpoint that the caller kept.
        with tempfile.TemporaryFile() as export:
            download(export, org, notes, chain=chain, bundle="true")
            export.seek(0)
            verdicts = _verify_export("the export", export, keys, kept, whole=True)
        verdicts += [] if org or chain else _missing(verdicts, kept)
    if kept and not any(verdict.extends or verdict.problem for verdict in verdicts):
        raise Invalid("the checkpoints that were given are of other chains, so they prove nothing here")
    return verdicts


def _missing(verdicts: list[Verdict], kept: Sequence[Signed]) -> list[Verdict]:
    if any(verdict.problem for verdict in verdicts):
        return []
    missing = {each.chain for each in kept} - {each.chain for each in verdicts}
    return [Verdict(each, problem="it is not among the chains that you were given") for each in sorted(missing)]


def _verify_export(
    name: str, export: IO[bytes], keys: Keyring, kept: Sequence[Signed], whole: bool = False
) -> list[Verdict]:
    import zipfile
    import zlib

    from appliance.audit.offline import verify_export

    if not export.seekable():
        raise Invalid(f"{name} is not a plain file; save the export first, with its {SUFFIX} file beside it")
    zipped = export.read(2) == b"PK"
    export.seek(0)
    if not zipped:
        with opened(name + SUFFIX) as proof:
            return verify_export(name, export, proof, keys, kept, whole)
    try:
        with zipfile.ZipFile(export) as bundle:
            inner = min(bundle.namelist(), default="")
            if sorted(bundle.namelist()) != [inner, inner + SUFFIX]:
                raise Invalid(f"{name} is not an export: it should hold one file, and its {SUFFIX} file")
            with bundle.open(inner) as lines, bundle.open(inner + SUFFIX) as proof:
                return verify_export(inner, lines, proof, keys, kept, whole)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError) as error:
        raise Invalid(f"{name} is damaged, or its download was cut short: {error}") from None


def _intact(verdict: Verdict) -> str:
    absent = verdict.dropped + verdict.omitted
    parts = [f"ok, {verdict.lines - absent} lines, {verdict.signed_lines - absent} of them signed"]
    if unsigned := verdict.lines - verdict.signed_lines:
        parts.append(f"unsigned tail of {unsigned} (from line {verdict.signed_lines + 1})")
    if verdict.dropped:
        parts.append(f"retention dropped the {verdict.dropped} before them")
    if verdict.omitted:
        parts.append(f"partial: {verdict.omitted} of the chain's {verdict.lines} lines are left out")
    if verdict.extends:
        parts.append(f"it extends the kept checkpoint of {verdict.extends} lines")
    if verdict.earlier_key:
        parts.append(f"last signed by the earlier key {verdict.earlier_key}")
    return "; ".join(parts)
