"""Whose data an action returned or asked for, as keyed hashes. The values themselves are never kept.

The hashes follow their event in its line of the journal, after a tab, and are sealed into a table of their own. The
event contains only their digest, so that exports carry no pseudonyms, and yet a hash cannot be removed unnoticed.
"""

import base64
import hashlib
import hmac
import string
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import repeat
from operator import contains
from typing import Any, Literal, NamedTuple

import orjson

from bastion.masking.decoding import decoded, has_escape

SIZE = 8
# The kinds that identify a person wherever they are found.
IDENTIFYING = frozenset({"cpf", "email"})
# The kinds that are nobody's personal data.
IMPERSONAL = frozenset({"secret"})
_LONGEST = 320
_PUNCTUATION = (string.punctuation + string.whitespace).encode()
_ALIKE = {"\u2212": "-", "\u2018": "'", "\u2019": "'", "\u3002": ".", "\u3001": ",", "\x85": "\n"}
_BY_CATEGORY = {"Pd": "-", "Pi": '"', "Pf": '"', "Zs": " ", "Zl": "\n", "Zp": "\n"}

How = Literal["returned", "asked", "unattributed"]


class SubjectHashes(NamedTuple):
    """The sorted, joined hashes of the values of one field that an action returned or asked for."""

    how: str
    field: str
    hashes: bytes


def plain(text: str) -> str:
    """Drops invisible characters, and turns every kind of digit, dash, quote and space into ASCII."""
    return text if text.isascii() else "".join(map(_plain, unicodedata.normalize("NFKC", text)))


def _plain(character: str) -> str:
    category = unicodedata.category(character)
    if category == "Nd":
        return str(unicodedata.decimal(character))
    if category == "Cf" or "\ufe00" <= character <= "\ufe0f" or character in "\u034f\u1160":
        return ""
    return _ALIKE.get(character) or _BY_CATEGORY.get(category, character)


def normalised(value: bytes) -> bytes:
    """Case never matters. Nor, outside an e-mail address, does punctuation, or the zeros that a number column drops."""
    if not value.isascii():
        value = unicodedata.normalize("NFKC", value.decode(errors="replace")).casefold().encode()
    if b"@" in value:
        return value.strip().lower()
    bare = value.translate(None, _PUNCTUATION).lower()
    return bare.lstrip(b"0") or bare[:1] if bare.isdigit() else bare


def _all_normalised(values: Sequence[bytes]) -> Iterable[bytes]:
    """A column is most often all addresses or all numbers, which need no call for each value."""
    joined = b"\0".join(values)
    if len(values) > 8 and joined.isascii() and joined.count(0) == len(values) - 1:
        if b"@" not in joined:
            bare = joined.translate(None, _PUNCTUATION).lower().split(b"\0")
            return [value.lstrip(b"0") or b"0" if value.isdigit() else value for value in bare]
        if all(map(contains, values, repeat(ord("@")))):
            return map(bytes.strip, joined.lower().split(b"\0"))
    return map(normalised, values)


class SubjectHasher:
    """The keyed hash of a value, which is the same however the value is written."""

    def __init__(self, key: bytes) -> None:
        # BLAKE2 cannot be extended, so a key in front makes it a MAC, with half the work of its keyed mode.
        self._keyed = hashlib.blake2b(hmac.digest(key, b"subjects", "sha256"), digest_size=SIZE)

    def __call__(self, value: bytes) -> bytes:
        return self.each([value])[0]

    def each(self, values: Sequence[bytes]) -> list[bytes]:
        hashes, keyed = [], self._keyed
        for value in _all_normalised(values):
            hashed = keyed.copy()
            hashed.update(value)
            hashes.append(hashed.digest())
        return hashes


class SubjectCollector:
    """A buffer of one action's hashes that are not in an event yet."""

    def __init__(self, hasher: SubjectHasher) -> None:
        self._hasher = hasher
        self._hashes: defaultdict[tuple[How, str], set[bytes]] = defaultdict(set)

    def __len__(self) -> int:
        return sum(map(len, self._hashes.values())) or len(self._hashes)

    def add(self, how: How, field: str, values: Iterable[bytes | None]) -> None:
        if usable := [value for value in values if value and len(value) <= _LONGEST]:
            if field in IDENTIFYING and has_escape(b" ".join(usable)):
                usable = list(map(decoded, usable))
            if not b"".join(usable).isascii():
                usable = [plain(value.decode(errors="replace")).encode() for value in usable]
            self._hashes[how, field].update(self._hasher.each(usable))

    def unattributed(self) -> None:
        """Notes that something was read which may be personal, and which does not say whose it is."""
        self._hashes["unattributed", ""] = set()

    def take(self) -> list[SubjectHashes]:
        parts = [SubjectHashes(how, field, b"".join(sorted(hashes))) for (how, field), hashes in self._hashes.items()]
        self._hashes.clear()
        return parts


def packed(parts: Iterable[Any]) -> bytes:
    return orjson.dumps(sorted((part.how, part.field, base64.b64encode(part.hashes).decode()) for part in parts))


def unpacked(data: bytes) -> list[SubjectHashes]:
    return [SubjectHashes(how, field, base64.b64decode(hashes)) for how, field, hashes in orjson.loads(data)]


def digest(packed_parts: bytes) -> str:
    return hashlib.sha256(packed_parts).hexdigest()


def contains_hash(hashes: bytes, wanted: bytes) -> bool:
    at = hashes.find(wanted)
    while at > 0 and at % SIZE:
        at = hashes.find(wanted, at + 1)
    return at >= 0
