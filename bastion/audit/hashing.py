"""The loops that run for each value that names a person. Cython compiles them."""

from collections.abc import Iterable
from hashlib import blake2b

import cython

_MOST_BITS = 24


def usable(values: Iterable[bytes | None], longest: cython.Py_ssize_t) -> list[bytes]:
    return [value for value in values if value is not None and 0 < len(value) <= longest]


def all_contain(values: list[bytes], byte: cython.uchar) -> bool:
    value: bytes
    for value in values:
        if byte not in value:
            break
    else:
        return True
    return False


def without_zeros(values: list[bytes]) -> list[bytes]:
    """Each that is a number loses its leading zeros."""
    bare: list[bytes] = []
    value: bytes
    lstrip, isdigit = bytes.lstrip, bytes.isdigit
    for value in values:
        has_zeros: cython.bint = len(value) > 1 and value[0] == 48 and isdigit(value)
        bare.append(lstrip(value, b"0") or b"0" if has_zeros else value)
    return bare


def digests(keyed: blake2b, values: list[bytes]) -> list[bytes]:
    hashes: list[bytes] = []
    copy, update, digest = keyed.copy, blake2b.update, blake2b.digest
    for value in values:
        hashed = copy()
        update(hashed, value)
        hashes.append(digest(hashed))
    return hashes


@cython.cclass
class SortedHashes:
    """A set of keyed hashes that is always in order, since sorting them would cost as much as making them.

    A hash's first bits give its slot. It lies there, or after the smaller ones that have taken it, with no gap between.
    Nobody without the key can choose hashes that crowd together.
    """

    _slots: list[bytes | None]
    _bits: cython.int
    _count: cython.Py_ssize_t

    def __init__(self) -> None:
        self._slots = [None]
        self._bits = self._count = 0

    def __len__(self) -> int:
        return self._count

    def joined(self) -> bytes:
        return b"".join([each for each in self._slots if each is not None])

    def update(self, hashes: list[bytes]) -> None:
        needed: cython.Py_ssize_t = 2 * (self._count + len(hashes))
        if needed > max(len(self._slots), 8) and self._bits < _MOST_BITS:
            hashes = [each for each in self._slots if each is not None] + hashes
            self._bits, self._count = min(int(needed).bit_length() + 1, _MOST_BITS), 0
            self._slots = [None] * (1 << self._bits)
        slots: list[bytes | None] = self._slots
        shift: cython.int = _MOST_BITS - self._bits
        at: cython.Py_ssize_t
        moved: bytes
        for moved in hashes:
            at = moved[0]
            at = ((at << 8 | moved[1]) << 8 | moved[2]) >> shift
            while at < len(slots):
                there = slots[at]
                if there is None:
                    slots[at] = moved
                    break
                if there > moved:
                    slots[at], moved = moved, there
                elif there == moved:
                    self._count -= 1
                    break
                at += 1
            else:
                slots.append(moved)
            self._count += 1
