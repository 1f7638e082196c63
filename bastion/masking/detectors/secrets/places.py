"""Finds secrets by what stands before them on their line.

A trigger ends where a secret may begin. The text before it says whether this is such a place, and only then is the rest
of the line buffered and read. A secret that is longer than the buffer is masked as it comes, up to a space or a quote.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from bastion.masking.detectors import json_strings
from bastion.masking.detectors.contract import CONTEXT, Span, ValueFinder, Values, ValueSource
from bastion.masking.labels.placeholders import is_placeholder

REACH = CONTEXT - 16
_LONGEST_REST = 2048
_LINE = re.compile(rb"[^\r\n]*+")
_NEXT_KEY = re.compile(rb'(?:\\*+",)? ?\\*+"[\w.-]++\\*+":')
_OVERFLOW = re.compile(rb"[^\s\"'\\]*+")

# Given the text before a place and the rest of its line, it returns the secrets as indices into that rest.
Read = Callable[[bytes, bytes], list[Span]]


@dataclass(frozen=True)
class Place:
    """How to read what follows a trigger."""

    read: Read
    # The rest of an unfinished line is buffered for as long as this matches all of it.
    undecided: re.Pattern[bytes] = _LINE


# Given the text up to a trigger's end, it returns the place that begins there, if one does.
Locate = Callable[[bytes], Place | None]


def placed(triggers: tuple[bytes, ...], locate: Locate, effort: int = 100) -> ValueSource:
    return ValueSource(frozenset(["secret"]), triggers, partial(_PlaceFinder, locate, effort))


def matching(pattern: bytes) -> Place:
    """A place whose secret is the last group that matched, of a pattern for the rest of the line."""

    def read(before: bytes, rest: bytes) -> list[Span]:
        found = re.match(pattern, rest)
        return unless_placeholder(rest, found.span(found.lastindex or 0)) if found else []

    return Place(read)


def unless_placeholder(text: bytes, span: Span) -> list[Span]:
    return [] if is_placeholder(text[span[0] : span[1]]) else [span]


def last_line(text: bytes) -> bytes:
    return text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :]


class _PlaceFinder(ValueFinder):
    forks = True

    def __init__(self, locate: Locate, effort: int) -> None:
        self._effort = effort
        self._locate = locate
        # The triggers that end by this index have been dealt with, or are inside a secret.
        self._done = 0
        self._overflowing = False

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        return self._effort * len(hits)

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        self.tail = len(text)
        if not hits and not self._overflowing:
            return ()
        pieces = self._overflow(text)
        secrets: list[Span] = []
        for _, start in hits:
            if not self._done < start <= len(text):
                continue
            before = text[max(0, start - REACH) : start]
            if place := self._locate(before):
                rest = _rest_of_line(text, start)
                is_open = start + len(rest) == len(text) and len(rest) < _LONGEST_REST and not final
                if is_open and place.undecided.fullmatch(rest):
                    self.tail = start
                    break
                if spans := _in_strings(text, start, place.read(before, _in_string(text, start, rest))):
                    secrets += [(start + first, start + last) for first, last in spans]
                    self._done, self._overflowing = start + spans[-1][1], spans[-1][1] == _LONGEST_REST
                    pieces += self._overflow(text)
            self._done = max(self._done, start)
        return [Values("secret", secrets), Values("secret", pieces, [])]

    def _overflow(self, text: bytes) -> list[Span]:
        if not self._overflowing or not (run := _OVERFLOW.match(text, self._done)):
            return []
        self._done, self._overflowing = run.end(), run.end() == len(text)
        return [run.span()] if run[0] else []

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        ahead = _PlaceFinder(self._locate, self._effort)
        ahead._done = self._done
        return ahead.advance(closed[:-1], closed, hits, True)

    def rewind(self, text: bytes) -> None:
        super().rewind(text)
        self._done = min(self._done, len(text))

    def shift(self, count: int) -> None:
        super().shift(count)
        self._done -= count


def _string_end(text: bytes, start: int, end: int) -> int:
    if (depth := json_strings.depth_at(text, start)) is None:
        return end
    stop, ends = json_strings.end_from(text, start, end, depth)
    return json_strings.before_escape(text, stop if ends else end)


def _in_string(text: bytes, start: int, rest: bytes) -> bytes:
    """The rest of a line ends with its JSON string, unless that is an option in a list and its value is the next."""
    end = _string_end(text, start, start + len(rest))
    if _NEXT_KEY.match(rest) and (end == start or text.endswith(b'",', 0, start)):
        return b""
    return rest if end == start and text[start - 1] != ord(" ") else rest[: end - start]


def _in_strings(text: bytes, start: int, spans: list[Span]) -> list[Span]:
    clipped = ((first, _string_end(text, start + first, start + last) - start) for first, last in spans)
    return [(first, last) for first, last in clipped if first < last]


def _rest_of_line(text: bytes, start: int) -> bytes:
    line = _LINE.match(text, start, start + _LONGEST_REST)
    return line[0] if line else b""
