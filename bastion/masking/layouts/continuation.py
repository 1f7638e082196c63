"""Values that go on over several lines."""

import re
from abc import abstractmethod

from bastion.masking.detectors.contract import Span
from bastion.masking.layouts.finder import PROMPT, SEPARATOR, Findings, Reader, indent_at, is_only_indent, slice_at
from bastion.masking.layouts.labelling import Labels

# Output that was cut short must not leave all that follows masked.
_MOST_LINES = 200
_KEY = re.compile(rb"(?:#|- |[\"']?[\w\x80-\xff .-]++[\"']?:(?: |\Z))")
_BAR = rb"(?:\||\xe2\x94\x82)"
_NEXT_CELL = re.compile(rb"%b? ++%b(?:[ .]|\xe2\x80\xa6)" % (_BAR, _BAR))
# Read backwards: a table's border, psql's mark of a line that goes on, and padding.
_FRAME = re.compile(rb"(?:\||\x82\x94\xe2)?(?:\+|\xb5\x86\xe2|\xa6\x80\xe2)? *+")


def cell_end(line: bytes) -> int:
    """Where the text of a drawn table's last cell ends."""
    frame = _FRAME.match(line[::-1])
    assert frame
    return len(line) - frame.end()


class _Lines(Reader):
    """Masks the lines that continue a value."""

    def __init__(self, labels: Labels, *, begun: bool) -> None:
        self._labels = labels
        self._begun = begun
        self._lines = self._line_feeds = 0
        self._in_long_line = False

    @abstractmethod
    def _value_in(self, text: bytes, position: int) -> Span | None:
        """The part of the line at `position` that belongs to the value. None if the value has ended."""

    def step(self, text: bytes, position: int, found: Findings) -> int:
        if text[position] in b"\r\n":
            self._in_long_line = False
            self._line_feeds += text[position] == ord("\n")
            return position + 1
        if self._in_long_line:
            span = position, position + len(slice_at(text, position)[0])
        elif (part := self._value_in(text, position)) is not None:
            span, self._lines, self._line_feeds = part, self._lines + 1, 0
        else:
            self.done = True
            return position
        found.piece(self._labels, *span, begins=not self._begun)
        self._begun = self._begun or span[0] < span[1]
        line, self._in_long_line = slice_at(text, position)
        return span[1] if self.done else position + len(line)

    def may_mask(self, text: bytes, position: int) -> bool:
        return not (is_only_indent(text, position) or PROMPT.match(text, position))


class IndentedLines(_Lines):
    """YAML's block, or a scalar that it folds: the lines that are indented further than the key."""

    def __init__(self, labels: Labels, column: int, *, begun: bool, plain: bool) -> None:
        super().__init__(labels, begun=begun)
        self._column = column
        self._plain = plain

    def _value_in(self, text: bytes, position: int) -> Span | None:
        start = indent_at(text, position)
        if (start - position <= self._column and text[start] not in b"\r\n") or (self._plain and self._line_feeds > 1):
            return None
        line, _ = slice_at(text, position)
        return None if self._plain and _KEY.match(line, start - position) else (start, position + len(line))


class CellLines(_Lines):
    """The lines of psql's `\\x` that have no key."""

    def _value_in(self, text: bytes, position: int) -> Span | None:
        if text[position] not in b" |\xe2":
            return None
        line, _ = slice_at(text, position)
        cell = _NEXT_CELL.match(line)
        return (position + cell.end(), position + cell_end(line)) if cell else None


class TripleQuotedLines(_Lines):
    """TOML's and Python's long strings."""

    def __init__(self, labels: Labels, quotes: bytes) -> None:
        super().__init__(labels, begun=False)
        self._quotes = quotes

    def _value_in(self, text: bytes, position: int) -> Span | None:
        line, _ = slice_at(text, position)
        if self._lines >= _MOST_LINES or line == SEPARATOR or PROMPT.match(line):
            return None
        inside, closed, _ = line.partition(self._quotes)
        self.done = bool(closed)
        return position + len(inside) - len(inside.lstrip()), position + len(inside)
