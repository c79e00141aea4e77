"""An RFC 6962 Merkle tree, kept as its frontier: the roots of its complete subtrees, largest first."""

from hashlib import sha256
from typing import Self

import msgspec


def leaf_hash(line: bytes) -> bytes:
    """The line is hashed as stored, without its newline."""
    return sha256(b"\0" + line).digest()


def _node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\1" + left + right).digest()


class Frontier(msgspec.Struct):
    size: int = 0
    hashes: list[bytes] = []
    last_leaf: bytes = bytes(32)

    def append(self, leaf: bytes) -> None:
        self.last_leaf = leaf
        pairs = self.size
        while pairs & 1:
            leaf = _node_hash(self.hashes.pop(), leaf)
            pairs >>= 1
        self.hashes.append(leaf)
        self.size += 1

    def root(self) -> bytes:
        if not self.hashes:
            return sha256().digest()
        root = self.hashes[-1]
        for left in reversed(self.hashes[:-1]):
            root = _node_hash(left, root)
        return root

    def copy(self) -> Self:
        return type(self)(self.size, list(self.hashes), self.last_leaf)
