"""Holding a chain's lines against each other and against signed checkpoints, in constant memory."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain as chained
from itertools import islice
from typing import NamedTuple

from appliance.audit.checkpoints import TreeHead
from appliance.audit.merkle import Frontier, Span, leaf_hash, leaf_hashes
from appliance.audit.segments import Link, read_link


@dataclass
class Verdict:
    chain: str
    org: str | None = None
    lines: int = 0
    signed_lines: int = 0
    checkpoints: int = 0
    dropped: int = 0
    """How many of the first lines retention has dropped."""
    omitted: int = 0
    """How many lines an export leaves out."""
    extends: int | None = None
    """The size of the largest checkpoint kept from earlier that the chain was proven to extend."""
    earlier_key: str | None = None
    """The key of the last checkpoint, unless it is the first of those that were given."""
    problem: str | None = None
    line: int | None = None
    """The first line that is not as it was written."""


class Broken(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        self.line, self.problem = line, problem


class Due(NamedTuple):
    head: TreeHead
    last_leaf: bytes = b""
    kept: bool = False


class Run(NamedTuple):
    """Lines that follow each other in a file, from its line `number` on."""

    file: str
    number: int
    lines: list[bytes]

    def line(self, index: int) -> "_Line":
        return _Line(self.lines[index], f"{self.file}:{self.number + index}")


class _Line(NamedTuple):
    text: bytes
    place: str


class Walk:
    def __init__(self, heads: Iterator[Due], verdict: Verdict) -> None:
        """The heads come smallest first."""
        self.tree = Frontier()
        self._heads = heads
        self._verdict = verdict
        self._due: Due | None = None
        self._before: _Line | None = None

    def run(self, pieces: Iterator[Run | Span]) -> None:
        self._due = next(self._heads, None)
        for piece in pieces:
            if isinstance(piece, Span):
                self._skip(piece)
            else:
                self._take(piece, pieces)
        if self._due:
            self._end_early(self._due)

    def _end_early(self, due: Due) -> None:
        last = max(chained([due], self._heads), key=lambda each: each.head.size)
        seq, by = self.tree.size + 1, " in the checkpoint that was kept" * last.kept
        raise Broken(
            seq, f"line {seq} was removed: the chain ends before it, and {last.head.size} lines were signed{by}"
        )

    def _skip(self, span: Span) -> None:
        self.tree.skip(span)
        self._verdict.lines, self._before = span.end, None
        while self._due and self._due.head.size < span.end:
            if self._due.kept:
                raise Broken(None, _out_of_reach(self._due.head.size, self._verdict))
            self._due = next(self._heads, None)
        self._check_heads(None)

    def _take(self, run: Run, following: Iterator[Run | Span]) -> None:
        leaves = leaf_hashes(run.lines)
        linked, taken = self._count_linked(run.lines, leaves), 0
        while taken < linked:
            end = min(linked, taken + self._due.head.size - self.tree.size) if self._due else linked
            self.tree.extend(leaves[taken : end - 1])
            earlier = self.tree.copy()
            self.tree.extend(leaves[end - 1 : end])
            taken, self._before, self._verdict.lines = end, run.line(end - 1), self.tree.size
            self._check_heads(earlier)
        if linked < len(run.lines):
            later = (line for piece in following if isinstance(piece, Run) for line in piece.lines)
            raise self._diagnose(run.line(linked), chained(run.lines[linked + 1 :], later))

    def _count_linked(self, lines: list[bytes], leaves: list[bytes]) -> int:
        links: Iterable[Link | None]
        try:
            links = list(map(read_link, lines))
        except (ValueError, RecursionError):
            links = map(_link_of, lines)
        first, chain = self.tree.size + 1, self._verdict.chain
        for seq, (link, prev) in enumerate(zip(links, [self.tree.last_leaf, *leaves], strict=False), first):
            if link is None or link.seq != seq or link.chain != chain or (link.prev != prev.hex() and prev):
                return seq - first
        return len(lines)

    def _check_heads(self, earlier: Frontier | None) -> None:
        verdict = self._verdict
        while (due := self._due) and due.head.size <= self.tree.size:
            if due.head.size < self.tree.size:
                raise Broken(None, f"the checkpoint of {due.head.size} lines is out of order")
            if self.tree.root() != due.head.root:
                raise self._mismatch(due, earlier)
            if due.kept:
                verdict.extends = due.head.size
            else:
                verdict.signed_lines, verdict.checkpoints = due.head.size, verdict.checkpoints + 1
            self._due = next(self._heads, None)

    def _mismatch(self, due: Due, earlier: Frontier | None) -> Broken:
        size, first = due.head.size, self._verdict.signed_lines + 1
        if due.kept:
            return Broken(None, f"its first {size} lines are not those that the kept checkpoint signed")
        if self._verdict.omitted or not earlier or not self._before:
            return Broken(
                None, "its lines, or the hashes that stand for those left out, are not those that were signed"
            )
        earlier.extend([due.last_leaf])
        if earlier.root() == due.head.root or first == size:
            return Broken(size, f"line {size} was changed ({self._before.place})")
        return Broken(
            first,
            f"lines {first} to {size} were rewritten{'' if due.last_leaf else ', or the last of them changed'}: "
            f"they link up, but are not those that were signed (they end at {self._before.place})",
        )

    def _diagnose(self, line: _Line, rest: Iterator[bytes]) -> Broken:
        """Tell from the lines that follow which line is at fault, and how."""
        seq, link, before = self.tree.size + 1, _link_of(line.text), self._before
        changed = Broken(seq, f"line {seq} was changed ({line.place})")
        if not link or link.chain != self._verdict.chain:
            return changed
        if link.seq == seq:
            after = next(map(_link_of, islice(rest, 1)), None)
            after = after if after and (after.chain, after.seq) == (link.chain, seq + 1) else None
            # If the next line does not vouch for this one, it is this line's own `prev` that was altered.
            if not before or (after and after.prev != leaf_hash(line.text).hex()):
                return changed
            if not after and self._verdict.signed_lines == seq - 1:
                return changed
            also = "" if after else f", or the link to it in line {seq}"
            return Broken(seq - 1, f"line {seq - 1} was changed ({before.place}){also}")
        if link.prev == self.tree.last_leaf.hex():
            return changed
        if link.seq < seq:
            return Broken(seq, f"line {link.seq} stands again where line {seq} belongs ({line.place})")
        if any(later and (later.chain, later.seq) == (link.chain, seq) for later in map(_link_of, rest)):
            return Broken(seq, f"line {seq} was moved: line {link.seq} stands in its place ({line.place})")
        return Broken(seq, f"line {seq} was removed: line {link.seq} stands in its place ({line.place})")


def _out_of_reach(size: int, verdict: Verdict) -> str:
    start = f"it cannot be shown to extend the kept checkpoint, whose line {size} "
    if verdict.dropped:
        return start + "has been dropped; use a later checkpoint"
    return (
        start + "is among those left out; export again with --checkpoint, or use a later one if that line was dropped"
    )


def _link_of(line: bytes) -> Link | None:
    try:
        return read_link(line)
    except (ValueError, RecursionError):
        return None
