"""Checking a stored chain against itself and its signed checkpoints, in constant memory."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain as chained
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from appliance.audit.checkpoints import StoredCheckpoint, TreeHead, Verifier, checkpoint_file
from appliance.audit.merkle import Frontier, leaf_hash
from appliance.audit.segments import Link, last_checkpoint, read_link, segments, whole_lines
from appliance.errors import Invalid


@dataclass
class Verdict:
    chain: str
    lines: int = 0
    signed_lines: int = 0
    checkpoints: int = 0
    problem: str | None = None
    line: int | None = None
    """The first line that is not as it was written."""


class _Broken(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        self.line, self.problem = line, problem


class _Line(NamedTuple):
    text: bytes
    segment: Path
    number: int

    @property
    def place(self) -> str:
        return f"{self.segment}:{self.number}"


def verify_chain(chains: Path, checkpoints: Path, chain: str, verifier: Verifier) -> Verdict:
    verdict = Verdict(chain)
    try:
        _Walk(chains / chain, _signed_heads(checkpoints, chain, verifier), verdict).run()
    except _Broken as broken:
        verdict.line, verdict.problem = broken.line, broken.problem
    return verdict


def _signed_heads(directory: Path, chain: str, verifier: Verifier) -> Iterator[tuple[TreeHead, bytes]]:
    """Those that exist when the walk starts, since a later one may cover lines that it will not see."""
    path = checkpoint_file(directory, chain)
    number = 0
    try:
        newest = last_checkpoint(directory, chain)
        for number, line in enumerate(whole_lines(path) if newest else (), 1):  # noqa: B007
            stored = msgspec.json.decode(line, type=StoredCheckpoint)
            yield verifier.open_checkpoint(stored, chain), stored.last_leaf
            if stored == newest:
                return
    except (Invalid, ValueError) as error:
        place = f"{path}:{number}" if number else f"the end of {path}"
        raise _Broken(None, f"the checkpoint at {place} is not genuine: {error}") from error


class _Walk:
    def __init__(self, folder: Path, heads: Iterator[tuple[TreeHead, bytes]], verdict: Verdict) -> None:
        self._folder = folder
        self._heads = heads
        self._verdict = verdict
        self._tree = Frontier()

    def run(self) -> None:
        tree, verdict = self._tree, self._verdict
        due = next(self._heads, None)
        lines = self._lines()
        before = None
        for line in lines:
            link = _link_of(line)
            seq = tree.size + 1
            if not link or link.seq != seq or link.prev != tree.last_leaf.hex() or link.chain != verdict.chain:
                raise self._diagnose(before, line, link, lines)
            if line.number == 1:
                self._check_frontier(line.segment)
            earlier = tree.copy() if due and due[0].size == seq else None
            tree.append(leaf_hash(line.text))
            verdict.lines, before = seq, line
            if due and earlier is not None:
                self._check_head(*due, earlier, line)
                verdict.signed_lines, verdict.checkpoints = seq, verdict.checkpoints + 1
                due = next(self._heads, None)
        if due and due[0].size <= tree.size:
            raise _Broken(None, f"the checkpoint of {due[0].size} lines is out of order")
        if due:
            signed = max(head.size for head, _ in chained([due], self._heads))
            raise _Broken(
                tree.size + 1,
                f"line {tree.size + 1} was removed: the chain ends before it, and {signed} lines were signed",
            )

    def _lines(self) -> Iterator[_Line]:
        for segment in segments(self._folder):
            for number, text in enumerate(whole_lines(segment), 1):
                yield _Line(text, segment, number)

    def _check_frontier(self, segment: Path) -> None:
        path = segment.with_suffix(".frontier")
        if not path.exists() or path.read_bytes() != msgspec.json.encode(self._tree):
            raise _Broken(None, f"{path} is not the frontier of the {self._tree.size} lines before it")

    def _check_head(self, head: TreeHead, last_leaf: bytes, earlier: Frontier, line: _Line) -> None:
        if self._tree.root() == head.root:
            return
        earlier.append(last_leaf)
        first = self._verdict.signed_lines + 1
        if earlier.root() == head.root or first == head.size:
            raise _Broken(head.size, f"line {head.size} was changed ({line.place})")
        raise _Broken(
            first,
            f"lines {first} to {head.size} were rewritten: they link up, "
            f"but are not those that were signed (they end at {line.place})",
        )

    def _diagnose(self, before: _Line | None, line: _Line, link: Link | None, rest: Iterator[_Line]) -> _Broken:
        """Tell from the lines that follow which line is at fault, and how."""
        seq = self._tree.size + 1
        changed = _Broken(seq, f"line {seq} was changed ({line.place})")
        if not link or link.chain != self._verdict.chain:
            return changed
        if link.seq == seq:
            after = next((_link_of(following) for following in islice(rest, 1)), None)
            # If the next line does not vouch for this one, it is this line's own `prev` that was altered.
            if not before or (after and after.prev != leaf_hash(line.text).hex()):
                return changed
            if not after and self._verdict.signed_lines == seq - 1:
                return changed
            also = "" if after else f", or the link to it in line {seq}"
            return _Broken(seq - 1, f"line {seq - 1} was changed ({before.place}){also}")
        if link.prev == self._tree.last_leaf.hex():
            return changed
        if link.seq < seq:
            return _Broken(seq, f"line {link.seq} stands again where line {seq} belongs ({line.place})")
        if any((later := _link_of(following)) and later.seq == seq for following in rest):
            return _Broken(seq, f"line {seq} was moved: line {link.seq} stands in its place ({line.place})")
        return _Broken(seq, f"line {seq} was removed: line {link.seq} stands in its place ({line.place})")


def _link_of(line: _Line) -> Link | None:
    try:
        return read_link(line.text)
    except ValueError:
        return None
