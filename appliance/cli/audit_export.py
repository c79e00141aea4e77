"""`appliance audit export`."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import click

from appliance.audit.checkpoints import claim_of
from appliance.audit.proofs import SUFFIX, read_proof
from appliance.cli.audit_reading import chain_options, filter_options
from appliance.cli.client import in_org, stream
from appliance.errors import Invalid, Unavailable

kept_option = click.option(
    "--checkpoint",
    "kept_files",
    multiple=True,
    metavar="FILE",
    help="A checkpoint kept from earlier, which the chain is to be proven to extend. It may be given again.",
)


@contextmanager
def opened(name: str) -> Iterator[IO[bytes]]:
    try:
        file = Path(name).open("rb")  # noqa: SIM115
    except (OSError, ValueError) as error:
        raise Invalid(f"cannot read {name}: {getattr(error, 'strerror', error)}") from None
    with file:
        yield file


def kept_notes(files: Sequence[str]) -> list[str]:
    notes: list[str] = []
    for name in files:
        with opened(name) as file:
            notes += (item for item in read_proof(file, name) if isinstance(item, str))
    return notes


def download(file: IO[bytes], org: str | None, kept: Sequence[str], **query: str | None) -> None:
    extends = "".join(f"&extends={size}" for size in {claim_of(note)[1].size for note in kept})
    with stream("GET", in_org(org, "audit", "export", **query) + extends, seconds=None) as reply:
        try:
            for piece in reply:
                file.write(piece)
                file.flush()
        except BrokenPipeError:
            raise
        except OSError as error:
            raise Unavailable(f"cannot write the export: {error.strerror}") from None
        except Unavailable as error:
            raise Unavailable(
                f"the export is not whole: {error}. If that recurs, see `appliance audit verify`"
            ) from None


@click.command()
@click.option(
    "--format",
    type=click.Choice(["json", "csv", "cef", "leef", "syslog"], case_sensitive=False),
    default="json",
    show_default=True,
    help="json gives the stored lines, which `verify` can check.",
)
@click.option("--output", "-o", metavar="FILE", help=f"Write FILE and FILE{SUFFIX}, in place of printing.")
@filter_options
@kept_option
@click.option("--last-signed", is_flag=True, help="End at the last checkpoint, as when a chain is damaged.")
@chain_options
def export(
    output: str | None, kept_files: tuple[str, ...], last_signed: bool, org: str | None, **query: str | None
) -> None:
    """Sign the record now, and write out its events, oldest first and chain after chain."""
    kept, query["fresh"] = kept_notes(kept_files), str(not last_signed)
    if output in (None, "-"):
        download(sys.stdout.buffer, org, kept, **query)
        return
    target = Path(os.path.realpath(output))
    if target.exists() and not target.is_file():
        raise Invalid(f"{output} is not a plain file; name one, or leave out --output to print")
    try:
        with tempfile.TemporaryFile(dir=target.parent) as bundle:
            download(bundle, org, kept, bundle="true", **query)
            _unpack(bundle, [target, Path(output + SUFFIX)])
    except OSError as error:
        raise Invalid(f"cannot write {output}: {error.strerror}") from None
    click.echo(f"Wrote {output} and {output}{SUFFIX}.", err=True)


def _unpack(bundle: IO[bytes], targets: list[Path]) -> None:
    """An earlier export under these names stays until both files are whole."""
    import zipfile

    with zipfile.ZipFile(bundle) as archive, ExitStack() as cleanup:
        drafts = []
        for name, target in zip(archive.namelist(), targets, strict=True):
            descriptor, draft = tempfile.mkstemp(prefix=".export-", dir=target.parent)
            drafts.append(Path(draft))
            cleanup.callback(drafts[-1].unlink, missing_ok=True)
            with os.fdopen(descriptor, "wb") as file, archive.open(name) as entry:
                shutil.copyfileobj(entry, file)
        for whole, target in zip(drafts, targets, strict=True):
            whole.replace(target)
