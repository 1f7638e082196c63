"""The Merkle tree of RFC 6962 section 2.1, and what its leaves are."""

import hashlib
import struct


def body_digest(salt: bytes, body: bytes) -> bytes:
    """The digest is salted, so that once a body and its salt are erased, it says nothing about what the body was."""
    return hashlib.sha256(salt + body).digest()


def leaf(seq: int, time: int, digest: bytes) -> bytes:
    """The number and the time are in the leaf, so they stay provable after the body is erased."""
    return struct.pack(">Qq", seq, time) + digest


def leaf_hash(entry: bytes) -> bytes:
    return hashlib.sha256(b"\0" + entry).digest()


def _node(left: bytes, right: bytes) -> bytes:
    return hashlib.sha256(b"\1" + left + right).digest()


class Tree:
    """An append-only Merkle tree, kept as the roots of its complete subtrees, largest first."""

    def __init__(self, size: int = 0, frontier: bytes = b"") -> None:
        self.size = size
        # There is one root for each bit that is set in `size`.
        self._roots = [frontier[start : start + 32] for start in range(0, len(frontier), 32)]

    @property
    def frontier(self) -> bytes:
        return b"".join(self._roots)

    def append(self, entry: bytes) -> None:
        self.append_hash(leaf_hash(entry))

    def append_hash(self, node: bytes) -> None:
        merges = self.size
        while merges & 1:
            node = _node(self._roots.pop(), node)
            merges >>= 1
        self._roots.append(node)
        self.size += 1

    def root(self) -> bytes:
        if not self._roots:
            return hashlib.sha256().digest()
        node = self._roots[-1]
        for left in reversed(self._roots[:-1]):
            node = _node(left, node)
        return node
