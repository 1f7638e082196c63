"""Reads a column's name as a person would: past its table's prefix, abbreviated, cut short or misspelt."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from functools import cache

from bastion.masking.labels import loose_terms, table
from bastion.masking.labels.reading import LONGEST_LABEL, NEUTRAL, PEOPLE, THINGS
from bastion.masking.labels.words import WRITTEN_WORD, is_known, phrase, unaccented, vocabulary

PERSONS = PEOPLE | vocabulary(loose_terms.OCCUPATIONS)
_FILLERS = NEUTRAL | vocabulary(loose_terms.NEUTRAL)
_NUMBER = vocabulary("number num nr nro número")
# Before a term, these make it something else's, or a question about it.
_CHANGES_THE_SENSE = THINGS | vocabulary(f"{table.ASKING} {table.REFERRING} {table.ABOUT}") - {"verified"}
_TOO_LOOSE = vocabulary(loose_terms.TOO_LOOSE)
# Shorter words are too often one letter away from another word, or the start of one.
_SHORTEST_CUT, _SHORTEST_MISSPELT = 5, 6
_ALIKE = 0.87


def plain_words(name: str) -> list[str]:
    """As they are written, in lower case."""
    return [word.lower() for word in WRITTEN_WORD.findall(unaccented(name[-LONGEST_LABEL:]))]


def _joined(words: Iterable[str]) -> str:
    return "".join("no" if word in _NUMBER else word for word in words)


def is_among(word: str, words: Collection[str]) -> bool:
    """In the singular or the plural."""
    return any(form in words for form in (word, word.removesuffix("s"), word.removesuffix("es")))


def is_person(word: str) -> bool:
    return is_among(word, PERSONS) or word.removesuffix("s").endswith(loose_terms.OCCUPATION_ENDINGS)


def _consonants(word: str) -> str:
    return re.sub(r"(.)\1", r"\1", word[:1] + re.sub("[aeiou]", "", word[1:]))


@cache
def _terms(among_people: bool) -> Mapping[str, str]:
    """The kind of each term, with its words run together."""
    listed = [(each.kind, f"{each.sure} {each.among_people * among_people}") for each in table.MEANINGS]
    listed += [*loose_terms.ANYWHERE.items(), *(loose_terms.AMONG_PEOPLE.items() if among_people else ())]
    found = {
        join(phrase(term)): kind
        for kind, terms in reversed(listed)
        for term in terms.split()
        for join in ("".join, _joined)
    }
    return {term: kind for term, kind in found.items() if term not in _TOO_LOOSE}


@cache
def _long_words() -> Mapping[str, str]:
    """The kind of each term that is one long word. The start of a longer term, as `date` is, says nothing."""
    meanings = [each for each in table.MEANINGS if each.kind != "national_id"]
    words = ((term, each.kind) for each in meanings for term in vocabulary(f"{each.sure} {each.among_people}"))
    return {
        term: kind for term, kind in words if "_" not in term and len(term) >= _SHORTEST_CUT and term not in _TOO_LOOSE
    }


@cache
def _without_vowels() -> Mapping[str, str]:
    terms = {**_long_words(), **{term: kind for term, kind in _terms(True).items() if len(term) > 7}}
    return {short: kind for term, kind in terms.items() if len(short := _consonants(term)) > 2}


def abbreviations(owner: str) -> frozenset[str]:
    """How a table's name may be shortened in its columns' names: `c`, `cust`, `cstmr`."""
    words = plain_words(owner)
    starts = {word[:size] for word in words for size in range(1, len(word) + 1)}
    return frozenset({*starts, *map(_consonants, words), "".join(word[0] for word in words)} - {""})


def _cores(words: Sequence[str], own: Collection[str]) -> list[str]:
    """The words run together, with and without those that stand around a term."""
    spare = [word in own or word in _FILLERS or len(word) == 1 or is_person(word) for word in words]
    spans = [
        (start, end)
        for start in range(len(words))
        for end in range(len(words), start, -1)
        if all(spare[:start]) and all(spare[end:]) and not all(spare[start:end])
    ]
    return [_joined(words[start:end]) for start, end in spans] or [_joined(words), words[-1]]


def _trimmed(cores: Iterable[str], own: Collection[str]) -> Iterator[str]:
    """Each word without a prefix or a suffix that is run into it: `nomcli`, `custph`."""
    for core in cores:
        # One letter off a short word leaves another by chance: `send`, `page`.
        for size in range(1, len(core) - 2):
            head, tail, is_safe = core[:size], core[-size:], size > 1 or len(core) > 4
            if is_safe and (head in own or (size > 1 and head in _FILLERS) or head in PERSONS):
                yield core[size:]
            if size > 1 and (tail in own or tail in _FILLERS or tail in PERSONS):
                yield core[:-size]


def loose_kind(name: str, own: Collection[str], *, among_people: bool) -> str | None:
    """The kind that a name may stand for. `own` are the ways in which it may repeat its table's name."""
    words, terms = plain_words(name), _terms(among_people)
    if not words:
        return None
    cores = _cores(words, own)
    if words[0] == "id" or words[-1].endswith("id"):
        # It is a row's id, unless that is part of a term: `email_id`.
        return next((terms[core] for core in cores if core in terms and "id" in core and len(core) > 3), None)
    cores += _trimmed([core for core in cores if core in words and not is_known(core)], own)
    for core in cores:
        if kind := terms.get(core) or terms.get(core.removesuffix("s")):
            return kind
    if among_people and len(words) > 1 and not is_among(words[0], _CHANGES_THE_SENSE):
        # Any other word before a long term only says which of them it is: `ins_policy_num`, `local_address`.
        rest = _joined(words[1:])
        if len(rest) >= _SHORTEST_CUT and (kind := terms.get(rest)) and kind not in ("name", "username"):
            return kind
    unknown = (core for core in cores if among_people and not is_known(core) and not is_person(core))
    return next(filter(None, map(_misspelt, unknown)), None)


def _misspelt(core: str) -> str | None:
    if kind := _without_vowels().get(core):
        return kind
    if len(core) >= _SHORTEST_CUT and (cut := [kind for word, kind in _long_words().items() if word.startswith(core)]):
        return cut[0]
    terms = _terms(True)
    alike = [term for term in terms if term[0] == core[0] and min(len(term), len(core)) >= _SHORTEST_MISSPELT]
    return next((terms[term] for term in get_close_matches(core, alike, 1, _ALIKE)), None)
