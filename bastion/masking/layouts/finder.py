"""What the finders of layouts share.

Each decides on a slice of a line, and only once that slice is whole, so the cuts in a stream change nothing.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Self

from bastion.masking.detectors import json_strings
from bastion.masking.detectors.contract import CONTEXT, EFFORT, Span, ValueFinder, Values, effort_of_reading
from bastion.masking.layouts.labelling import Labelling, Labels
from bastion.masking.layouts.shapes import LISTED

# A longer value is judged by its start, and masked as it comes.
LONGEST_SLICE = 1024
# A line of this alone parts texts that have nothing to do with each other.
SEPARATOR = b"\x1e"

_SLICE = re.compile(rb"[^\r\n]{0,%d}+" % LONGEST_SLICE)
_LONGEST_INDENT = 256
# Most hits have no value, so the string around one is read only when that matters.
_UNREAD = -1
_INDENT = re.compile(rb"[ \t]{0,%d}+" % _LONGEST_INDENT)
# A shell's or a database client's, after which no layout goes on.
PROMPT = re.compile(
    rb"(?:\([\w.-]++\) )?(?:[\w.-]++@[\w.-]++(?::[^\s$#]*+| [^\s%]++ )?|\[[\w.-]++@[^\]]++\]|\w++=[*!]?"
    rb"|mysql|sqlite|MariaDB \[[^\]]*+\]|(?:ba|z)?sh-[\d.]++)[$#>%] |\$ "
)


class Undecided(Exception):
    """More text is needed."""


def slice_at(text: bytes, position: int) -> tuple[bytes, bool]:
    """The rest of a line, and whether that is cut because the line is too long."""
    found = _SLICE.match(text, position)
    assert found
    if len(found[0]) == LONGEST_SLICE:
        return found[0], True
    if found.end() == len(text):
        raise Undecided
    return found[0], False


def indent_at(text: bytes, position: int) -> int:
    """Where the text of the line at `position` starts."""
    found = _INDENT.match(text, position)
    assert found
    if found.end() == len(text):
        raise Undecided
    return found.end()


def is_only_indent(text: bytes, position: int) -> bool:
    return len(text) - position <= _LONGEST_INDENT and not text[position:].strip()


class Findings:
    """The values found in one scan, by kind."""

    def __init__(self) -> None:
        self._whole: dict[str, list[Span]] = {}
        self._pieces: dict[str, tuple[list[Span], list[Span]]] = {}
        # Given a value's end, it returns how far the value may go.
        self.limit: Callable[[int], int] = int

    def value(self, labels: Labels, start: int, end: int) -> None:
        end = self.limit(end) if labels else end
        for label in labels if start < end else ():
            # `partial` and `allow` would go by a form that a listed field does not promise.
            if label.shape == LISTED:
                self.piece((label,), start, end, begins=True)
            else:
                self._whole.setdefault(label.kind, []).append((start, end))

    def start(self, labels: Labels, start: int, end: int, *, goes_on: bool) -> None:
        """A whole value, or the first piece of one."""
        if goes_on:
            self.piece(labels, start, end, begins=True)
        else:
            self.value(labels, start, end)

    def piece(self, labels: Labels, start: int, end: int, *, begins: bool = False) -> None:
        end = self.limit(end) if labels else end
        for label in labels if start < end else ():
            spans, beginnings = self._pieces.setdefault(label.kind, ([], []))
            spans.append((start, end))
            if begins:
                beginnings.append((start, end))

    def whole(self, kind: str) -> list[Span]:
        """The list of this kind's whole values, for a reader that needs no `limit`."""
        return self._whole.setdefault(kind, [])

    def by_kind(self) -> list[Values]:
        whole = [Values(kind, spans) for kind, spans in self._whole.items()]
        return whole + [Values(kind, *pieces) for kind, pieces in self._pieces.items()]


class Reader(ABC):
    """Follows a layout for as long as it lasts. Its state is in immutable values, so that a copy is independent."""

    done = False

    @abstractmethod
    def step(self, text: bytes, position: int, found: Findings) -> int:
        """Reads some of the text, and returns where it got to. Raises `Undecided` to wait for more."""

    def effort(self, text: bytes, start: int) -> float | None:
        """What it could take to read the text from `start` on, if it knows better than its finder."""
        return None

    def may_mask(self, text: bytes, position: int) -> bool:
        """Whether the text that it is waiting on may have a value in it, and so must be buffered."""
        return True


