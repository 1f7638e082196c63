"""Columns that are likely to be personal, on grounds that are too weak to mask them. Only `scan` asks.

A wrong suggestion costs its reader one line, where a wrong label would blank a live column.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from typing import Protocol

from bastion.masking.labels import is_about_things, loose_terms
from bastion.masking.labels.loose_reading import abbreviations, is_among, is_person, loose_kind, plain_words
from bastion.masking.labels.reading import NEUTRAL, THINGS, is_about_premises
from bastion.masking.labels.words import vocabulary, words_of
from protocols.contract import RoughType

_CLINICAL, _CLERICAL = vocabulary(loose_terms.CLINICAL), vocabulary(loose_terms.CLERICAL)
_FOR_PATIENTS, _PATIENTS = vocabulary(loose_terms.CLINICAL_FOR_PATIENTS), vocabulary(loose_terms.PATIENTS)
_COMPLAINTS, _CREDENTIALS = vocabulary(loose_terms.COMPLAINTS), vocabulary(loose_terms.CREDENTIALS)
_PAY, _AMOUNTS = vocabulary(loose_terms.PAY), vocabulary(loose_terms.AMOUNTS)
_KEYS = vocabulary("id cod codigo code key fk pk no num nro")
_NO_NAMES = _KEYS | vocabulary("number número total count qtd quantidade cantidad type tipo is has")
_NAMES = vocabulary("name nome nombre nm nom fullname")
_ACCOUNTS = vocabulary("user usr usuário utilizador")
# Those who have tables of their own: a column called `patient` holds an id.
_BY_ID = vocabulary(
    """worker tenant profile func admin agent parent child children padre lead cli client patient paciente customer cust
    cliente employee student aluno alumno member person payer head principal human graduate faculty operator
    """
)
# The kinds that a column of each type can hold. Text can hold any.
_HELD = {
    "time": vocabulary("birthdate death"),
    "boolean": vocabulary("gender health marital_status"),
    "binary": vocabulary("photo secret biometric resume"),
    "other": vocabulary("location secret"),
}
_NEVER_NUMBERS = vocabulary("name address email city username photo birthplace nationality license_plate")
_OWN_NUMBERS = ("national_id", "cpf", "cns", "ssn")
_CARE, _FORMS = vocabulary(loose_terms.CARE), vocabulary(loose_terms.FORMS)
_TRAITS = vocabulary("age gender birthdate salary username")
# A business has these too.
_OF_PREMISES = vocabulary("address cep phone email city location")
# In a row that only belongs to a person, such as an order, these are as often something else's.
_OF_ANYTHING = vocabulary("name photo vital_signs age health gender card document resume salary secret")


class Column(Protocol):
    """What is known of a column without its values."""

    @property
    def name(self) -> str: ...
    @property
    def type(self) -> RoughType: ...
    @property
    def refers(self) -> bool: ...


@dataclass(frozen=True)
class Suggestion:
    """A kind that a column is likely to hold, and why."""

    kind: str
    reason: str
    # Its values would show the kind, so a sample that does not is the last word.
    only_while_empty: bool = False


def _mentions(words: Iterable[str], listed: Collection[str]) -> bool:
    return any(is_among(word, listed) for word in words)


def _words(name: str) -> list[str]:
    """With an `id` that is run into a word set apart."""
    words = []
    for word in words_of(name):
        bare = word.removeprefix("id").removeprefix("cod").removesuffix("id")
        words += [bare, "id"] if bare != word and (is_person(bare) or bare in _PATIENTS) else [word]
    return words


def _is_key(column: Column) -> bool:
    words = _words(column.name)
    return column.refers or not _KEYS.isdisjoint(words[:1] + words[-1:])


def _own_prefixes(table: str, columns: Sequence[Column]) -> frozenset[str]:
    """The short forms of the table's name, and the word that most of its columns start with."""
    firsts = Counter(word for column in columns for word in plain_words(column.name)[:-1][:1])
    return abbreviations(table).union(word for word, count in firsts.items() if count > max(2, len(columns) / 2))


def _is_keyed_by_a_person(columns: Sequence[Column]) -> bool:
    """Its first column is a person's id that refers to no other table, so it has a row for each of them."""
    if not columns or columns[0].refers or not _is_key(columns[0]):
        return False
    rest = [word for word in _words(columns[0].name) if word not in _KEYS]
    return len(rest) == 1 and is_person(rest[0])


