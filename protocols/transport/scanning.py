"""Searching and editing long texts a part at a time, since one call of `re` keeps every other thread waiting."""

import re
from collections.abc import Iterable, Iterator
from typing import AnyStr

from protocols.transport.pacing import batches, checkpoint

# A stretch of a text, and what is put in its place.
Replacement = tuple[int, int, str]

WINDOW = 64 << 10


def run_end(run: re.Pattern[AnyStr], text: AnyStr, at: int) -> int:
    """Where a pattern of the form `(?:a|b)*+` ends. No alternative may match otherwise because the text is cut."""
    while (found := run.match(text, at, at + WINDOW)) and found.end() > at:
        checkpoint()
        at = found.end()
    return at


def finditer(pattern: re.Pattern[AnyStr], text: AnyStr, at: int = 0) -> Iterator[re.Match[AnyStr]]:
    """As the pattern's own method, if no match is empty and each would still be one if cut after half a window."""
    while len(text) - at > WINDOW:
        middle = at + WINDOW // 2
        for found in pattern.finditer(text, at, limit := at + WINDOW):
            if found.start() >= middle:
                break
            if found.end() < (middle + limit) // 2:
                at = found.end()
                yield found
                continue
            # The window's end may have decided this match.
            whole = pattern.match(text, found.start())
            at = middle = whole.end() if whole else found.start() + 1
            if whole:
                yield whole
            break
        at = max(at, middle)
    yield from pattern.finditer(text, at)


def search(pattern: re.Pattern[AnyStr], text: AnyStr, at: int = 0) -> re.Match[AnyStr] | None:
    """The first match that `finditer` gives."""
    return pattern.search(text, at) if len(text) - at <= WINDOW else next(finditer(pattern, text, at), None)


def spliced(text: str, replacements: Iterable[Replacement], start: int = 0, end: int | None = None) -> str:
    """A part of a text, with replacements that are in order."""
    blocks = []
    for some in batches(replacements):
        pieces = []
        for first, last, new in some:
            pieces += [text[start:first], new]
            start = last
        blocks.append("".join(pieces))
    return "".join([*blocks, text[start:end]])