class LayoutFinder(ValueFinder):
    """Looks at each hit in turn, and gives way to the reader that a hit opens."""

    # The microseconds that it may take for a hit, and its readers for a byte.
    _HIT_EFFORT = EFFORT
    _BYTE_EFFORT = 2.0
    forks = True

    def __init__(self, labelling: Labelling) -> None:
        self._labelling = labelling
        self._reader: Reader | None = None
        # The text has been read up to here, and so have the hits that end there.
        self._position = 1
        # The depth of the JSON string that the last hit is in, and how far that is known to go.
        self._depth: int | None = None
        self._inside = 1

    @abstractmethod
    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        """Reads what follows a hit, may set `_reader`, and returns where it got to. Raises `Undecided` to wait."""

    def _first_value(self, text: bytes, end: int) -> int:
        """Where a value could start, while `_open` waits."""
        return len(text) - len(text[end:].lstrip(b" \t"))

    @property
    def keep_from(self) -> int:
        return self._position - CONTEXT

    def effort(self, text: bytes, hits: Sequence[Span], start: int) -> float:
        known = self._reader.effort(text, start) if self._reader else 0 if self._position >= start else None
        first = start if known is None else next((end for _, end in hits if self._may_open(text, end)), None)
        reading = 0 if first is None else effort_of_reading(text, first, per_byte=self._BYTE_EFFORT, per_line=10)
        return self._HIT_EFFORT * len(hits) + (known or 0) + reading

    def _may_open(self, text: bytes, end: int) -> bool:
        """Whether the hit that ends here could open a reader."""
        return True

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        size = self.tail = len(text)
        if not hits and self._reader is None:
            self._position = size
            return ()
        found, text = Findings(), closed if final else text
        found.limit = partial(self._in_string, text)
        self._follow(text, found)
        for _, end in hits:
            if self._reader is not None or end > size:
                break
            if end > self._position:
                self._depth, self._inside = _UNREAD, end
                try:
                    self._position = self._open(text, end, final, found)
                except Undecided:
                    self._position, self.tail = end - 1, self._first_value(text, end)
                    return found.by_kind()
                if self._reader or self._position > end:
                    self._stop_at_end_of_string(text)
                    self._follow(text, found)
        if self._reader is None or final:
            self._position, self._reader = size, None
        elif self._reader.may_mask(text, self._position):
            self.tail = self._position
        return found.by_kind()

    def _follow(self, text: bytes, found: Findings) -> None:
        if (reader := self._reader) is None:
            return
        try:
            while self._position < len(text) and not reader.done and self._reader:
                self._position = reader.step(text, self._position, found)
                if self._depth is not None:
                    self._stop_at_end_of_string(text)
        except Undecided:
            return
        if reader.done:
            self._reader = None

    def _in_string(self, text: bytes, end: int) -> int:
        """An index, or the end of the enclosing string if that is before it."""
        if self._depth == _UNREAD:
            self._depth = json_strings.depth_at(text, self._inside)
        if self._depth is None or end <= self._inside:
            return end
        self._inside, ends = json_strings.end_from(text, self._inside, end, self._depth)
        if ends is None:
            self._depth = None
        return self._inside if ends else end

    def _stop_at_end_of_string(self, text: bytes) -> None:
        if (end := self._in_string(text, self._position)) < self._position:
            self._position, self._reader = end, None

    def fork(self) -> Self:
        twin = super().fork()
        twin._reader = self._reader and copy(self._reader)
        return twin

    def tentative(self, closed: bytes, hits: Sequence[Span]) -> Sequence[Values]:
        return self.fork().advance(closed[:-1], closed, hits, True)

    def rewind(self, text: bytes) -> None:
        self._position, self._inside = min(self._position, len(text)), min(self._inside, len(text))
        self.tail = min(self.tail, len(text))

    def shift(self, count: int) -> None:
        self.tail -= count
        self._position -= count
        self._inside -= count
