"""Finds values in other spellings: runs a plan's detectors again, on the decoded lines that contain an escape.

Both readings count, since `%20` in a password or a LIKE pattern is no escape.

The decoded lines make a stream of their own, which depends on the text alone. So its finders keep their promises as
they do anywhere, and lines without an escape cost nothing. Up to a line's first escape the two readings are the same,
so until then it is the plain finders that hold a value's start back.
"""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate
from operator import attrgetter

from bastion.masking.decoding import LAYERS, SIGNS, Decoded, has_escape, unfinished
from bastion.masking.detectors import json_strings
from bastion.masking.detectors.contract import CONTEXT, Span, ValueFinder, Values, ValueSource
from bastion.masking.finders import Finders
from bastion.masking.layouts.finder import SEPARATOR
from bastion.masking.scanner import Scanner

# How much of a line is read before its first escape. With thrice the longest sign, it fits in `CONTEXT`.
_BEFORE = 400
_LONGEST_SIGN = 32
# More invisible characters in a row are a space, or one undecided letter could keep any number of them buffered.
_MOST_INVISIBLE = 8
_BYTE_EFFORT = 8
_SIGN = re.compile(b"|".join(SIGNS))
_IN_STRING = re.compile(rb'(?:[^"\\]++|\\.?)*+', re.DOTALL)
_QUOTE = re.compile(rb'\\{0,7}+"|\\{1,8}+')
_LINE_BREAK = re.compile(rb"(?i)\\{1,3}(?:[nr]|(?:x|u00)0[ad]|01[25])|%0[ad]|&#(?:0*1[03]|x0*[ad]);|&newline;")
# It ends any table or record, where text has been left out.
_APART = b"\n%b\n" % SEPARATOR
_FIRST = attrgetter("first")


def with_spellings(scanner: Scanner, sources: Sequence[ValueSource], layers: int = LAYERS) -> Sequence[ValueSource]:
    """The sources, and one more that finds their values in other spellings. `scanner` must know `SPELLINGS`."""
    if not (sources and layers):
        return sources
    kinds = frozenset[str]().union(*(source.kinds for source in sources))
    finder = partial(_DecodingFinder, scanner, with_spellings(scanner, sources, layers - 1))
    return [*sources, replace(SPELLINGS, kinds=kinds, finder=finder)]


@dataclass(frozen=True)
class _Batch:
    """The lines that were decoded in one step. Its offsets count from the start of their stream, not of a window."""

    # Where it starts in the decoded stream.
    first: int
    written: bytes
    decoded: Decoded
    # For each line, its index in `written` and its offset in the text.
    indices: list[int]
    offsets: list[int]
    # The lines that only go on from where an escape has been already.
    continued: set[int]

    def start(self, offset: int) -> tuple[int, int]:
        """Where the character at a decoded offset was written, and where its line's first escape was."""
        index = self.decoded.start(offset - self.first)
        return self._in_text(index, bisect_right(self.indices, index) - 1)

    def end(self, offset: int) -> tuple[int, int]:
        """The same for the end of the character before it."""
        index = self.decoded.end(offset - self.first)
        return self._in_text(index, bisect_left(self.indices, index) - 1)

    def _in_text(self, index: int, line: int) -> tuple[int, int]:
        shift = self.offsets[line] - self.indices[line]
        sign = line not in self.continued and _SIGN.search(self.written, self.indices[line])
        if not sign:
            return index + shift, 0
        return index + shift, shift + (sign.end() - 1 if sign[0].endswith(b"+") else sign.start())


