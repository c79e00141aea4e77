"""An RFC 6962 Merkle tree, kept as the roots of its complete subtrees."""

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from typing import Self

import msgspec


def leaf_hash(line: bytes) -> bytes:
    """The line is hashed as stored, without its newline."""
    return sha256(b"\0" + line).digest()


def leaf_hashes(lines: Iterable[bytes]) -> list[bytes]:
    return [sha256(b"\0" + line).digest() for line in lines]


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


def widths(start: int, end: int) -> Iterator[int]:
    """The sizes of the fewest complete subtrees that hold just the leaves from `start` up to `end`."""
    while start < end:
        width = 1 << (end - start).bit_length() - 1
        width = min(width, start & -start or width)
        yield width
        start += width


def _subtrees(start: int, leaves: Sequence[bytes]) -> Iterator[tuple[int, bytes]]:
    taken = 0
    for width in widths(start, start + len(leaves)):
        level = leaves[taken : taken + width]
        while len(level) > 1:
            level = [sha256(b"\1" + left + right).digest() for left, right in zip(level[::2], level[1::2], strict=True)]
        yield width, level[0]
        taken += width


def _graft(hashes: list[bytes], start: int, end: int, width: int, root: bytes) -> None:
    while end & width and end - width >= start:
        root = _node_hash(hashes.pop(), root)
        end, width = end - width, width * 2
    hashes.append(root)


class Span(msgspec.Struct):
    """What stands in a proof for the leaves from `start` up to `end`, counted from 0."""

    start: int
    end: int
    hashes: list[bytes] = []

    def extend(self, leaves: Sequence[bytes]) -> None:
        for width, root in _subtrees(self.end, leaves):
            _graft(self.hashes, self.start, self.end, width, root)
            self.end += width

    def is_whole(self) -> bool:
        expected = [32 for _ in widths(self.start, self.end)]
        return 0 <= self.start < self.end and list(map(len, self.hashes)) == expected


class Frontier(msgspec.Struct):
    size: int = 0
    hashes: list[bytes] = []
    last_leaf: bytes = bytes(32)

    def extend(self, leaves: Sequence[bytes]) -> None:
        self._take(_subtrees(self.size, leaves))
        if leaves:
            self.last_leaf = leaves[-1]

    def skip(self, span: Span) -> None:
        """The span must be whole, and start where the tree ends. The last leaf is then not known."""
        self._take(zip(widths(span.start, span.end), span.hashes, strict=True))
        self.last_leaf = b""

    def _take(self, subtrees: Iterable[tuple[int, bytes]]) -> None:
        for width, root in subtrees:
            _graft(self.hashes, 0, self.size, width, root)
            self.size += width

    def root(self) -> bytes:
        if not self.hashes:
            return sha256().digest()
        root = self.hashes[-1]
        for left in reversed(self.hashes[:-1]):
            root = _node_hash(left, root)
        return root

    def copy(self) -> Self:
        return type(self)(self.size, list(self.hashes), self.last_leaf)
