"""The loops that run for each value that names a person. Cython compiles them."""

import sys
from array import array
from collections.abc import Iterable
from hashlib import blake2b
from typing import TypeAlias

import cython

# A set of no more hashes than this is sorted when it is read.
_FEW = 32
_Numbers: TypeAlias = "array[int]"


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


def has_any(text: bytes, signs: bytes) -> bool:
    sign: cython.uchar
    for sign in signs:
        if sign in text:
            break
    else:
        return False
    return True


def without_zeros(values: list[bytes]) -> list[bytes]:
    """Each that is a number loses its leading zeros."""
    bare: list[bytes] = []
    value: bytes
    lstrip, isdigit = bytes.lstrip, bytes.isdigit
    for value in values:
        has_zeros: cython.bint = len(value) > 1 and value[0] == 48 and isdigit(value)
        bare.append(lstrip(value, b"0") or b"0" if has_zeros else value)
    return bare


def digests(keyed: blake2b, values: list[bytes]) -> bytes:
    hashes: bytearray = bytearray()
    one: bytes
    copy, update, digest = keyed.copy, blake2b.update, blake2b.digest
    for value in values:
        hashed = copy()
        update(hashed, value)
        one = digest(hashed)
        hashes.extend(one)
    return bytes(hashes)


class SortedHashes:
    """A set of keyed hashes of eight bytes that is kept in order, since sorting would cost as much as making them.

    As a number, a hash lies in the slot that its first bits give, or after the smaller ones that have taken that slot,
    with no gap between. Nobody without the key can choose hashes that crowd together. Zero marks an empty slot.
    """

    def __init__(self) -> None:
        self._few: set[bytes] = set()
        self._slots: _Numbers | None = None
        self._bits = self._count = 0

    def __len__(self) -> int:
        return len(self._few) + self._count

    def joined(self) -> bytes:
        few = b"".join(sorted(self._few))
        return few if self._slots is None else few + _swapped(_taken(self._slots)).tobytes()

    def update(self, hashes: bytes) -> None:
        if self._slots is None and len(self._few) + len(hashes) // 8 <= _FEW:
            self._few.update([hashes[at : at + 8] for at in range(0, len(hashes), 8)])
            return
        numbers = _swapped(array("Q", b"".join(self._few) + hashes))
        if self._slots is None or 2 * (self._count + len(numbers)) > 1 << self._bits:
            numbers = numbers if self._slots is None else _taken(self._slots) + numbers
            self._bits, self._count = len(numbers).bit_length() + 2, 0
            # The last slots are never a hash's own. They take those that overflow, which may be all.
            self._slots = array("Q", [0]) * (3 << (self._bits - 1))
        added, has_zero = _insert(self._slots, self._bits, numbers)
        self._count += added
        self._few = {bytes(8)} if has_zero else set()


def _swapped(numbers: _Numbers) -> _Numbers:
    """Between numbers and their bytes with the most significant first, in place."""
    if sys.byteorder == "little":
        numbers.byteswap()
    return numbers


@cython.locals(slots=cython.ulonglong[:], given=cython.ulonglong[:])  # type: ignore[misc]
def _insert(table: _Numbers, bits: cython.int, numbers: _Numbers) -> tuple[int, bool]:
    """Returns how many were new, and whether one was zero."""
    slots = table
    given = numbers
    moved: cython.ulonglong
    there: cython.ulonglong
    index: cython.Py_ssize_t
    at: cython.Py_ssize_t
    added: cython.Py_ssize_t = 0
    has_zero = False
    for index in range(len(numbers)):
        moved = given[index]
        if not moved:
            has_zero = True
            continue
        at = moved >> (64 - bits)
        there = slots[at]
        while there and there != moved:
            if there > moved:
                slots[at], moved = moved, there
            at += 1
            there = slots[at]
        slots[at] = moved
        added += not there
    return added, has_zero


@cython.locals(slots=cython.ulonglong[:])  # type: ignore[misc]
def _taken(table: _Numbers) -> _Numbers:
    numbers = table[:]
    slots = numbers
    index: cython.Py_ssize_t
    count: cython.Py_ssize_t = 0
    number: cython.ulonglong
    for index in range(len(numbers)):
        number = slots[index]
        slots[count] = number
        count += number != 0
    return numbers[:count]
