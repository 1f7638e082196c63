"""Finds the kind of a column whose values all have one form, though the detectors know only some of them.

No list has every name, and no pattern every country's streets and telephones. The known values vouch for the rest.
"""

import re
from collections.abc import Collection, Mapping

from bastion.masking.detectors.name_words import PARTICLES, word_of

_FEWEST = 5
# This share of the values must have the form.
_ALIKE = 0.8
# This share must be known to be of the kind. Firms, bands and towns are named after people, so names need more.
_KNOWN, _KNOWN_NAMES = 0.2, 0.5
# Most makes of car and most counties are family names too.
_KNOWN_WORDS, _FEWEST_WORDS = 0.85, 20
_FORMS = {
    "phone": re.compile(rb"\+?(?=.*\d[ ().-]+\d)[\d ().-]{7,22}"),
    "address": re.compile(rb"(?s)(?=.*\d)(?=.*[A-Za-z]{3})\S+(?:\s+\S+){1,7}"),
}
_WORD = re.compile(r"[^\W\d_]+(?:['’-][^\W\d_]+)*\.?")
_PARTICLES = frozenset(PARTICLES.split())


def uniform_kind(
    values: Collection[bytes], found: Mapping[str, set[bytes]], *, names: bool, of_people: bool
) -> tuple[str, set[bytes]] | None:
    """The kind, and the values that show it. `found` has, by kind, the values in which a detector found it."""
    for kind, form in _FORMS.items():
        if _is_shown(values, {each for each in values if form.fullmatch(each)}, found.get(kind, set()), _KNOWN):
            return kind, found[kind]
    shaped = set(filter(_has_form_of_name, values)) if names else set()
    full, single = shaped & found.get("name", set()), set(filter(_is_one_name, shaped))
    if _is_shown(values, shaped, full, _KNOWN if of_people else _KNOWN_NAMES):
        return "name", full
    is_enough = of_people or len(single) >= _FEWEST_WORDS
    return ("name", single) if is_enough and _is_shown(values, shaped, single, _KNOWN_WORDS) else None


def _is_shown(values: Collection[bytes], shaped: set[bytes], known: set[bytes], share: float) -> bool:
    return len(shaped) >= _ALIKE * len(values) and len(known & shaped) >= max(_FEWEST, share * len(values))


def _has_form_of_name(value: bytes) -> bool:
    words = [word for word in value.decode(errors="replace").split() if word not in _PARTICLES]
    return 0 < len(words) <= 4 and all(word[0].isupper() and _WORD.fullmatch(word) for word in words)


def _is_one_name(value: bytes) -> bool:
    word = word_of(value.decode(errors="replace").lower().encode()) if b" " not in value else None
    return word is not None and not word.is_place and max(word.given, word.family) >= 2
