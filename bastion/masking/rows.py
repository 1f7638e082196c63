"""Masks rows twice over: for the user, and for the recording. They come column by column, as text.

A masked field becomes the same three stars whatever it held, so that not even its length gets out.
"""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate

from bastion.masking.documents import HIDDEN, mask_json
from bastion.masking.engine import Masker
from protocols.contract import Cells, Column

_STARS = HIDDEN.encode()
_CONSTANT = {"text": _STARS, "json": b'"%b"' % _STARS, "other": None}
_ESCAPED = re.compile(rb"\\[u/]")


class Rows:
    def __init__(self, masker: Masker, stored: Masker) -> None:
        """`stored` has the same plan, but reveals nothing and redacts everything."""
        self.found: Counter[str] = Counter()
        self._masker = masker
        self._stored = stored

    def mask(self, columns: Sequence[Column], cells: Sequence[Cells]) -> tuple[dict[int, Cells], list[Cells]]:
        """The columns that the user gets in place of these, and every column as it is stored."""
        shown: dict[int, Cells] = {}
        stored, readable = list(cells), {}
        for place, column in enumerate(columns):
            if column.kinds:
                stored[place] = [_STARS if column.derived or cell is not None else None for cell in cells[place]]
                self.found.update(dict.fromkeys(column.kinds, stored[place].count(_STARS)))
            if hidden := column.kinds - self._masker.plan.reveal:
                shown[place] = self._field(column, hidden, cells[place])
            elif column.form != "other":
                readable[place] = column
        for place, changes in self._detect(readable, cells).items():
            for outputs, side in ((shown, 0), (stored, 1)):
                if side and columns[place].kinds:
                    continue
                outputs[place] = [
                    changes[row][side] if row in changes else cell for row, cell in enumerate(cells[place])
                ]
        return shown, stored

    def _field(self, column: Column, kinds: frozenset[str], cells: Cells) -> Cells:
        constant = _CONSTANT[column.form]
        if column.derived:
            return [constant] * len(cells)
        kind = min(kinds)
        if len(kinds) > 1 or column.form != "text" or self._masker.only_redacts(kind):
            return [None if cell is None else constant for cell in cells]
        return [
            None if cell is None else self._styled(self._masker, kind, _text(cell)).encode(errors="replace")
            for cell in cells
        ]

    @staticmethod
    def _styled(masker: Masker, kind: str, value: str) -> str:
        styled = masker.field(kind, value)
        return styled if styled.strip("*") else HIDDEN

    def _detect(
        self, columns: Mapping[int, Column], cells: Sequence[Cells]
    ) -> dict[int, dict[int, tuple[bytes, bytes]]]:
        """For each column, its cells that hold something. One scan serves all, with each column under its name."""
        lines: list[bytes] = []
        firsts = []
        for place, column in columns.items():
            lines.append(b"end of column\n" + column.name.encode(errors="replace"))
            firsts.append(len(lines))
            lines += [cell or b"" for cell in cells[place]]
        found: dict[int, list[tuple[int, int, str]]] = {}
        if spans := self._masker.find(b"\n".join(lines), self.found) if lines else []:
            starts = [0, *accumulate(len(line) + 1 for line in lines)]
            for start, end, kind in spans:
                for line in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
                    found.setdefault(line, []).append((max(start - starts[line], 0), end - starts[line], kind))
        changes = {}
        for first, (place, column) in zip(firsts, columns.items(), strict=True):
            if column.form == "json":
                rows = [(row, cell, found.get(first + row, [])) for row, cell in enumerate(cells[place]) if cell]
                changed = {
                    row: self._json(column, cell, spans)
                    for row, cell, spans in rows
                    if spans or column.paths or _ESCAPED.search(cell)
                }
            else:
                changed = {
                    row: (self._masker.apply(cell, spans), self._stored.apply(cell, spans))
                    for row, cell in enumerate(cells[place] if found else ())
                    if cell and (spans := found.get(first + row, []))
                }
            if changed:
                changes[place] = changed
        return changes

    def _json(self, column: Column, cell: bytes, spans: list[tuple[int, int, str]]) -> tuple[bytes, bytes]:
        def masked(masker: Masker) -> bytes:
            reveal = masker.plan.reveal
            starred = self._stored.apply(cell, [span for span in spans if span[2] not in reveal])
            listed = (*column.paths, *(((key,), kind) for kind, key in masker.plan.keys))
            paths = [(path, partial(self._styled, masker, kind)) for path, kind in listed if kind not in reveal]
            return mask_json(_text(cell), _text(starred), masker.text, paths).encode(errors="surrogateescape")

        self.found.update({kind for _, kind in column.paths} - {span[2] for span in spans})
        return masked(self._masker), masked(self._stored)


def _text(cell: bytes) -> str:
    return cell.decode(errors="surrogateescape")
