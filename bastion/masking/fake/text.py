"""Stand-ins for words. A text keeps its length, its punctuation, its capitals and the script of each letter.

The permutation is of the text without capitals and accents, so texts that a collation takes for equal stay so.
"""

import re
import unicodedata
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from string import ascii_letters, ascii_lowercase, digits

from bastion.masking.detectors import lexicon
from bastion.masking.fake.permutation import Permutations, Place

# Vowels, common consonants and rare ones.
_SOUNDS = ("aeiou", "bcdglmnprstv", "fhjkqwxyz")
_HEX = "0123456789abcdef"
_ACCENTED = {"a": "áàâãä", "e": "éèêë", "i": "íìîï", "o": "óòôõö", "u": "úùûü", "c": "ç", "n": "ñ", "y": "ý"}
# Han and Hangul. Other scripts are taken in blocks of 128.
_LARGE_SCRIPTS = (range(0x4E00, 0x9FA6), range(0xAC00, 0xD7A4))
_WORD_OR_OTHER = re.compile(r"[a-z]+|.", re.DOTALL)
_WORD = re.compile(r"[a-z]+")
_DOMAIN = re.compile(r"(?<=@)([\w-]+(?:\.[\w-]+)*)")
# ISO 3166 leaves these codes to users, so no country has them as its domain.
_NO_COUNTRY = ("aa", "zz", *(f"q{each}" for each in "mnopqrstuvwxyz"), *(f"x{each}" for each in ascii_lowercase))
# Each word that is in no list of names must stay so, which takes more tries the more of them there are.
_MOST_WORDS = 8
_SHORTEST_NAME, _FEWEST_NAMES = 3, 50
# A longer text is replaced by noise. Two of that length have no real chance of getting the same.
LONGEST = 256
_AS_PROSE = bytes(b"etaoinshrdlucmfwypvbgkjqxz      "[byte % 32] for byte in range(256))
_AS_LETTERS = bytes(ord(ascii_lowercase[byte % 26]) for byte in range(256))


def letters(permutations: Permutations, tweak: str, text: str, fits: Callable[[str], bool]) -> str:
    plain = _plain(text)
    made = permutations.string(tweak, list(map(_place, plain)), lambda each: fits(_written_like(text, each)))
    return _written_like(text, made)


def prose(permutations: Permutations, tweak: str, text: str) -> str:
    """For a text of more than `LONGEST` characters."""
    noise = permutations.noise(f"{tweak} {text}", len(text))
    return (noise[:-1].translate(_AS_PROSE) + noise[-1:].translate(_AS_LETTERS)).decode()


def secret(permutations: Permutations, tweak: str, text: str) -> str:
    """Where a password has its capitals and digits would help to guess it."""
    signs = ascii_letters + digits
    return permutations.string(tweak, [(signs, signs.index(c)) if c in signs else _place(c) for c in text])


def uuid(permutations: Permutations, tweak: str, text: str) -> str:
    """The digits of the version and the variant stay."""
    places = [(c, 0) if c == "-" or at in (14, 19) else (_HEX, int(c, 16)) for at, c in enumerate(text.lower())]
    made = permutations.string(tweak, places)
    return made.upper() if text.isupper() else made


def hexadecimal(permutations: Permutations, tweak: str, text: str) -> str:
    return permutations.string(tweak, [(_HEX, _HEX.index(c)) if c in _HEX else (c, 0) for c in text])


def name(permutations: Permutations, tweak: str, text: str, fits: Callable[[str], bool]) -> str:
    """A listed name becomes another of its length. Any other word keeps the places of its vowels and rare letters."""
    plain = _plain(text)
    if len(words := _WORD.findall(plain)) > _MOST_WORDS:
        return letters(permutations, tweak, text, fits)
    places: list[Place] = []
    for part in _WORD_OR_OTHER.findall(plain):
        places += [listed] if (listed := _listed(part)) else map(_sound, part)
    unlisted = [at for at, word in enumerate(words) if not _listed(word)]

    def is_alike(made: str) -> bool:
        new = _WORD.findall(made)
        return not any(_listed(new[at]) for at in unlisted) and fits(_written_like(text, made))

    return _written_like(text, permutations.string(tweak, places, is_alike))


