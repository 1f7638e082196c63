"""What a key, a heading or a column's name says of its values."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from functools import lru_cache

from bastion.masking.labels import table
from bastion.masking.labels.meaning import Meaning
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
PEOPLE, THINGS, NEUTRAL = _ENGLISH | _IBERIAN, vocabulary(table.THINGS), vocabulary(table.NEUTRAL)
_AMBIGUOUS, _ACCOUNTS = vocabulary(table.AMBIGUOUS_PEOPLE), vocabulary(table.ACCOUNTS)
_RELATIVES, _PREMISES = vocabulary(table.RELATIVES), vocabulary(table.PREMISES)
_ABOUT, _ASKING, _REFERRING = vocabulary(table.ABOUT), vocabulary(table.ASKING), vocabulary(table.REFERRING)
_SHORT = _ASKING | _REFERRING
_UNLESS = {meaning: vocabulary(meaning.unless) for meaning in table.MEANINGS}
# After a term of these kinds, these words of `ABOUT` still name the value itself.
_STILL_THE_VALUE = {
    "secret": {"key"},
    "health": {"name", "type", "status"},
    "birthdate": {"at", "on", "em"},
    "national_id": {"id"},
    "address": {"name"},
    "photo": {"url", "path", "file", "filename"},
    "ethnicity": {"group"},
}
# The `b` is that of `b64`.
_AFTER_A_SECRET = NEUTRAL | vocabulary(table.AFTER_A_SECRET) | {"b"}
_OWNER_FOLLOWS = vocabulary("senha segredo chave contraseña contrasenia secreto clave")
# Whatever else is said of these, they are still the same thing: `ship_city`, `signup_ip`.
_ANY_QUALIFIER = frozenset({"city", "location", "ip_address", "photo", "salary"})
# A record with one of these of its own is a person's, whatever it is called: `fornecedores`, `servidores`.
_IDENTIFIERS = vocabulary("cpf cns pis rg ssn national_id marital_status")
# A company has an e-mail address and a telephone too, but none of these.
_ONLY_PEOPLE_HAVE = _IDENTIFIERS | vocabulary("birthdate health gender nationality ethnicity birthplace salary")
_PEOPLE_HAVE = frozenset({"name", "email", "phone", "card"})
_TRAITS = frozenset(map(phrase, ("idade", "edad", "occupation", "profissão", "ocupación")))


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
    words = _words(name)
    owner, _, last = name.rpartition(".")
    found = [label for label, _ in _readings(_words(last))] if owner else []
    # `spring.datasource.password` is read by its end, and `customer.name` or `api.key` whole.
    if not any(label.strength == Strength.SURE for label in found):
        found = [label for label, _ in _readings(words)]
    if not found and (nouns := _without_neutral(words)) and nouns[-1] in PEOPLE and not _is_asked(nouns[:-1], "name"):
        is_relative = len(nouns) == 1 and nouns[0] in _RELATIVES
        found = [Label("name", "name", Strength.AMONG_PEOPLE if is_relative else Strength.BY_VALUE)]
    return tuple(sorted(dict.fromkeys(found), key=lambda label: -label.strength))


def _words(name: str) -> Words:
    return words_of(name[-LONGEST_LABEL:])


def _without_neutral(words: Words) -> Words:
    """One or two letters are a table's prefix, as in `c_name`."""
    return tuple(word for word in words if word not in NEUTRAL and (len(word) > 2 or word in _SHORT))


def _readings(words: Words) -> Iterator[tuple[Label, Words]]:
    """Each term that is not part of a longer one, with the words that qualify it."""
    places = [
        (start, end)
        for start in range(len(words))
        for end in range(start + 1, min(start + _LONGEST_TERM, len(words)) + 1)
        if words[start:end] in _TERMS
    ]
    for start, end in places:
        if any(first <= start and end <= last and last - first > end - start for first, last in places):
            continue
        before, term, after = words[:start], words[start:end], words[end:]
        for meaning, strength in _TERMS[term]:
            if _means_something_else(meaning, before, after):
                continue
            if qualified := _qualified(meaning.kind, strength, before, term, after):
                yield Label(meaning.kind, meaning.shape, qualified), _without_neutral(before + after)


