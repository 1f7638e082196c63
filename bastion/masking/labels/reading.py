"""What a key, a heading or a column's name says of its values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from bastion.masking.labels import table
from bastion.masking.labels.table import Meaning
from bastion.masking.labels.words import Words, phrase, vocabulary, words_of

LONGEST_LABEL = 96


class Strength(IntEnum):
    """How far a label alone can be trusted."""

    # Only if the value is unmistakable: `token`, `customer`.
    BY_VALUE = 1
    # Also wherever the record or table is about people: `name`.
    AMONG_PEOPLE = 2
    SURE = 3


@dataclass(frozen=True)
class Label:
    """One reading of a name. `shape` names the test that a value in a stream must pass."""

    kind: str
    shape: str
    strength: Strength


_ENGLISH, _IBERIAN = vocabulary(table.PEOPLE_IN_ENGLISH), vocabulary(table.PEOPLE_IN_IBERIAN)
_PEOPLE, _AMBIGUOUS = _ENGLISH | _IBERIAN, vocabulary(table.AMBIGUOUS_PEOPLE)
_THINGS, _NEUTRAL = vocabulary(table.THINGS), vocabulary(table.NEUTRAL)
_ABOUT, _ABOUT_BEFORE = vocabulary(table.ABOUT), vocabulary(table.ABOUT_BEFORE)
_UNLESS = {meaning: vocabulary(meaning.unless) for meaning in table.MEANINGS}
# A company has an address and a password too, but none of these.
_ONLY_PEOPLE_HAVE = frozenset({"name", "birthdate", "health", "cpf", "cns", "pis", "rg", "ssn", "national_id"})
_PEOPLE_HAVE = _ONLY_PEOPLE_HAVE | {"email", "phone", "card"}
_TRAITS = frozenset({"gender", "sex", "sexo", "salary", "salario", "idade", "edad", "nationality", "occupation"})


def _index() -> dict[Words, list[tuple[Meaning, Strength]]]:
    terms = defaultdict(list)
    for meaning in table.MEANINGS:
        for strength, listed in zip(Strength, (meaning.by_value, meaning.among_people, meaning.sure), strict=True):
            for term in listed.split():
                terms[phrase(term)].append((meaning, strength))
    return dict(terms)


_TERMS = _index()
_LONGEST_TERM = max(map(len, _TERMS))


@lru_cache(8192)
def labels_of(name: str) -> tuple[Label, ...]:
    """What a name may mean, the strongest reading first. Of a dotted path, the last part counts most."""
    words = words_of(name[-LONGEST_LABEL:])
    owner, _, last = name.rpartition(".")
    found = list(_readings(words_of(last[-LONGEST_LABEL:]))) if owner else []
    # `spring.datasource.password` is read by its end, and `customer.name` or `api.key` whole.
    if not any(label.strength == Strength.SURE for label in found):
        found = list(_readings(words))
    if not found and _last_of(words) in _PEOPLE:
        found = [Label("name", "name", Strength.BY_VALUE)]
    return tuple(sorted(dict.fromkeys(found), key=lambda label: -label.strength))


def _readings(words: Words) -> Iterator[Label]:
    places = [
        (start, end)
        for start in range(len(words))
        for end in range(start + 1, min(start + _LONGEST_TERM, len(words)) + 1)
        if words[start:end] in _TERMS
    ]
    for start, end in places:
        if any(first <= start and end <= last and last - first > end - start for first, last in places):
            continue
        before, after = words[:start], words[end:]
        for meaning, strength in _TERMS[words[start:end]]:
            if qualified := _qualified(meaning, strength, before, after):
                yield Label(meaning.kind, meaning.shape, qualified)


def _qualified(meaning: Meaning, strength: Strength, before: Words, after: Words) -> Strength | None:
    """A term's strength among the other words of its name."""
    if not _UNLESS[meaning].isdisjoint(before + after) or (before and before[0] in _ABOUT_BEFORE):
        return None
    if not _ABOUT.isdisjoint(word for word in after if (meaning.kind, word) not in _PART_OF_THE_TERM):
        return None
    # One or two letters are a table's prefix, as in `c_name`.
    others = {word for word in before + after if word not in _NEUTRAL and len(word) > 2}
    if strength == Strength.AMONG_PEOPLE and others:
        nearest = {_last_of(before), *after} & others or others
        if nearest & _PEOPLE and nearest.isdisjoint(_THINGS):
            return Strength.SURE if (nearest & _PEOPLE) - _AMBIGUOUS else Strength.BY_VALUE
        return None if nearest & _THINGS else Strength.BY_VALUE
    if meaning.kind == "secret" and not _NEUTRAL.issuperset(after):
        return Strength.BY_VALUE if strength < Strength.SURE or not _SECRET_FORMS.issuperset(after) else strength
    return strength


_SECRET_FORMS = frozenset({"hash", "digest", "base", "b", "confirm", "confirmation", "encrypted", "prod", "key"})
_PART_OF_THE_TERM = frozenset(
    {("secret", "key"), ("health", "name"), ("health", "type"), ("health", "status"), ("birthdate", "at")}
    | {("birthdate", "on"), ("birthdate", "em"), ("national_id", "id"), ("address", "name")}
)


def _last_of(words: Words) -> str:
    return next((word for word in reversed(words) if word not in _NEUTRAL), "")


@lru_cache(2048)
def _subject_of(owner: str) -> bool | None:
    """True if a table or a parent key is named for people, False if for things, and None if its name does not say."""
    words = tuple(word for word in words_of(owner[-LONGEST_LABEL:]) if word not in _NEUTRAL)
    if not words:
        return None
    # The noun comes last in English, and first in Portuguese and Spanish.
    if words[0] in _IBERIAN or words[-1] in _ENGLISH:
        return True
    if words[-1] in _IBERIAN:
        return words[0] not in _THINGS
    return False if words[-1] in _THINGS or words[0] in _THINGS else None


def is_about_things(owner: str) -> bool:
    """Whether a table or a parent key is named for something other than people: `products`, `metadata`."""
    return _subject_of(owner) is False


def is_about_people(owner: str, names: Iterable[str] = ()) -> bool:
    """Whether a record or table is about people, by its own name (which may be empty) and the names of its fields."""
    subject = _subject_of(owner)
    if subject and _last_of(words_of(owner[-LONGEST_LABEL:])) not in _AMBIGUOUS - {"user", "usuario", "client"}:
        return True
    return subject is not False and any(map(_is_personal, names))


@lru_cache(8192)
def _is_personal(name: str) -> bool:
    """Whether a field is one that people have. `support_email` and `author_name` are about someone else."""
    words = [word for word in words_of(name[-LONGEST_LABEL:]) if word not in _NEUTRAL]
    labels = labels_of(name)
    if len(words) == 1 and words[0] in _TRAITS:
        return True
    if not labels or labels[0].strength != Strength.SURE:
        return False
    kind = labels[0].kind
    is_relative = not {"mother", "father", "mae", "pai", "madre", "padre", "spouse"}.isdisjoint(words)
    if kind == "name":
        return is_relative or _PEOPLE.isdisjoint(words)
    return kind in _ONLY_PEOPLE_HAVE or (kind in _PEOPLE_HAVE and _THINGS.isdisjoint(words))