def email(permutations: Permutations, tweak: str, text: str) -> str:
    """Each domain becomes one that cannot exist, and the rest is permuted under it.

    There are fewer such domains than real ones of a length, so that step alone is a hash.
    """
    parts = _DOMAIN.split(_plain(text))
    places: list[Place] = []
    for at, part in enumerate(parts):
        places += [([_domain(permutations, part)], 0)] if at % 2 else map(_place, part)
    return _written_like(text, permutations.string(" ".join([tweak, *parts[1::2]]), places))


def _domain(permutations: Permutations, real: str) -> str:
    noise = permutations.noise(f"domain {real}", len(real) + 1)
    ending = ".test" if len(real) >= 8 else f".{_NO_COUNTRY[noise[-1] % len(_NO_COUNTRY)]}" if len(real) >= 4 else ""
    label = noise[: len(real) - len(ending)].translate(_AS_LETTERS).decode()
    # A label has at most 63 characters.
    return re.sub(r"(.{40}).(?=.)", r"\1.", label) + ending


@cache
def _names() -> dict[tuple[bool, int], list[str]]:
    """The given names and the family names of each length, in order. No word is in two lists."""
    lists = defaultdict(list)
    for word, marks in lexicon.names():
        if len(word) >= _SHORTEST_NAME and _WORD.fullmatch(word):
            lists["G" in marks or not ("F" in marks or "f" in marks), len(word)].append(word)
    return {key: sorted(words) for key, words in lists.items() if len(words) >= _FEWEST_NAMES}


def _listed(word: str) -> Place | None:
    for is_given in (True, False):
        names = _names().get((is_given, len(word)), ())
        if (at := bisect_left(names, word)) < len(names) and names[at] == word:
            return names, at
    return None


def _sound(character: str) -> Place:
    alike = next((each for each in _SOUNDS if character in each), None)
    return (alike, alike.index(character)) if alike else _place(character)


@lru_cache(4096)
def _place(character: str) -> Place:
    choices: Sequence[str] = character
    if character.isascii():
        choices = next((each for each in (ascii_lowercase, digits) if character in each), character)
    elif (sort := _sort(character))[0][0] in "LNM":
        code = ord(character)
        block = next((each for each in _LARGE_SCRIPTS if code in each), range(code & ~127, (code | 127) + 1))
        choices = _alphabet(block, sort)
    return choices, bisect_left(choices, character)


def _sort(character: str) -> tuple[str, bool, bool, bool]:
    has_capital = character != character.upper() and _small(character.upper()) == character
    is_plain = _bare(character) == character
    return unicodedata.category(character), has_capital, is_plain, bool(unicodedata.decomposition(character))


@lru_cache(512)
def _alphabet(block: range, sort: tuple[str, bool, bool, bool]) -> str:
    if block in _LARGE_SCRIPTS:
        return "".join(map(chr, block))
    outside = (chr(code) for code in block if not any(code in each for each in _LARGE_SCRIPTS))
    return "".join(each for each in outside if _sort(each) == sort)


def _small(character: str) -> str:
    lower = character.lower()
    return lower if len(lower) == 1 and lower.upper() == character else character


@lru_cache(4096)
def _bare(character: str) -> str:
    base = unicodedata.normalize("NFD", character)[0]
    return _small(base if base in ascii_letters else character)


def _plain(text: str) -> str:
    return text.lower() if text.isascii() else "".join(map(_bare, text))


def _written_like(real: str, made: str) -> str:
    """Puts the capitals where the real text has them, and each accent on the nearest vowel."""
    if real.isascii() and (real.islower() or real.isupper()):
        return made.upper() if real.isupper() else made
    written = list(made)
    # A domain stays in ASCII.
    reach = made.index("@") if "@" in made else len(made)
    for at, character in enumerate(real):
        if not character.isascii() and _bare(character) in ascii_lowercase:
            able = [each for each in range(reach) if written[each] in _ACCENTED]
            able = [each for each in able if written[each] in _SOUNDS[0]] or able
            if (nearest := min(able, key=lambda each: abs(each - at), default=None)) is not None:
                choices = _ACCENTED[written[nearest]]
                written[nearest] = choices[ord(unicodedata.normalize("NFD", character)[-1]) % len(choices)]
    capitals = (_bare(old) != old and old.isupper() for old in real)
    return "".join(new.upper() if capital else new for new, capital in zip(written, capitals, strict=True))
