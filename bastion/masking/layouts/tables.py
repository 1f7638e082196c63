"""Finds the headers of tables, and follows the rows under them."""

from collections.abc import Sequence

from bastion.masking.detectors.contract import CONTEXT, Span, Values
from bastion.masking.layouts.finder import LONGEST_SLICE, Findings, LayoutFinder
from bastion.masking.layouts.headers import HEADER_TEXT, LONGEST_HEADER, may_be_header, rows_under
from bastion.masking.layouts.keys import LOOKBEHIND
from bastion.masking.layouts.labelling import Labelling
from bastion.masking.layouts.rows import Rows

_OPENS_STRING = (b'":"', b'": "', b'":\\"', b'": \\"')


def _line_start(text: bytes, position: int, least: int) -> int:
    """Zero if the line starts before `least`. A file's first line may follow the quote that opens a JSON string."""
    line = max(text.rfind(b"\n", least, position), text.rfind(b"\r", least, position)) + 1
    quote = text.rfind(b'"', max(line, least), position) + 1
    return quote if quote and text.endswith(_OPENS_STRING, 0, quote) else line


class TableFinder(LayoutFinder):
    """Masks the labelled columns of each table, from its header to its last row."""

    _HIT_EFFORT = 20

    def __init__(self, labelling: Labelling) -> None:
        super().__init__(labelling)
        # The lines that start before this have been looked at, or cannot be headers.
        self._checked = 1

    @property
    def keep_from(self) -> int:
        return min(self._position, self._checked) - CONTEXT

    def _may_open(self, text: bytes, end: int) -> bool:
        start = _line_start(text, end - 1, max(0, end - LONGEST_HEADER))
        return bool(start) and may_be_header(text[start : end - 1])

    def advance(self, text: bytes, closed: bytes, hits: Sequence[Span], final: bool) -> Sequence[Values]:
        size = self.tail = len(text)
        found, text = Findings(), closed if final else text
        for _, end in hits:
            if self._checked < end <= len(text):
                self._open(text, end - 1, final, found)
                self._checked = end
        self._follow(text, found)
        if self._reader is None or final:
            self._position, self._reader = size, None
        elif self._reader.may_mask(text, self._position):
            self.tail = self._position
        start = _line_start(text, size, max(self._checked - 1, size - LONGEST_HEADER))
        self._checked = start if start and HEADER_TEXT.fullmatch(text, start, size) else size
        return found.by_kind()

    def _open(self, text: bytes, end: int, final: bool, found: Findings) -> int:
        """Here `end` is the end of a line that has a hit."""
        start = _line_start(text, end, max(self._checked - 1, end - LONGEST_HEADER))
        if not start or not HEADER_TEXT.fullmatch(text, start, end):
            return end
        current = self._rows_before(text, start, end, found)
        if current is None or not current.in_record:
            earlier = text[max(0, start - LOOKBEHIND) : start]
            if rows := rows_under(text[start:end], earlier, current, self._labelling):
                self._reader, self._position = rows, end
        return end

    def _rows_before(self, text: bytes, start: int, end: int, found: Findings) -> Rows | None:
        """Reads the rows up to a line's start, and returns their reader if the table has not ended."""
        reader = self._reader
        assert reader is None or isinstance(reader, Rows)
        # Of a long line, the reader takes slices as they come, before the line is known to be a header.
        while reader and not reader.done and (self._position < start or end - self._position >= LONGEST_SLICE):
            self._position = reader.step(text, self._position, found, start)
        self._reader = reader = None if reader is None or reader.done else reader
        return reader

    def rewind(self, text: bytes) -> None:
        super().rewind(text)
        self._checked = min(self._checked, len(text))

    def shift(self, count: int) -> None:
        super().shift(count)
        self._checked -= count
