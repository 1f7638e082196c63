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
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Literal, NamedTuple, cast

import orjson

from bastion.audit import batch_hashing, hashing
from bastion.masking.decoding import decoded
from protocols.transport.pacing import batches
from protocols.transport.packed import BETWEEN, PackedCells

SIZE = 8
# The kinds that identify a person wherever they are found.
IDENTIFYING = frozenset({"cpf", "email"})
# The kinds that are nobody's personal data.
IMPERSONAL = frozenset({"secret"})
_LONGEST = 320
# So many values at once are hashed in a thread, which gets about a millisecond's work at a time.
_MANY, _BATCH_BYTES = 64, 128 << 10
_PUNCTUATION = (string.punctuation + string.whitespace).encode()
_SPACES = string.whitespace.encode()
_LOWER = bytes(range(256)).lower()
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


def _all_normalised(values: Sequence[bytes], joined: bytes) -> list[bytes]:
    """A column is most often all addresses or all numbers, which need no call for each value."""
    if len(values) > 8 and joined.isascii():
        if b"@" not in joined:
            bare = hashing.without_zeros(joined.translate(_LOWER, _PUNCTUATION).split(BETWEEN))
            if len(bare) == len(values):
                return bare
        elif not hashing.has_any(joined, _SPACES):
            lower = joined.lower().split(BETWEEN)
            if len(lower) == len(values) and hashing.all_contain(lower, ord("@")):
                return lower
    return list(map(normalised, values))


def _is_plain(text: bytes, signs: bytes) -> bool:
    return text.isascii() and not hashing.has_any(text, b"%&\\" + signs)


def _as_batch(values: Sequence[bytes | None], signs: bytes) -> bytes | None:
    """The values joined, if they are many, and each is short and as `SubjectHasher.of_plain` needs it."""
    if len(values) < _MANY or not batch_hashing.IS_COMPILED:
        return None
    if type(values) is PackedCells:
        joined = values.text if values.shortest > 0 and values.longest <= batch_hashing.LONGEST else b""
    else:
        usable = hashing.usable(values, batch_hashing.LONGEST)
        joined = BETWEEN.join(usable) if len(usable) == len(values) else b""
    return joined if _is_plain(joined, signs) and joined.count(BETWEEN) == len(values) - 1 else None


class SubjectHasher:
    """The keyed hash of a value, which is the same however the value is written."""

    def __init__(self, key: bytes) -> None:
        # BLAKE2 cannot be extended, so a key in front makes it a MAC, with half the work of its keyed mode.
        self._key = hmac.digest(key, b"subjects", "sha256")
        self._keyed = hashlib.blake2b(self._key, digest_size=SIZE)
        self._thread = ThreadPoolExecutor(1, "subjects")

    def __call__(self, value: bytes) -> bytes:
        return self.each([value])

    def each(self, values: list[bytes]) -> bytes:
        """Their hashes, joined."""
        return hashing.digests(self._keyed, _all_normalised(values, BETWEEN.join(values)))

    def of_plain(self, values: Iterable[bytes | None], signs: bytes = b"") -> bytes | None:
        """As `of_field`. Returns None if any value has an escape, one of these signs, or other than ASCII."""
        if type(values) is PackedCells and values.shortest > 0 and values.longest <= _LONGEST:
            usable, joined = cast(Sequence[bytes], values), values.text
        else:
            joined = BETWEEN.join(usable := hashing.usable(values, _LONGEST))
        if not _is_plain(joined, signs):
            return None
        return hashing.digests(self._keyed, _all_normalised(usable, joined))

    def start(self, pieces: list[bytes]) -> Future[bytes]:
        """Hashes what `_as_batch` gave, in a thread that runs beside the loop."""
        return self._thread.submit(batch_hashing.digests, self._key, BETWEEN.join(pieces), BETWEEN[0])

    def of_field(self, field: str, values: Sequence[bytes | None]) -> bytes:
        """The hashes of those that can name somebody, each read without its escapes and its invisible characters."""
        if (hashes := self.of_plain(values)) is not None:
            return hashes
        usable = hashing.usable(values, _LONGEST)
        if field in IDENTIFYING:
            usable = list(map(decoded, usable))
        return self.each([each if each.isascii() else plain(each.decode(errors="replace")).encode() for each in usable])


class HashedSubjects:
    """Hashes that a thread makes, for the loop to add to a collector a part at a time."""

    def __init__(self, hasher: SubjectHasher) -> None:
        # A part's hashes are in no order.
        self.parts: list[SubjectHashes] = []
        self._hasher = hasher

    def add(self, how: How, field: str, values: Iterable[bytes | None]) -> None:
        for some in batches(values):
            if hashes := self._hasher.of_field(field, some):
                self.parts.append(SubjectHashes(how, field, hashes))

    def unattributed(self) -> None:
        self.parts.append(SubjectHashes("unattributed", "", b""))


class SubjectCollector:
    """A buffer of one action's hashes that are not in an event yet."""

    def __init__(self, hasher: SubjectHasher) -> None:
        self.hasher = hasher
        self._hashes: defaultdict[tuple[str, str], hashing.SortedHashes] = defaultdict(hashing.SortedHashes)
        # The values that are gathered for the hasher's thread, their size, and the batches that it has.
        self._gathered: dict[tuple[str, str], list[bytes]] = {}
        self._size = 0
        self._started: list[tuple[tuple[str, str], Future[bytes]]] = []

    def __len__(self) -> int:
        """It leaves out what is still being hashed."""
        return sum(map(len, self._hashes.values())) or len(self._hashes)

    def __bool__(self) -> bool:
        return bool(self._hashes or self._gathered or self._started)

    def add(self, how: How, field: str, values: Iterable[bytes | None]) -> None:
        values = list(values)
        if not self.add_many(how, field, values) and (hashes := self.hasher.of_field(field, values)):
            self._hashes[how, field].update(hashes)

    def add_many(self, how: How, field: str, values: Sequence[bytes | None], signs: bytes = b"") -> bool:
        """Has the values hashed beside the loop. Returns False, and does nothing, unless they suit that."""
        if (joined := _as_batch(values, signs)) is None:
            return False
        self._gathered.setdefault((how, field), []).append(joined)
        self._size += len(joined)
        if self._size > _BATCH_BYTES:
            self._hand_over()
        return True

    def _hand_over(self) -> None:
        """Takes the thread's last batches, which have had time to end, and gives it what has been gathered since."""
        for key, hashes in self._started:
            self._hashes[key].update(hashes.result())
        self._started = [(key, self.hasher.start(pieces)) for key, pieces in self._gathered.items()]
        self._gathered, self._size = {}, 0

    def add_hashes(self, how: str, field: str, hashes: bytes) -> None:
        self._hashes[how, field].update(hashes)

    def unattributed(self) -> None:
        """Notes that something was read which may be personal, and which does not say whose it is."""
        self._hashes["unattributed", ""] = hashing.SortedHashes()

    def take(self, *, waits: bool = True) -> list[SubjectHashes]:
        """Unless it `waits`, what is still being hashed is left for the next time."""
        while waits and (self._gathered or self._started):
            self._hand_over()
        parts = [SubjectHashes(how, field, hashes.joined()) for (how, field), hashes in self._hashes.items()]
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
