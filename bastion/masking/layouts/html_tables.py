"""Tables in HTML, as `psql -H`, `mysql -H` and web pages have them."""

import re

from bastion.masking.layouts.finder import PROMPT, SEPARATOR, Findings, LayoutFinder, Reader, slice_at
from bastion.masking.layouts.headers import header_of
from bastion.masking.layouts.labelling import Labelling, Labels, accepted
from bastion.masking.layouts.rows import Cells, Header
from bastion.masking.layouts.shapes import Evidence

TRIGGERS = (rb"(?i:<th)[\s>]",)

_TAG = re.compile(rb"<(/?)([A-Za-z]++)[^<>]*+>?")
_TEXT = re.compile(rb"(?:\s|&nbsp;)*+(.[^<]*+)?", re.DOTALL)
_MOST_COLUMNS, _LONGEST_HEADING = 512, 96
# A table that was cut short has no end tag.
_MOST_STRAY_TEXTS = 8


class _Table(Cells, Reader):
    """The cells of one table. A heading names its column, or the cell beside it."""

    def __init__(self, labelling: Labelling) -> None:
        super().__init__(Header((), {}))
        self._labelling = labelling
        # The headings of the current row, and the tag of the cell that is open.
        self._headings: tuple[bytes, ...] = (b"",)
        self._cell, self._column, self._strays = b"th", 0, 0
        self._open: Labels = ()

    def may_mask(self, text: bytes, position: int) -> bool:
        return not PROMPT.match(text, position)

    def step(self, text: bytes, position: int, found: Findings) -> int:
        if text[position] in b" \t\r\n":
            return position + 1
        line, _ = slice_at(text, position)
        if tag := _TAG.match(line):
            self._tag(tag[2].lower(), closes=bool(tag[1]))
            return position + tag.end()
        if text[position - 1] in b"\r\n" and (PROMPT.match(line) or line == SEPARATOR):
            self.done = True
            return position
        part = _TEXT.match(line)
        assert part
        if value := (part[1] or b"").rstrip():
            self._text(value, position + part.start(1), found)
        return position + part.end()

    def _tag(self, name: bytes, *, closes: bool) -> None:
        if name == b"table":
            self.done = True
        elif name == b"tr":
            if len(self._headings) == self._column + 1 and self._headings:
                super().__init__(header_of(self._headings, b"", self._labelling))
            self._headings, self._cell, self._column = (), b"", -1
        elif name in (b"th", b"td"):
            self._cell, self._open, self._strays = b"" if closes else name, (), 0
            self._column += not closes
            self._headings += (b"",) * (self._cell == b"th" and len(self._headings) < _MOST_COLUMNS)

    def _text(self, value: bytes, start: int, found: Findings) -> None:
        if self._open:
            found.piece(self._open, start, start + len(value))
        elif self._cell == b"th" and self._column not in self._header.columns:
            self._headings = (*self._headings[:-1], (self._headings[-1] or value)[:_LONGEST_HEADING])
        elif self._cell:
            if self._column in self._header.columns:
                self._open = self._labels(self._column, value)
            elif len(self._headings) == self._column == 1:
                self._open = accepted(self._labelling.labels(self._headings[0]), value, Evidence.POSSIBLE, bool)
            found.value(self._open, start, start + len(value))
        else:
            self._strays += 1
            self.done = self._strays > _MOST_STRAY_TEXTS


class HtmlTableFinder(LayoutFinder):
    """Masks the labelled cells of each table, from its first heading on."""

    _BYTE_EFFORT = 3.5

    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        start = end + slice_at(text, end - 1)[0].find(b">")
        self._reader = _Table(self._labelling)
        return max(start, end)
