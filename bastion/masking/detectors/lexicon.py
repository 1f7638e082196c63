"""What the lists in `data` say of a word. etc/name_lists.py makes them, and data/LICENCES.txt credits their sources."""

import gzip
import unicodedata
from bisect import bisect_left
from collections.abc import Iterator
from functools import cache
from pathlib import Path

_NAME_MARKS = frozenset("gGfF")
# NFKD takes no accent off these.
_PLAIN = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "ð": "d", "ı": "i", "æ": "ae", "œ": "oe", "þ": "th", "'": "", "’": ""}
)


def folded(text: str) -> str:
    """In lower case, without accents and apostrophes."""
    plain = text.casefold().translate(_PLAIN)
    if plain.isascii():
        return plain
    return "".join(each for each in unicodedata.normalize("NFKD", plain) if not unicodedata.combining(each))


@cache
def entries() -> list[str]:
    """The lines of the lists, in order. They load faster than a dictionary would."""
    return gzip.decompress((Path(__file__).parent / "data/words.txt.gz").read_bytes()).decode().split("\n")


def names() -> Iterator[tuple[str, str]]:
    """Each given or family name, with its `marks`."""
    parts = (line.partition("\t") for line in entries())
    return ((word, lists) for word, _, lists in parts if not _NAME_MARKS.isdisjoint(lists))


def marks(word: str) -> str:
    """The lists that a folded word is in, a letter each. A capital says that it is common there.

    `g` is a given name, `f` a family name, `w` an ordinary word of English, `i` one of Portuguese or Spanish, and
    `p` a large city, a state or a country. Only a place may be several words.
    """
    lines, key = entries(), word + "\t"
    index = bisect_left(lines, key)
    return lines[index][len(key) :] if index < len(lines) and lines[index].startswith(key) else ""