def _is_asked(before: Words, kind: str) -> bool:
    if kind == "secret":
        return not _ASKING.isdisjoint(before[:1])
    return any(word in _ASKING or word in _REFERRING for word in (*before[:1], *before[-1:]))


def _means_something_else(meaning: Meaning, before: Words, after: Words) -> bool:
    about = _ABOUT.intersection(after).difference(_STILL_THE_VALUE.get(meaning.kind, ()))
    return bool(about) or _is_asked(before, meaning.kind) or not _UNLESS[meaning].isdisjoint(before + after)


def _qualified(kind: str, strength: Strength, before: Words, term: Words, after: Words) -> Strength | None:
    """A term's strength among the other words of its name."""
    others = set(_without_neutral(before + after))
    if strength == Strength.AMONG_PEOPLE and others:
        nearest = {*_without_neutral(before)[-1:], *_without_neutral(after)}
        if nearest & THINGS:
            return None
        if nearest & PEOPLE - _AMBIGUOUS:
            return Strength.SURE
        return strength if nearest & PEOPLE - _ACCOUNTS or kind in _ANY_QUALIFIER else Strength.BY_VALUE
    if kind == "secret" and term[0] not in _OWNER_FOLLOWS and not _AFTER_A_SECRET.issuperset(after):
        return Strength.AMONG_PEOPLE if term == ("password",) else Strength.BY_VALUE
    return strength


@lru_cache(2048)
def subject_of(owner: str) -> str:
    """The word that says what a table or a parent key is about, or an empty string.

    It comes last in English, and first in Portuguese and Spanish. A thing wins: `user_roles`, `tipo_cliente`.
    """
    words = _without_neutral(_words(owner))
    if not words:
        return ""
    first, last = words[0], words[-1]
    if last in THINGS or last in _ENGLISH or (last in _IBERIAN and first not in THINGS):
        return last
    return first if first in THINGS else ""


def is_about_things(owner: str) -> bool:
    """Whether a table or a parent key is named for something other than people: `products`, `metadata`."""
    return subject_of(owner) in THINGS


def is_about_premises(owner: str) -> bool:
    """Whether it is named for a place of business or a machine, and for no person: `stores`, not `customer_sites`."""
    return subject_of(owner) in _PREMISES and PEOPLE.isdisjoint(_words(owner))


def is_about_people(owner: str, names: Iterable[str] = ()) -> bool:
    """Whether a record or table is about people, by its own name (which may be empty) and the names of its fields."""
    subject = subject_of(owner)
    if subject in PEOPLE and (subject not in _AMBIGUOUS or subject in ("user", "usuario", "utilizador", "client")):
        return True
    if subject in THINGS:
        own = {kind for name in names for kind in _own_kinds(name)}
        return bool(own & _IDENTIFIERS) or own >= {"name", "birthdate"}
    return any(map(_is_personal, names))


@lru_cache(8192)
def _own_kinds(name: str) -> frozenset[str]:
    """The kinds of a field that is the record's own. `support_email` and `author_name` are about someone else."""
    return frozenset(
        label.kind
        for label, others in _readings(_words(name))
        if label.strength == Strength.SURE and all(word in _RELATIVES or _is_prefix(word) for word in others)
    )


def _is_prefix(word: str) -> bool:
    return len(word) < 4 and word not in THINGS


@lru_cache(8192)
def _is_personal(name: str) -> bool:
    sure = {label.kind for label in labels_of(name) if label.strength == Strength.SURE}
    return bool(sure & _ONLY_PEOPLE_HAVE or _own_kinds(name) & _PEOPLE_HAVE or _words(name) in _TRAITS)