class _DecodingFinder(ValueFinder):
    def __init__(self, scanner: Scanner, sources: Sequence[ValueSource]) -> None:
        self._scanner = scanner
        self._sources = sources
        # The index up to which the text has been read, and how much of the text the window has dropped.
        self._position, self._dropped = 1, 0
        self._restart()

    def _restart(self) -> None:
        self._finders = Finders(self._scanner, self._sources)
        self._batches: list[_Batch] = []
        # The window on the decoded stream, and how much of that stream it has dropped.
        self._plain, self._plain_dropped = b"\n", 0
        # Whether the unfinished line is being decoded, and the offset at which the last decoded text ended.
        self._in_line, self._last = False, 0
        self._invisible = 0
        # If the unfinished line has had an escaped line break since its last quote, the depth of that string.
        self._broken: int | None = None

    def shift(self, count: int) -> None:
        self.tail -= count
        self._position -= count
        self._dropped += count

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        """What the decoded lines will set off is not known yet, so each of their bytes counts as a costly one."""
        ends = {end for _, end in hits}
        if self._in_line:
            ends.add(text.find(b"\n", start) + 1 or len(text) + 1)
        return _BYTE_EFFORT * sum(end - max(start, text.rfind(b"\n", start, end - 1)) for end in ends)

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        limit = len(text) if final else max(unfinished(text), self._position)
        values: list[Values] = []
        if hits or self._in_line:
            continues = self._in_line
            if lines := self._lines(text, hits, limit):
                self._decode(text, lines, continues)
                values = self._mapped(text, self._finders.advance(self._plain, final))
                self._forget()
        self._position = self.tail = limit
        if self._in_line:
            undecided = self._finders.tail(self._plain)
            if undecided < len(self._plain):
                self.tail = self._start(undecided)[0]
        elif limit < len(text):
            self.tail = max(text.rfind(b"\n", 0, limit) + 1, text.rfind(b"\r", 0, limit) + 1, limit - _BEFORE)
        return values

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return self._mapped(closed, self._finders.tentative(self._plain)) if self._in_line else ()

    def rewind(self, text: bytes) -> None:
        """Part of an escape may be gone, so the line is read anew. What that finds has been reported."""
        if self._in_line:
            self._restart()
        self._position = max(text.rfind(b"\n") + 1, len(text) - 2 * _LONGEST_SIGN)
        self.advance(text, b"", [(0, len(text) + 1)], False)

    def _lines(self, text: bytes, hits: Sequence[Span], limit: int) -> list[Span]:
        """What is new of the lines that contain an escape. A hit ends where such a line does."""
        lines, done = [], self._position
        if self._in_line:
            done = text.find(b"\n", done, limit) + 1 or limit
            lines.append((self._position, done))
        for _, end in hits:
            if end <= done or done == limit:
                continue
            start = text.rfind(b"\n", 0, end - 1) + 1
            if end > limit or end - start > _BEFORE:
                end = min(end, limit)
                if (sign := _SIGN.search(text, max(start, done - _LONGEST_SIGN), end)) is None:
                    continue
                start = max(start, sign.start() - _BEFORE)
            lines.append((start, done := end))
        if lines:
            self._in_line = text[done - 1] != ord("\n")
        return lines

    def _decode(self, text: bytes, lines: list[Span], continues: bool) -> None:
        lines, continued = self._cut_after_texts(text, lines, continues)
        # What a `+` means depends on the byte before it, so a line that goes on is decoded with that byte.
        again = continues and text.startswith(b"+", lines[0][0]) and text[lines[0][0] - 1] < 0x80
        lines[0] = lines[0][0] - again, lines[0][1]
        pieces, offsets, dropped = [], [], self._dropped
        last = lines[0][0] if continues else self._last - dropped
        for start, end in lines:
            apart = b"" if start == last else _APART
            pieces.append(apart + text[start:end])
            offsets.append(dropped + start - len(apart))
            last = end
        self._last = dropped + last
        decoded = Decoded(written := b"".join(pieces), query=True)
        self._limit_invisible(decoded.parts)
        if plain := decoded.text[again:]:
            first, indices = self._plain_dropped + len(self._plain) - again, [0, *accumulate(map(len, pieces[:-1]))]
            self._batches.append(_Batch(first, written, decoded, indices, offsets, continued))
            self._plain += plain

    def _cut_after_texts(self, text: bytes, lines: list[Span], continues: bool) -> tuple[list[Span], set[int]]:
        """A string of several lines is a text of its own. It is cut off at its closing quote, which would open one."""
        cut: list[Span] = []
        continued = {0} if continues else set()
        for number, (start, end) in enumerate(lines):
            broken, position = self._broken if continues and not number else None, start
            while True:
                if broken is None and (found := _LINE_BREAK.search(text, position, end)):
                    broken, position = int(found[0].startswith(b"\\\\") and found[0][2] != ord("\\")), found.end()
                quotes = () if broken is None else _QUOTE.finditer(text, position, end)
                if not (quote := next((each for each in quotes if _closes(each[0], broken or 0)), None)):
                    break
                cut.append((start, quote.start()))
                continued.add(len(cut))
                broken, start, position = None, quote.end(), quote.end()
            cut.append((start, end))
        self._broken = broken
        return cut, continued

    def _limit_invisible(self, parts: list[bytes]) -> None:
        if b"" not in parts[1::2]:
            self._invisible *= parts == [b""]
            return
        for place, part in enumerate(parts):
            if part:
                self._invisible = 0
            elif place % 2:
                self._invisible += 1
                parts[place] = b" " * (self._invisible > _MOST_INVISIBLE)

    def _forget(self) -> None:
        if spare := self._finders.shift(self._plain):
            self._plain = b"\n" + self._plain[spare + 1 :]
            self._plain_dropped += spare
        # The next layer's tail moves back when an escape begins.
        needed = self._plain_dropped + self._finders.tail(self._plain) - CONTEXT
        del self._batches[: max(bisect_right(self._batches, needed, key=_FIRST) - 1, 0)]

    def _start(self, index: int) -> tuple[int, int]:
        offset = self._plain_dropped + index
        start, escape = self._batches[max(bisect_right(self._batches, offset, key=_FIRST) - 1, 0)].start(offset)
        return max(start - self._dropped, 1), escape - self._dropped

    def _end(self, index: int) -> tuple[int, int]:
        offset = self._plain_dropped + index
        end, escape = self._batches[bisect_left(self._batches, offset, key=_FIRST) - 1].end(offset)
        return end - self._dropped, escape - self._dropped

    def _mapped(self, text: bytes, found: Iterable[Values]) -> list[Values]:
        """The same values as indices into the text, less what the plain reading has decided before the first escape."""
        mapped = []
        for kind, spans, beginnings in found:
            places = [(*self._start(start), *self._end(end)) for start, end in spans]
            if beginnings is None:
                wholes = (_whole(kind, text, start, end) for start, _, end, escape in places if end > escape)
                mapped.append(Values(kind, list(filter(None, wholes))))
                continue
            pieces = [
                (max(start, escape), json_strings.before_escape(text, end))
                for start, escape, end, _ in places
                if end > escape
            ]
            begun = ((*self._start(start), self._end(end)[0]) for start, end in beginnings)
            mapped.append(
                Values(
                    kind,
                    [span for span in pieces if span[0] < span[1]],
                    [(start, end) for start, escape, end in begun if start >= escape],
                )
            )
        return mapped


def _closes(escape: bytes, depth: int) -> bool:
    return escape.endswith(b'"') and not json_strings.is_inside(len(escape) - 1, depth)


def _whole(kind: str, text: bytes, start: int, end: int) -> Span | None:
    # The plain reading finds such an address, and knows better where it starts: `ana+news@example.com`.
    if kind == "email" and not has_escape(text[start:end]):
        return None
    # A value ends with the string that it is in, so that masked JSON stays valid.
    return (start, stop) if (stop := json_strings.before_escape(text, _string_end(text, start, end))) > start else None


def _string_end(text: bytes, start: int, end: int) -> int:
    inside = _IN_STRING.match(text, start, end)
    return inside.end() if inside else start


# A trigger hits once for each line, however many escapes that has. In these two groups they compile and scan fastest.
_TRIGGERS = tuple(rb"(?:%b)[^\n]*\n" % b"|".join(signs) for signs in (SIGNS[:-1], SIGNS[-1:]))
# `with_spellings` gives it its kinds, and a finder that has sources.
SPELLINGS = ValueSource(frozenset(), _TRIGGERS, lambda: _DecodingFinder(Scanner(()), ()), scanned_apart=True)
