import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from itertools import accumulate

import orjson

from bastion.masking.engine import Found, Masker
from bastion.masking.fingerprints import WHOLE_FIELD, ShownMasks
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_stream import JsonStream
from bastion.masking.styles import HIDDEN
from protocols.contract import Cells, Column, Malformed

_STARS = HIDDEN.encode()
_JSON_STARS = b'"%b"' % _STARS
_CONSTANT = {"text": _STARS, "json": _JSON_STARS}
_ESCAPED = re.compile(rb"\\[u/]")
_KEY = re.compile(rb'"([^"]{1,128})"\s*:')
# The most values of a kind that one person's row is taken to have.
MOST_PER_PERSON = 5
# By row, a cell as it is shown and as it is stored.
_Changes = dict[int, tuple[bytes | None, bytes]]


class RowMasker:
    """Masks the rows of one result, a batch at a time: once for the user, and with `stored` for the recording.

    The rows come column by column, as text. A masked field becomes the same three stars whatever it contained, so that
    not even its length gets out.
    """

    def __init__(self, masker: Masker, stored: Masker, fingerprints: ShownMasks | None = None) -> None:
        self.found: Counter[str] = Counter()
        # What the detectors found in the latest rows, by column and row.
        self.spans: dict[int, dict[int, list[Found]]] = {}
        # The names of the columns in which NULL has stood in for a value.
        self.nulled: dict[str, None] = {}
        self._fingerprints = ShownMasks() if fingerprints is None else fingerprints
        self._paths: dict[Column, KeyPaths] = {}
        self._masker = masker
        self._stored = stored

    def mask(self, columns: Sequence[Column], cells: Sequence[Cells]) -> tuple[dict[int, Cells], list[Cells]]:
        """Returns the columns that change for the user, by position, and every column as it is stored."""
        shown: dict[int, Cells] = {}
        stored, readable = list(cells), {}
        for place, column in enumerate(columns):
            hidden = column.kinds - self._masker.plan.reveal
            if column.kinds:
                stored[place] = _each(_STARS, cells[place], column.derived)
                count = stored[place].count(_STARS)
                for kind in column.kinds:
                    # One masked kind hides the whole cell, which then reveals none of the others.
                    self.found[kind] = self.found.get(kind, 0) + (count if kind in hidden or not hidden else 0)
            if hidden:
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

    def count_rows_with(self, kinds: frozenset[str], columns: Sequence[Column], cells: Sequence[Cells]) -> int:
        """How many of the latest rows contain any of these kinds, masked or not.

        A row that packs many values, as an aggregate does, counts once for each. Only what the user could read counts
        that way, so that a hold for approval says nothing of a masked value.
        """
        rows, values = self.locate(kinds, columns, cells)
        return len(rows) + sum(len(found) - 1 for found in values.values() if len(found) > MOST_PER_PERSON)

    def locate(
        self, kinds: frozenset[str], columns: Sequence[Column], cells: Sequence[Cells]
    ) -> tuple[set[int], Mapping[int, set[bytes]]]:
        """Those of the latest rows that contain any of these kinds, and the values that detectors found in each."""
        rows: set[int] = set()
        values: defaultdict[int, set[bytes]] = defaultdict(set)
        for place, column in enumerate(columns):
            there, spans = cells[place], self.spans.get(place, {})
            if not kinds.isdisjoint(column.kinds):
                rows.update(row for row, cell in enumerate(there) if column.derived or cell is not None)
            for key in (path[-1] for path, kind in column.paths if kind in kinds):
                rows.update(row for row, cell in enumerate(there) if cell and _has_key(cell, key))
            for row, found in spans.items():
                for start, end, kind in found:
                    if kind in kinds:
                        values[row].add((there[row] or b"")[start:end])
        return rows.union(values), values

    def _field(self, column: Column, kinds: frozenset[str], cells: Cells) -> Cells:
        constant = _CONSTANT.get(column.form)
        if constant is None and (column.derived or any(cell is not None for cell in cells)):
            self._null(column, kinds)
        if column.derived:
            return [constant] * len(cells)
        if constant:
            self._fingerprints.field(_names(column), WHOLE_FIELD)
        kind = min(kinds)
        if len(kinds) > 1 or column.form != "text" or self._masker.only_redacts(kind):
            return _each(constant, cells)
        styled = self._masker.field
        shown = [None if cell is None else styled(kind, _text(cell)).encode(errors="replace") for cell in cells]
        self._fingerprints.value(_names(column), b"", b"\n".join(cell for cell in shown if cell and cell != _STARS))
        return shown

    def _null(self, column: Column, kinds: Iterable[str]) -> None:
        self.nulled[column.name] = None
        if not column.derived:
            self._fingerprints.null(_names(column), kinds)

    def _detect(self, columns: Mapping[int, Column], cells: Sequence[Cells]) -> dict[int, _Changes]:
        """For each column, the cells that change. One scan covers them all, with each column under its name."""
        lines: list[bytes] = []
        firsts = []
        for place, column in columns.items():
            lines.append(b"end of column\n" + column.name.encode(errors="replace"))
            firsts.append(len(lines))
            lines += [cell or b"" for cell in cells[place]]
        found: dict[int, list[tuple[int, int, str]]] = {}
        if spans := self._masker.find(b"\n".join(lines)) if lines else []:
            starts = [0, *accumulate(len(line) + 1 for line in lines)]
            for start, end, kind in spans:
                for line in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
                    found.setdefault(line, []).append((max(start - starts[line], 0), end - starts[line], kind))
        self.spans, changes = {}, {}
        if not found and all(column.form != "json" for column in columns.values()):
            return {}
        for first, (place, column) in zip(firsts, columns.items(), strict=True):
            self.spans[place] = {line - first: found[line] for line in found if 0 <= line - first < len(cells[place])}
            if changed := self._changes(column, cells[place], self.spans[place]):
                changes[place] = changed
        return changes

    def _changes(self, column: Column, cells: Cells, spans: Mapping[int, list[Found]]) -> _Changes:
        changed: _Changes = {}
        texts: dict[bytes, bytes] = {}
        for row in range(len(cells)) if column.form == "json" else spans:
            cell, found = cells[row], spans.get(row, [])
            if not cell or not (found or column.paths or _ESCAPED.search(cell)):
                continue
            # MariaDB and COPY give JSON as text, and people keep it in text columns.
            if column.form == "json" or (column.form == "text" and is_document(cell)):
                changed[row] = self._json(column, cell, found)
                continue
            self._count(column, len(cell), found)
            shown = self._masker.apply(cell, found)
            gone = column.form == "nested" and shown != cell
            changed[row] = None if gone else shown, self._stored.apply(cell, found)
            if gone:
                self._null(column, {span[2] for span in found} - self._masker.plan.reveal)
            elif shown != cell:
                texts[shown] = cell
        if texts:
            self._fingerprints.value(_names(column), b"\n".join(texts.values()), b"\n".join(texts))
        return changed

    def _count(self, column: Column, size: int, found: Iterable[Found]) -> None:
        """A revealed field has been counted already, so a detector's find is new only if it is another value in it."""
        counts: Counter[str] = Counter()
        for start, end, kind in found:
            is_the_field = column.kinds and start == 0 and end >= size
            if is_the_field and kind in self._masker.plan.reveal:
                continue
            counts[kind] += 1
            if is_the_field:
                self.found.subtract(column.kinds)
        self._add(column, counts)

    def _add(self, column: Column, counts: Mapping[str, int]) -> None:
        """The cell itself was counted as the first value of each of its column's kinds. An aggregate has more."""
        self.found.update({kind: count - (kind in column.kinds) for kind, count in counts.items() if count})

    def _json(self, column: Column, cell: bytes, found: list[Found]) -> tuple[bytes, bytes]:
        if column not in self._paths:
            self._paths[column] = KeyPaths.in_column(column, self._masker.plan.keys)
        try:
            piece = JsonStream(self._masker, self._stored, self._paths[column]).whole(cell, found)
        except Malformed:
            # It is nested too deeply to follow, so none of it is shown.
            self._fingerprints.field(_names(column), WHOLE_FIELD)
            kinds = {kind for _, kind in column.paths}.union(span[2] for span in found)
            self.found.update(kinds - self._masker.plan.reveal)
            return _JSON_STARS, _JSON_STARS
        self._add(column, piece.counts)
        self._fingerprints.document(piece, _names(column))
        if piece.nulled:
            self.nulled[column.name] = None
        return piece.shown, piece.stored


def is_document(cell: bytes) -> bool:
    if cell.lstrip()[:1] not in (b"{", b"["):
        return False
    try:
        orjson.loads(cell)
    except orjson.JSONDecodeError:
        return False
    return True


def _names(column: Column) -> frozenset[str]:
    return column.origins or frozenset(filter(None, [column.name]))


def _each(constant: bytes | None, cells: Cells, null_too: bool = False) -> list[bytes | None]:
    if null_too or all(cells):
        return [constant] * len(cells)
    return [None if cell is None else constant for cell in cells]


def _text(cell: bytes) -> str:
    return cell.decode(errors="surrogateescape")


def _has_key(document: bytes, pattern: str) -> bool:
    return any(fnmatchcase(_text(key).lower(), pattern) for key in set(_KEY.findall(document)))
