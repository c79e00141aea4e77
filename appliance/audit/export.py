"""Writing out the signed lines of chains, with their checkpoints and proofs, in constant memory."""

import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from itertools import groupby
from pathlib import Path

import msgspec

from appliance.audit.formats import FORMATS, FormatName, Sender
from appliance.audit.merkle import Span, leaf_hashes
from appliance.audit.proofs import SUFFIX, omission
from appliance.audit.segments import blocks, frontier_before, last_checkpoint, last_written, segments
from appliance.audit.selection import EPOCH, Selection
from appliance.audit.shelf import Shelf
from appliance.errors import Unavailable

Write = Callable[[bytes], object]


class Order(msgspec.Struct, frozen=True):
    chains: list[str]
    selection: Selection = Selection()
    format: FormatName = "json"
    cuts: list[int] = []
    """Sizes of checkpoints kept from earlier. No span crosses one, so the tree of that size can be worked out."""
    as_it_is: bool = False
    """A chain that lacks signed lines is then no failure of the export, only of its verification."""


def write_export(shelf: Shelf, order: Order, sender: Sender, write: Write, prove: Write | None = None) -> None:
    chosen = FORMATS[order.format]
    write(chosen.header)
    for chain in order.chains:
        if stored := last_checkpoint(shelf.checkpoints, chain):
            if prove:
                prove(stored.note.encode())
            prover = _Prover(prove if order.format == "json" else None, order.cuts)
            for lines in _chosen_lines(shelf.folder(chain), stored.claim.size, order, prover):
                write(b"".join([chosen.render(line, sender) for line in lines]))
            prover.close_span()


def write_bundle(shelf: Shelf, order: Order, sender: Sender, file: io.RawIOBase, spool: Path) -> None:
    """A zip archive of the export and its checkpoints. The file need not seek."""
    name = f"record.{FORMATS[order.format].suffix}"
    with tempfile.SpooledTemporaryFile(1 << 20, dir=str(spool)) as proof:
        # Never closed after a failure, so that what was sent is no archive.
        bundle = zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1)
        entry = bundle.open(name, "w", force_zip64=True)
        write_export(shelf, order, sender, entry.write, proof.write)
        entry.close()
        proof.seek(0)
        with bundle.open(name + SUFFIX, "w", force_zip64=True) as entry:
            shutil.copyfileobj(proof, entry)
        bundle.close()


class _Prover:
    def __init__(self, write: Write | None, cuts: list[int]) -> None:
        self._write = write
        self._cuts = sorted(cuts)
        self.span = Span(0, 0)

    def omit(self, lines: list[bytes]) -> None:
        leaves = leaf_hashes(lines) if self._write else []
        for cut in self._cuts:
            if 0 <= (count := cut - self.span.end) < len(leaves):
                self.span.extend(leaves[:count])
                leaves = leaves[count:]
                self.close_span()
        self.span.extend(leaves)

    def close_span(self, included: int = 0) -> None:
        if self._write and self.span.hashes:
            self._write(omission(self.span))
        self.span = Span(self.span.end + included, self.span.end + included)


def _chosen_lines(folder: Path, size: int, order: Order, prover: _Prover) -> Iterator[list[bytes]]:
    stored = [segment for segment in segments(folder) if int(segment.stem) <= size]
    since, first_cut = (order.selection.since or EPOCH).timestamp(), min(order.cuts, default=size)
    while len(stored) > 1 and last_written(stored[0]) < since and int(stored[1].stem) - 1 <= first_cut:
        del stored[0]
    reached = int(stored[0].stem) - 1 if stored else 0
    if reached:
        prover.span = Span(0, reached, frontier_before(stored[0]).hashes)
    for block in (block for segment in stored for block in blocks(segment)):
        lines, taken, wanted = block[: size - reached], 0, []
        for matches, marks in groupby(order.selection.marks(lines)):
            run = lines[taken : (taken := taken + len(list(marks)))]
            if matches:
                prover.close_span(len(run))
                wanted += run
            else:
                prover.omit(run)
        yield wanted
        if (reached := reached + len(lines)) == size:
            return
    if not order.as_it_is:
        raise Unavailable(f"{folder.name} has {reached} lines where {size} were signed; see `appliance audit verify`")
