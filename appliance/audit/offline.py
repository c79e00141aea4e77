"""Checking an export on any computer, from its two files and the public key."""

import codecs
from collections.abc import Generator, Iterator, Sequence
from itertools import chain as chained
from itertools import islice
from typing import IO

from appliance.audit.checkpoints import Keyring, Signed, claim_of
from appliance.audit.events.base import PLATFORM_CHAIN
from appliance.audit.merkle import Span
from appliance.audit.proofs import SUFFIX, read_proof
from appliance.audit.segments import BLOCK_BYTES
from appliance.audit.selection import fields_of
from appliance.audit.verify import drops_among, with_kept
from appliance.audit.walk import Broken, Due, Run, Verdict, Walk
from appliance.errors import Invalid

LONGEST_LINE = 256 << 20
_RUN_LINES = 1024


def verify_export(
    name: str, export: IO[bytes], proof: IO[bytes], keys: Keyring, kept: Sequence[Signed] = (), whole: bool = False
) -> list[Verdict]:
    """It stops at the first chain that fails, since it cannot tell where the next one's lines start.

    Anyone can put a hash in a line's place, so where the `whole` record was asked for, only retention excuses one.
    """
    reader = _Reader(name, export, read_proof(proof, name + SUFFIX))
    verdicts: list[Verdict] = []
    while reader.note is not None:
        verdict = Verdict(claim_of(reader.note)[0])
        verdicts.append(verdict)
        try:
            if any(each.chain == verdict.chain for each in verdicts[:-1]):
                raise Broken(None, "it stands twice in the export")
            try:
                signed = keys.open(reader.note)
            except Invalid as error:
                raise Broken(None, f"its checkpoint is not genuine: {error}") from None
            verdict.earlier_key = None if signed.key == keys.keys[0] else signed.key.label
            heads = with_kept(iter([Due(signed.head)]), signed.chain, kept)
            Walk(heads, verdict).run(reader.pieces(signed.head.size, verdict))
            if verdict.omitted == reader.leading <= reader.dropped_through:
                verdict.dropped, verdict.omitted = verdict.omitted, 0
            if whole and verdict.omitted:
                raise Broken(
                    None, f"{verdict.omitted} lines are missing, and no signed event says that retention did it"
                )
            if reader.note is None:
                reader.require_end()
        except Broken as broken:
            verdict.line, verdict.problem = broken.line, broken.problem
            break
    return verdicts


class _Reader:
    def __init__(self, name: str, export: IO[bytes], proof: Iterator[str | Span]) -> None:
        self._name = name
        self._lines = chained.from_iterable(_blocks(name, export))
        self._proof = proof
        self._number = 1
        self.leading = self.dropped_through = 0
        """Of the chain in hand: how many of its first lines are left out, and how many it says were dropped."""
        first = next(proof)
        if isinstance(first, Span):
            raise Invalid(f"{name}{SUFFIX} does not start with a checkpoint")
        self.note: str | None = first

    def pieces(self, size: int, verdict: Verdict) -> Iterator[Run | Span]:
        reached = self.leading = self.dropped_through = 0
        while isinstance(item := next(self._proof, None), Span):
            if item.start < reached or item.end > size:
                raise Broken(None, f"lines {item.start + 1} to {item.end} are out of place in {self._name}{SUFFIX}")
            if (yield from self._runs(item.start - reached, verdict)):
                return
            verdict.omitted += item.end - item.start
            reached, self.leading = item.end, self.leading if item.start else item.end
            yield item
        self.note = item
        yield from self._runs(size - reached, verdict)

    def _runs(self, count: int, verdict: Verdict) -> Generator[Run, None, int]:
        """Returns how many of them the file lacks."""
        while count and (lines := list(islice(self._lines, min(count, _RUN_LINES)))):
            if verdict.org is None and verdict.chain != PLATFORM_CHAIN:
                verdict.org = str(fields_of(lines[0]).get("org") or "") or None
            if self.leading:
                self.dropped_through = max([self.dropped_through, *(drop.through for drop in drops_among(lines))])
            yield Run(self._name, self._number, lines)
            self._number += len(lines)
            count -= len(lines)
        return count

    def require_end(self) -> None:
        if any(self._lines):
            raise Broken(None, f"lines were added: no checkpoint covers {self._name}:{self._number} or what follows")


def _blocks(name: str, file: IO[bytes]) -> Iterator[list[bytes]]:
    """No stored line holds a carriage return or starts with a byte order mark, so those are an editor's."""
    data = (file.read(BLOCK_BYTES) + file.readline(LONGEST_LINE)).removeprefix(codecs.BOM_UTF8)
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise Invalid(f"{name} has been saved as UTF-16; export it again with --output")
    if data.startswith((b"CEF:", b"LEEF:", b"<", b'"time"')):
        raise Invalid(f"{name} does not hold the stored lines, which are what is signed; export it with --format json")
    while data:
        yield (data.replace(b"\r\n", b"\n") if b"\r" in data else data).removesuffix(b"\n").split(b"\n")
        data = file.read(BLOCK_BYTES) + file.readline(LONGEST_LINE)
