"""An operator's own patterns and word lists."""

import re
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

import re2

from bastion.masking.detectors.contract import Span, ValueFinder, Values, ValueSource, any_case, bounded

LONGEST_MATCH = 256
LONGEST_WORD = 100
MOST_WORDS = 10_000
# A search never looks further than this, or a greedy pattern would read an endless line again for each match.
_WINDOW = 8 * LONGEST_MATCH


# RE2's syntax: first what groups and repeats, then what matches something.
_PIECE = re.compile(
    r"(?P<structure>\((?:\?P?<\w+>|\?[imsU-]*[:)])?|[|)*+?]|\{\d+,?\d*\})|\\Q(?P<quoted>.*?)(?:\\E|\Z)"
    r"|\[\^?\]?(?:\[:\^?[a-z]+:\]|\\.|[^\]])*\]|\\[pPx]\{.*?\}|\\x..|\\[pP].|\\[0-7]{1,3}|\\.|.",
    re.DOTALL,
)


def _or_its_beginning(expression: str) -> str:
    """Loosens an expression so that the text may end in place of any piece. It then matches partial matches."""

    def loosened(piece: re.Match[str]) -> str:
        things = [piece[0]] if piece["quoted"] is None else map(re2.escape, piece["quoted"])
        return piece["structure"] or "".join(rf"(?:{thing}|\z)" for thing in things)

    return _PIECE.sub(loosened, expression)


def pattern(kind: str, expression: str) -> ValueSource:
    """An RE2 expression, within one line. If it has a group named `value`, only that is masked.

    Raises ValueError, with the reason, for an expression that cannot be used.
    """
    options = re2.Options()
    options.log_errors, options.never_nl = False, True
    try:
        compiled = re2.compile(b"(?m)" + expression.encode(), options)
    except re2.error as error:
        raise ValueError(f"is not an RE2 regular expression: {error.args[0].decode()}") from None
    if compiled.search(b""):
        raise ValueError("matches empty text, so it would match everywhere")
    try:
        unfinished = re2.compile(f"(?m)(?:{_or_its_beginning(expression)})\\z".encode(), options)
    except re2.error:
        raise ValueError("is too large") from None
    group = compiled.groupindex.get(b"value", 0)
    return ValueSource(frozenset([kind]), (), partial(_PatternFinder, kind, compiled, group, unfinished))


class _PatternFinder(ValueFinder):
    def __init__(self, kind: str, compiled: Any, group: int, unfinished: Any) -> None:
        self._kind = kind
        self._compiled = compiled
        self._group = group
        self._unfinished = unfinished

    def _pending(self, text: bytes) -> int:
        start = max(text.rfind(b"\n") + 1, len(text) - LONGEST_MATCH)
        found = start < len(text) and self._unfinished.search(text, start)
        return int(found.start()) if found else len(text)

    def _search(self, closed: bytes, before: int) -> tuple[list[Span], int]:
        """The matches that start from `tail` up to `before`, and where the search goes on."""
        compiled, values, position = self._compiled, [], self.tail
        while position < before:
            end = min(position + _WINDOW, len(closed))
            found = compiled.search(closed, position, end)
            sure = before if end == len(closed) else min(before, end - LONGEST_MATCH)
            if found is None or found.start() >= sure:
                position = sure
                continue
            start = found.start()
            if found.end() - start > LONGEST_MATCH:
                found = compiled.match(closed, start, start + LONGEST_MATCH)
            position = max(found.end() if found else 0, start + 1)
            if found and found.start(self._group) < found.end(self._group):
                values.append(found.span(self._group))
        return values, position

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        found = self._compiled.search(text, start)
        return len(text) - int(found.start()) if found else 0

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        values, self.tail = self._search(closed, len(text) if final else self._pending(text))
        return [Values(self._kind, values)]

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return [Values(self._kind, self._search(closed, len(closed) - 1)[0])]

    def rewind(self, text: bytes) -> None:
        self.tail = self._pending(text)


# A letter or digit, in UTF-8. Arrows, bars and quotation marks start with other bytes.
_IN_WORD_AFTER = re.compile(rb"[A-Za-z0-9\xc3-\xe1]")
_IN_WORD_BEFORE = re.compile(rb"(?<=[A-Za-z0-9])(?<!\\[nrt])|(?<=[\xc3-\xdf][\x80-\xbf])")
_WORD_START = re.compile(rb"(?!%b)[^\s\x80-\xbf]" % _IN_WORD_BEFORE.pattern)


def word_list(kind: str, words: Collection[str]) -> ValueSource:
    """Whole words or phrases, in any letter case."""
    beginnings = {_folded(word[:size].encode()) for word in words for size in range(1, len(word) + 1)}
    longest = max(len(form.encode()) for word in words for form in (word, word.upper(), word.lower()))

    def confirm(text: bytes, hits: Sequence[Span]) -> list[Span]:
        # Hits come in order of their ends, so of two phrases that start together the longer one stays.
        ends = {
            start: end
            for start, end in hits
            if not _IN_WORD_AFTER.match(text, end) and not _IN_WORD_BEFORE.match(text, start)
        }
        return list(ends.items())

    def pending(text: bytes) -> int:
        starts = (found.start() for found in _WORD_START.finditer(text, max(0, len(text) - longest)))
        return next((start for start in starts if _folded(text[start:]) in beginnings), len(text))

    within_lines = not any("\n" in word for word in words)
    return bounded(kind, tuple(map(any_case, sorted(words))), confirm, pending, within_lines=within_lines)


def _folded(text: bytes) -> str:
    return text.decode(errors="replace").casefold()
