"""How far a word, and a series of words, looks like a person's name.

A word has a weight as the start of a name and another as a later part. Common names weigh most, and a name that is also
an ordinary word weighs less. So `Mark Brown` is a name, and `Mark Down` is not.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from bastion.masking.detectors.letters import decoded
from bastion.masking.detectors.lexicon import folded, marks

# The weight that words need to be a name, and what a cue such as `patient` adds.
ENOUGH, CUE = 3.5, 1.5
# The weight of a word that is in no list, and of one that is hardly anything but a name.
UNKNOWN, SURE = 1.0, 2.5
LONGEST_WORD = 80

PARTICLES = "da de do das dos del della di du la las los le van von der den ter ten bin ibn al el e y"
TITLES = """
    mr mrs ms mx miss dr dra prof profa professor professora profesor profesora doctor doctora doutor doutora sr sra
    srta senhor senhora señor señora señorita dona doña sir madam mme
"""

# By list: the weights of a word that is no ordinary word, a rare one, and a frequent one.
_AS_FIRST = {"G": (3, 2.5, 1.5), "g": (2.5, 0.75, 0), "F": (2, 1, 0), "f": (1.5, 0, 0)}
_AS_LATER = {"G": (2.5, 2, 1), "g": (2, 0.75, 0.25), "F": (3, 2.5, 2), "f": (2.25, 1, 0.25)}
_INITIAL = 1.5

# Some list has each of these as a name, but in a text they are hardly ever part of one.
_NEVER = """
    the an and or of to in on at by for from with as is are was be been it its if no not so we he she you your my me our
    his her they this that these all any can has had have how who why when then than but up out off over hi hello hey
    dear os um uma em na nas nos ao aos por para com sem que se ou eu ele ela meu seu sua mas como ola oi un una en con
    sin su lo mi hola monday tuesday wednesday thursday friday saturday sunday january february september october
    november december mon tue wed thu fri sat feb apr jul aug sep oct nov dec inc ltd ltda llc corp gmbh sa linux unix
    ubuntu debian fedora centos redhat suse gnu apache nginx java python perl php mysql postgres redis docker kubernetes
    git github google microsoft amazon oracle cisco intel nvidia amd dell lenovo samsung vmware mozilla firefox chrome
    android azure aws api http html json xml sql ssh tcp cpu config admin info auth sudo dev app web proxy daemon server
    client file files data error default true false null none type value version user host port system status english
    spanish portuguese italian american european brazilian alibaba cloud segundo segun laudo brasil africa europa espana
    italia portugal
"""
# These are names, and frequent in what programs print too.
_ALSO_WORDS = """
    max min mac ruby julia ada jenkins travis cassandra kafka hugo django jan mar jun sun ram dom don tex lib bin var
    del alias aurora athena phoenix delta beta alpha sierra nova meta mega ultra mini tera kernel swift pascal claude
    hermes pam iris maya electra german america
"""
# These end many names, and the lists know them only as ordinary words.
_LATER_PARTS = """
    jr junior filho filha neto neta sobrinho socorro dores gracas prazeres anjos remedios espirito preto rego
    livramento amparo angeles
