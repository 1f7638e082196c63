"""Follows the rows under a header, a slice of a line at a time."""

import re
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from bastion.masking.labels import Strength
from bastion.masking.labels.placeholders import is_placeholder
from bastion.masking.layouts.finder import PROMPT, SEPARATOR, Findings, Reader, slice_at
from bastion.masking.layouts.labelling import Labels, accepted
from bastion.masking.layouts.shapes import Evidence

RULE = re.compile(rb"[ |+:]*+(?:[-=_]|\xe2[\x94\x95][\x80-\xbf])(?:[-=_+|: ]++|\xe2[\x94\x95][\x80-\xbf])++")
_FOOTER = re.compile(
    rb"\(\d++ \w++\)|\d++ rows? in set|Empty set|==> .* <==\Z|diff --git "
    rb"|\\\.\Z|\xe2\x94[\x94\x97]|\xe2\x95[\x9a\xb0]|%b" % SEPARATOR
)
NO_ROW = re.compile(rb"%b|%b|%b\Z" % (PROMPT.pattern, _FOOTER.pattern, RULE.pattern))
# A pager or an editor draws its own lines between two screens of rows.
_MOST_INTERRUPTIONS = 8
# For each column, by the strength of the table's best label.
_MOST_REJECTED = {Strength.BY_VALUE: 8, Strength.AMONG_PEOPLE: 20, Strength.SURE: 50}


@dataclass(frozen=True)
class Header:
    """What a header says of the rows under it."""

    names: tuple[bytes, ...]
    # The labels of each column that has some, by its position.
    columns: Mapping[int, Labels]
    trusted: Evidence = Evidence.POSSIBLE
    # Nothing else is written like it, so its first row need not prove that it is a header.
    certain: bool = False
    # So much else is written like it that it is a header only if a rule follows.
    needs_rule: bool = False


class Cells:
    """Judges the cells of one table. A bare `name` is a person's once most names so far have been."""

    def __init__(self, header: Header) -> None:
        self._header = header
        self._doubtful = self._known = self._rejected = 0
        self._accepted = False
        best = max((labels[0].strength for labels in header.columns.values()), default=Strength.SURE)
        self._most_rejected = _MOST_REJECTED[best] * len(header.columns)

    @property
    def _has_no_values(self) -> bool:
        """Whether the labels have proved wrong, as `NAME` does in a list of pods."""
        return not self._accepted and self._rejected > self._most_rejected

    def _among_people(self) -> bool:
        self._doubtful += 1
        return self._known > 1 and self._known >= self._doubtful - 1

    def _labels(self, column: int, value: bytes) -> Labels:
        header, doubtful = self._header, self._doubtful
        if not value or value == header.names[column]:
            return ()
        labels = accepted(header.columns[column], value, header.trusted, self._among_people)
        if not self._accepted:
            self._accepted, self._rejected = bool(labels), self._rejected + (not is_placeholder(value))
        self._known += bool(labels) and doubtful == self._doubtful and labels[-1].strength == Strength.AMONG_PEOPLE
        return labels


class Rows(Cells, Reader):
    """The rows of one table. It ends at a footer, a prompt, or a run of lines that are no rows."""

    def __init__(self, header: Header) -> None:
        super().__init__(header)
        # Whether the last line was the header or a row.
        self.in_table = True
        self._rows = self._interruptions = self._line_feeds = 0
        self._at_start, self._is_ruled = True, False

    @property
    def in_record(self) -> bool:
        """Whether the next line continues a row."""
        return False

    def could_be_row(self, line: bytes) -> bool:
        """Whether a line is parted as this table's rows are."""
        return True

    @abstractmethod
    def _row(self, line: bytes, cut: bool, at: int, found: Findings) -> int | None:
        """Masks the cells of a slice that is `at` in the text, and returns how much it took. None if it is no row."""

    def _may_start(self) -> bool:
        return self.in_table or self._header.trusted == Evidence.POSSIBLE

    def _rule(self, line: bytes) -> None:
        """Reads a line of dashes."""

    def _regular_rows(self, text: bytes, position: int, before: int, found: Findings) -> tuple[int, int]:
        """Reads rows in bulk, if it can. Returns how many, and where the last ends."""
        return 0, position

    def step(self, text: bytes, position: int, found: Findings, before: int | None = None) -> int:
        """It goes on to no row that starts at `before` or later."""
        if text[position] in b"\r\n":
            self._line_feeds += text[position] == ord("\n")
            self._at_start = True
            return position + 1
        if self._at_start and self._rows:
            count, end = self._regular_rows(text, position, len(text) if before is None else before, found)
            if count:
                self._rows, self._interruptions, self._line_feeds = self._rows + count, 0, 0
                self.in_table, self._at_start = True, False
                return end
        line, cut = slice_at(text, position)
        if self._at_start:
            self.in_table = self.in_table and (self._line_feeds < 2 or self.in_record)
            self._line_feeds = 0
            if PROMPT.match(line) or (_FOOTER.match(line) and (not self.in_record or line == SEPARATOR)):
                self.done = True
                return position
            if not self.in_record and RULE.fullmatch(line):
                self._rule(line)
                self._is_ruled = self._is_ruled or self.in_table
                return position + len(line)
            if not (self._rows or self._is_ruled) and (self._header.needs_rule or not self._may_start()):
                self.done = True
                return position
        taken = self._row(line, cut, position, found)
        self.in_table, self._at_start = taken is not None, False
        if taken is None:
            self._interruptions += 1
            self.done = (
                self.done or self._interruptions > _MOST_INTERRUPTIONS or not (self._rows or self._header.certain)
            )
            return position + len(line)
        self._rows, self._interruptions = self._rows + 1, 0
        self.done = self.done or self._has_no_values
        return position + taken

    def may_mask(self, text: bytes, position: int) -> bool:
        return not (self._at_start and PROMPT.match(text, position))
