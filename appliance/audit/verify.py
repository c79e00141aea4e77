"""Checking a chain where it is stored."""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from appliance.audit.checkpoints import Keyring, Signed, StoredCheckpoint, checkpoint_file
from appliance.audit.events import type_of
from appliance.audit.events.record import LinesDropped
from appliance.audit.merkle import Span
from appliance.audit.segments import blocks, frontier_before, last_checkpoint, segments, whole_lines
from appliance.audit.shelf import Shelf
from appliance.audit.walk import Broken, Due, Run, Verdict, Walk
from appliance.errors import Invalid

_DROP_MARK = f'{{"type":"{type_of(LinesDropped)}"'.encode()


def with_kept(heads: Iterator[Due], chain: str, kept: Sequence[Signed]) -> Iterator[Due]:
    ours = sorted(Due(each.head, kept=True) for each in kept if each.chain == chain)
    return iter(heapq.merge(heads, ours, key=lambda due: due.head.size))


def drops_among(lines: list[bytes]) -> Iterator[LinesDropped]:
    """One that cannot be read excuses nothing."""
    for line in lines:
        if line.startswith(_DROP_MARK):
            with suppress(ValueError, RecursionError):
                yield msgspec.json.decode(line, type=LinesDropped)


def verify_chain(shelf: Shelf, chain: str, keys: Keyring, kept: Sequence[Signed] = ()) -> Verdict:
    verdict = Verdict(chain, shelf.org_of(chain))
    walk = Walk(with_kept(_signed_heads(shelf.checkpoints, keys, verdict), chain, kept), verdict)
    drops: list[LinesDropped] = []
    try:
        walk.run(_pieces(shelf.folder(chain), walk, verdict, drops))
        if verdict.dropped > max((drop.through for drop in drops if drop.seq <= verdict.signed_lines), default=0):
            raise Broken(
                1, f"lines 1 to {verdict.dropped} were removed, and no signed event says that retention did it"
            )
    except Broken as broken:
        verdict.line, verdict.problem = broken.line, broken.problem
    except (OSError, ValueError) as error:
        verdict.line, verdict.problem = verdict.lines + 1, f"it cannot be read past line {verdict.lines}: {error}"
    return verdict


def _signed_heads(directory: Path, keys: Keyring, verdict: Verdict) -> Iterator[Due]:
    """Those that exist when the walk starts, since a later one may cover lines that it will not see."""
    path = checkpoint_file(directory, verdict.chain)
    number = 0
    try:
        newest = last_checkpoint(directory, verdict.chain)
        for number, line in enumerate(whole_lines(path) if newest else (), 1):  # noqa: B007
            stored = msgspec.json.decode(line, type=StoredCheckpoint)
            if stored.claim.size < verdict.dropped and stored != newest:
                continue
            signed = keys.open(stored.note)
            if signed.chain != verdict.chain:
                raise Invalid(f"it was signed for {signed.chain}, not for this chain")
            verdict.earlier_key = None if signed.key == keys.keys[0] else signed.key.label
            yield Due(signed.head, stored.last_leaf)
            if stored == newest:
                return
    except (Invalid, ValueError) as error:
        place = f"{path}:{number}" if number else f"the end of {path}"
        raise Broken(None, f"the checkpoint at {place} is not genuine: {error}") from error


def _pieces(folder: Path, walk: Walk, verdict: Verdict, drops: list[LinesDropped]) -> Iterator[Run | Span]:
    for index, segment in enumerate(segments(folder)):
        if index == 0 and int(segment.stem) > 1:
            start = frontier_before(segment)
            verdict.dropped = start.size
            yield Span(0, start.size, start.hashes)
            walk.tree.last_leaf = start.last_leaf
        before, number = walk.tree.copy(), 1
        for lines in blocks(segment):
            yield Run(str(segment), number, lines)
            number += len(lines)
            if verdict.dropped:
                drops += drops_among(lines)
        path = segment.with_suffix(".frontier")
        # While the walk looks ahead for a line that was moved, its tree stands still.
        if walk.tree.size == before.size + number - 1 != before.size and not _holds(path, msgspec.json.encode(before)):
            raise Broken(None, f"{path} is not the frontier of the {before.size} lines before it")


def _holds(path: Path, content: bytes) -> bool:
    return path.exists() and path.read_bytes() == content