class Suggester:
    """Suggests kinds for one table's columns, from its name, its other columns and whom its rows refer to."""

    def __init__(self, table: str, columns: Sequence[Column], *, of_people: bool) -> None:
        self._words = words = _words(table)
        self._own = _own_prefixes(table, columns)
        self._of_things = not of_people and is_about_things(table)
        self._of_premises = not of_people and is_about_premises(table)
        kinds = {self._kind(column, among_people=True) for column in columns}
        is_named = any(map(is_person, [word for word in words if word not in NEUTRAL and len(word) > 2][-1:]))
        has_traits = "name" in kinds and not kinds.isdisjoint(_TRAITS)
        is_likely = is_named or has_traits or _is_keyed_by_a_person(columns)
        self._of_people = of_people or (is_likely and not self._of_things)

        links = [_words(each.name) for each in columns if _is_key(each) or len(_words(each.name)) == 1]
        about = [*words, *(word for link in links for word in link)]
        texts = [word for each in columns if each.type == "text" for word in _words(each.name)]
        self._of_patients = _mentions([*about, *texts], _PATIENTS) or any(
            _mentions(_words(each.name), _CARE) for each in columns[1:] if _is_key(each)
        )
        has_owner = self._has_owner = self._of_patients or any(map(is_person, about))
        self._is_someones = has_owner and not self._of_things

        # Doctors and laboratories are listed beside the records, and so are the drugs and tests on offer.
        is_list = is_named or (not self._of_patients and (self._of_things or "name" in kinds))
        is_clinical = _mentions(words, _CLINICAL) and (has_owner or any(each.refers for each in columns))
        self._is_medical_record = not is_list and (
            is_clinical or (self._of_patients and _mentions(words, _FOR_PATIENTS))
        )

    def suggest(self, column: Column) -> Suggestion | None:
        if column.refers:
            kind = loose_kind(column.name, self._own, among_people=True)
            return Suggestion(kind, "it refers to people by a number of their own") if kind in _OWN_NUMBERS else None
        words = _words(column.name)
        if self._has_owner and (words[-1:] in (["ip"], ["ips"]) or words == ["ip", "address"]):
            return Suggestion("ip_address", "its name, in a row that belongs to a person")
        if self._of_people and (kind := self._kind(column, among_people=True)):
            return Suggestion(kind, "its name, read loosely, in a table about people")
        kind = self._kind(column, among_people=False)
        if kind and not (self._of_premises or (self._of_things and kind in _OF_PREMISES | {"gender", "health"})):
            return Suggestion(kind, "its name, read loosely")
        if column.type == "text" and (named := self._named_for_a_person(words)):
            return named
        if column.type == "text" and len(words) == 1 and words[0] in _NAMES and _mentions(self._words[-1:], _FORMS):
            return Suggestion("name", "its name, in a table that people fill in")
        if by_table := self._by_table(column, words):
            return by_table
        if (self._is_someones or any(map(is_person, words))) and not self._of_premises:
            kind = self._kind(column, among_people=True)
            is_vague = kind in _OF_ANYTHING or words in (["end"], ["add"], ["dir"])
            if kind and (not is_vague or (kind != "name" and is_person(words[0]))):
                return Suggestion(kind, "its name, in a row that belongs to a person")
        return None

    def _kind(self, column: Column, *, among_people: bool) -> str | None:
        kind = None if column.refers else loose_kind(column.name, self._own, among_people=among_people)
        if column.type == "number":
            return None if kind in _NEVER_NUMBERS else kind
        return kind if column.type not in _HELD or kind in _HELD[column.type] else None

    def _named_for_a_person(self, words: Sequence[str]) -> Suggestion | None:
        """`manager`, `coach_name`, `approved_by`."""
        nouns = [word for word in words if word not in NEUTRAL and len(word) > 1]
        reason = "it is named for a person, and has no values that say otherwise"
        has_name = not _NAMES.isdisjoint(words)
        nouns = [word for word in nouns if word not in _NAMES and word not in self._own] or nouns
        if not nouns or not _NO_NAMES.isdisjoint(words) or not THINGS.isdisjoint(nouns[-1:]):
            return None
        if nouns[-1] in _ACCOUNTS:
            # No value looks like a login, so a sample cannot say otherwise.
            return Suggestion("username", "it is named for an account")
        is_one = is_person(nouns[-1]) and (has_name or nouns[-1] not in _BY_ID)
        if is_one or (len(nouns) > 1 and nouns[-1] == "by" and nouns[0].endswith("ed")):
            return Suggestion("name", reason, only_while_empty=True)
        return None

    def _by_table(self, column: Column, words: Sequence[str]) -> Suggestion | None:
        """What the table is for says what its columns hold, whatever their trade calls them."""
        if column.type == "time" or "id" in plain_words(column.name) or "id" in words:
            return None
        is_clerical = _mentions(words, _CLERICAL) or any(is_person(word) or word in _PATIENTS for word in words[-1:])
        if not is_clerical and (self._is_medical_record or (self._of_patients and _mentions(words, _COMPLAINTS))):
            return Suggestion("health", "it is part of a patient's record")
        if column.type != "boolean" and words[-1:] in (["token"], ["hash"]) and _mentions(self._words, _CREDENTIALS):
            return Suggestion("secret", "its name, in a table of credentials")
        is_pay = _mentions(self._words, _PAY) or {"employee", "pay"} <= {*self._words}
        if is_pay and self._is_someones and column.type == "number" and _mentions(words, _AMOUNTS):
            return Suggestion("salary", "its name, in a table of people's pay")
        return None
