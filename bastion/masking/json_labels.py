"""What the labels say of a value in a JSON document, by its key, the key above it and the other keys of its object."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from bastion.masking.json_paths import KeyPath
from bastion.masking.labels import Strength, is_about_people
from bastion.masking.layouts import Labelling
from bastion.masking.layouts.finder import LONGEST_SLICE, Undecided
from bastion.masking.layouts.labelling import Labels, accepted
from bastion.masking.layouts.nested import part_labels
from bastion.masking.layouts.shapes import Evidence

# A key that ends further than this after a value says nothing of it.
_LOOKAHEAD = 4096
# Such a key does not say what its value is, but the string before it may: {"type": "phone", "value": ...}.
GENERIC_KEYS = frozenset((b"value", b"number", b"text", b"data", b"valor", b"numero"))
_WORDS = re.compile(rb"[A-Za-z_ \x80-\xff-]+")
_ID = re.compile(rb"(?i:(?:\A|[^a-z])ids?)\Z|[a-z](?:Id|ID)s?\Z")


class Container(Protocol):
    """An object or an array, as far as it has been read."""

    is_object: bool
    is_closed: bool
    # Its first key that only a person's record has, and that key's end as an offset in the stream.
    personal_key: bytes | None
    personal_end: int


@dataclass(frozen=True, slots=True)
class Place:
    """Where a value stands."""

    path: KeyPath
    container: Container | None
    # The last short string before it in its object.
    hint: bytes
    # Its end, and how far the stream has come, as offsets. The second is None once the stream has ended.
    end: int
    reached: int | None


def labelled_kind(labelling: Labelling, place: Place, value: bytes) -> str | None:
    """The kind that a whole value is by its labels. Raises `Undecided` while the rest of its object could tell."""
    path, head = place.path, value[:LONGEST_SLICE]
    labels: Labels = labelling.found(path.key)
    if not labels and path.key.lower() in GENERIC_KEYS:
        labels = tuple(each for each in labelling.found(place.hint) if each.strength != Strength.AMONG_PEOPLE)
    if place.container and not place.container.is_object:
        found = part_labels(labels, b"", head)
    else:
        found = accepted(labels, head, Evidence.POSSIBLE, partial(_is_among_people, place))
    above = tuple(each for each in labelling.found(path.parent_key) if each.strength != Strength.BY_VALUE)
    found = found or part_labels(above, path.key, head)
    return found[0].kind if found else None


def _is_among_people(place: Place) -> bool:
    owner, record, limit = place.path.parent_key.decode(errors="replace"), place.container, place.end + _LOOKAHEAD
    if is_about_people(owner):
        return True
    if record and record.personal_key is not None:
        return record.personal_end <= limit and is_about_people(owner, [record.personal_key.decode(errors="replace")])
    if record and not record.is_closed and place.reached is not None and place.reached < limit:
        raise Undecided
    return False


def keywords(path: KeyPath, hint: bytes) -> bytes:
    """What the detectors read before a value, in which they look for its keyword."""
    words = (path.parent_key[-64:], hint if path.key.lower() in GENERIC_KEYS else b"")
    return b'%b"%b": "' % (b"".join(word + b" " for word in words if _WORDS.fullmatch(word)), path.key[-64:])


def is_id(key: bytes, kind: str) -> bool:
    """One id in ten would pass as a card. Under an id's key, a number can only be a CPF or what the key says."""
    return kind != "cpf" and kind.encode() not in key.lower() and _ID.search(key) is not None