"""
# Family names that no list has often show by their ending.
_FAMILY_ENDING = re.compile(
    r"...(?:ova?|eva?|[sc]k[iya]|enko|[vnlz]ic[hz]?|sson|sen|dottir|nen|escu|oglu|poulos|akis|shvili|yan|"
    r"berg|mann|stein|strom|qvist|[ae]z|elli|etti|ucci|ini|moto|mura|yama|awa)\Z"
)
# With the word after it, each of these is a place.
_SAINTS = (
    "sao san santa santo saint st sta fort port porto puerto lake mount monte rio vila villa new nova nueva los las"
)
_ESCAPED_APOSTROPHE = re.compile(r"['\\]'")
_PREFIXED = re.compile(r"(?:Ma?c|D[aeiu]|L[ae]|Van|Fitz|[ODL]['’])?.[^A-Z]*")

_NO_NAMES = frozenset(folded(f"{_NEVER} {TITLES}").split())
_FREQUENT, _AFTER_NAMES, _BEFORE_PLACES, _LINKS = (
    frozenset(each.split()) for each in (_ALSO_WORDS, _LATER_PARTS, _SAINTS, PARTICLES)
)


@dataclass(frozen=True, slots=True)
class Word:
    """A word that may be part of a name."""

    plain: str
    # Its weights in each place, and in each role.
    first: float = 0
    later: float = 0
    given: float = 0
    family: float = 0
    is_place: bool = False
    in_capitals: bool = False

    @property
    def is_initial(self) -> bool:
        return len(self.plain) == 1

    @property
    def may_start(self) -> bool:
        return self.first > 0 or self.later >= UNKNOWN


def _listed(plain: str, *, capitals: bool) -> Word | None:
    if len(plain) == 1:
        return Word(plain, _INITIAL)
    if plain in _NO_NAMES:
        return None
    if plain in _AFTER_NAMES:
        return Word(plain, later=2, family=2)
    found = marks(plain)
    if plain in _LINKS or plain in ("ii", "iii", "iv"):
        return Word(plain)
    # Only English gives capitals to the words of a heading.
    is_frequent = "W" in found or plain in _FREQUENT or ("I" in found and capitals)
    use = 2 if is_frequent else int(any(mark in found for mark in "wiI"))
    lists = [mark for mark in found if mark in _AS_FIRST]
    # Abbreviations look like short and rare names.
    if len(plain) <= 2 + 2 * capitals and not any(map(str.isupper, lists)):
        return None if use == 2 or len(plain) <= 2 + (not lists) else Word(plain, 0.5, 0.5)
    if lists:
        # Only a common given name outweighs a frequent word at the start.
        use_first = 2 if "I" in found and "G" not in found else use
        is_short = len(plain) <= 4 and "G" not in lists
        return Word(
            plain,
            first=min(max(_AS_FIRST[mark][use_first] for mark in lists), 2 if is_short else ENOUGH),
            later=max(_AS_LATER[mark][use] for mark in lists),
            given=max((_AS_FIRST[mark][use] for mark in lists if mark in "Gg"), default=0),
            family=max((_AS_LATER[mark][use] for mark in lists if mark in "Ff"), default=0),
            is_place="p" in found,
        )
    if use or "p" in found:
        is_rare = not capitals and "I" not in found and "p" not in found
        return None if use == 2 else Word(plain, later=0.5 * is_rare, is_place="p" in found)
    if _FAMILY_ENDING.search(plain):
        return Word(plain, UNKNOWN, SURE, family=2)
    return Word(plain, UNKNOWN / 2 if capitals else 1.25, UNKNOWN)


@lru_cache(1 << 14)
def word_of(written: bytes) -> Word | None:
    """None for a word that is no part of any name. Parts with hyphens between them count as one word."""
    if len(written) > LONGEST_WORD:
        return None
    text = _ESCAPED_APOSTROPHE.sub("'", decoded(written))
    capitals, parts = text.isupper(), text.split("-")
    if not all(part.isupper() or _PREFIXED.fullmatch(part) for part in parts):
        return None
    words = [word for part in parts if (word := _listed(folded(part), capitals=capitals))]
    if len(words) < len(parts):
        return None
    if len(words) == 1:
        return replace(words[0], in_capitals=capitals)
    weights = zip(*((word.first, word.later, word.given, word.family) for word in words), strict=True)
    first, later, given, family = ((max(each) + min(each)) / 2 for each in weights)
    return Word(folded(text), first, later, given, family, in_capitals=capitals)


def is_before_place(word: Word) -> bool:
    return word.plain in _BEFORE_PLACES


def weight(words: Sequence[Word]) -> float:
    """How far these words, the first at the start, look like one name."""
    first, *rest = words
    later = sorted((word.later for word in rest if not word.is_initial), reverse=True)
    if not later:
        return 0
    if first.given < SURE and (is_before_place(rest[0]) or all(word.is_place for word in words)):
        return 0
    # A vowel alone is also a word, which a text in capitals does not set apart.
    initials = not first.is_initial and any(word.is_initial and word.plain not in "aeioy" for word in rest[:-1])
    return first.first + later[0] + sum(later[1:3]) / 3 + _INITIAL * initials


def is_family_then_given(family: Sequence[Word], given: Sequence[Word]) -> bool:
    """Whether the words on the two sides of a comma are one name, as in `Silva, Ana` and `Smith, J.`."""
    last, first = family[0], given[0]
    if len(family) > 3 or last.family < max(UNKNOWN, last.given) or (first.is_place and last.is_place):
        return False
    # In a list, the end of one item and the start of the next would pass.
    if any(word.later < 2 and not word.is_initial for word in (*family[1:], *given[1:])):
        return False
    if first.is_initial:
        return last.family >= SURE
    return first.given >= first.family and last.family + first.given >= 4.5
