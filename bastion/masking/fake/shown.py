"""What the write-back guard must remember of stand-ins, which nothing in their looks gives away.

A stand-in is known by its *words*, so it is still known after an edit, or in another spelling of its number or date.
"""

import re
from collections.abc import Collection

# Past so many words in one action, only the columns are remembered.
MOST_WORDS = 1000
_WORD = re.compile(rb"[0-9]{4}-[0-9]{2}-[0-9]{2}|[\w\x80-\xff]+(?:[-./@+][\w\x80-\xff]+)*")
_FRACTION = re.compile(rb"[0-9]+\.[0-9]+")
_PUNCTUATED = re.compile(rb"[-./0-9]+")


def words_of(data: bytes) -> set[bytes]:
    words = (word.rstrip(b"0") if _FRACTION.fullmatch(word) else word for word in set(_WORD.findall(data.lower())))
    return {word.translate(None, b"-./") if _PUNCTUATED.fullmatch(word) else word for word in words}


class ShownStandIns:
    """The stand-ins in one action's answer, until they are taken."""

    def __init__(self) -> None:
        self._columns: dict[str, bool] = {}
        self._words: set[bytes] = set()
        self._room = MOST_WORDS

    def __bool__(self) -> bool:
        return bool(self._columns)

    def note(self, names: Collection[str], shown: bytes | None, clear: bytes = b"") -> None:
        """Notes a cell, or with None, cells that clients spell in too many ways. The words in `clear` were real."""
        if self._room and shown is not None:
            words = words_of(shown) - words_of(clear) or words_of(shown)
            self._room = max(self._room - len(words - self._words), 0)
            self._words.update(words if self._room else ())
        for name in names:
            self._columns[name] = self._columns.get(name, True) and bool(self._room) and shown is not None

    def take(self) -> tuple[dict[str, bool], set[bytes]]:
        """Returns and forgets the columns, each with whether all of its words were noted, and the words."""
        taken, self._columns, self._words = (self._columns, self._words), {}, set()
        return taken
