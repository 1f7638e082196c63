"""Splits a name into the vocabulary's words: `dtNasc`, `HOME_PHONE` and `homephone` alike."""

import re
import unicodedata
from functools import cache, lru_cache

from bastion.masking.labels import table

Words = tuple[str, ...]

WRITTEN_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_LINKS = frozenset({"of", "the", "de", "do", "da", "dos", "das", "del", "la", "y", "e"})
# A word this long is not found inside another by chance.
_DISTINCTIVE = 6
_LONGEST_WORD = 48
_NO_SYLLABLES = frozenset({"cpf", "cep", "cns", "ssn", "dni", "pwd", "psk", "cvv", "nr", "nro", "db", "dt", "fec"})


def unaccented(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def vocabulary(listed: str) -> frozenset[str]:
    return frozenset(unaccented(listed).split())


def phrase(term: str) -> Words:
    """A term of the table, as `words_of` would give it."""
    return tuple(word.rstrip("0123456789") for word in unaccented(term).split("_") if word not in _LINKS)


_TERMS = [term for each in table.MEANINGS for term in f"{each.sure} {each.among_people} {each.by_value}".split()]
_PHRASES = frozenset(map(phrase, _TERMS))
_SURE = {"".join(phrase(term)) for each in table.MEANINGS for term in each.sure.split()}
_INSIDE = re.compile("|".join(sorted((term for term in _SURE if len(term) > _DISTINCTIVE), key=len, reverse=True)))
_KNOWN = frozenset(word for term in _TERMS for word in phrase(term) if len(word) > 1).union(
    *map(vocabulary, (table.PEOPLE_IN_ENGLISH, table.PEOPLE_IN_IBERIAN, table.THINGS, table.NEUTRAL)),
    *map(vocabulary, (table.ABOUT, table.ASKING, table.REFERRING, table.AFTER_A_SECRET)),
    *(vocabulary(each.unless) for each in table.MEANINGS),
)
# A count of tokens is no token.
_NO_SINGULAR = frozenset({"tokens", "keys", "passes"})
_PLURALS = (("s", ""), ("es", ""), ("ies", "y"), ("oes", "ao"), ("aes", "ao"))


def words_of(name: str) -> Words:
    """In lower case and the singular, without accents, digits and linking words."""
    written = WRITTEN_WORD.findall(unaccented(name))
    return tuple(word for each in written for word in _split(each.lower()) if word not in _LINKS)


def is_known(word: str) -> bool:
    """Whether a word of `words_of` is in the vocabulary."""
    return word in _KNOWN


def _singular(word: str) -> str | None:
    """The vocabulary's form of a word, if it has one."""
    if word in _KNOWN or word in _NO_SINGULAR:
        return word
    forms = (word.removesuffix(plural) + singular for plural, singular in _PLURALS if word.endswith(plural))
    return next((form for form in forms if form in _KNOWN and len(form) > 2), None)


def _is_no_accident(words: Words) -> bool:
    """Short words spell too many others: `in` and `tel`, `col` and `pan`."""
    is_telling = len(words) == 1 or max(map(len, words)) > 3 or not _NO_SYLLABLES.isdisjoint(words)
    return (is_telling or words in _PHRASES) and words[0] not in _LINKS


@lru_cache(8192)
def _split(word: str) -> Words:
    if len(word) > _LONGEST_WORD:
        return (word,)

    @cache
    def covering(rest: str) -> Words | None:
        """The fewest known words that spell `rest`."""
        if whole := _singular(rest):
            return (whole,)
        heads = ((_singular(rest[:size]), rest[size:]) for size in range(len(rest) - 2, 1, -1))
        ways = [(head, *tail) for head, after in heads if head and (tail := covering(after))]
        return min(ways, key=len, default=None)

    if (known := covering(word)) and _is_no_accident(known):
        return known
    if inside := _INSIDE.search(word):
        before, after = word[: inside.start()], word[inside.end() :]
        # `addressed` and `passwordless` are other words.
        if not after or after == "s" or covering(after):
            return (*filter(None, [before]), *(covering(inside[0]) or ()), *(covering(after) or ()))
    return (word,)
