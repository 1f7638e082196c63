import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from itertools import accumulate

import orjson

from bastion.masking.engine import FakingMasker, Found, Masker
from bastion.masking.fake.cells import CellFaker
from bastion.masking.fake.stand_ins import strictest
from bastion.masking.fingerprints import WHOLE_FIELD, ShownMasks
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_stream import JsonStream
from bastion.masking.result_columns import ResultColumns, labelled_numbers
from bastion.masking.styles import HIDDEN
from protocols.contract import Cells, Column, Malformed, ValueType

_STARS = HIDDEN.encode()
_JSON_STARS = b'"%b"' % _STARS
_CONSTANT = {"text": _STARS, "json": _JSON_STARS}
_ESCAPED = re.compile(rb"\\[u/]")
_KEY = re.compile(rb'"([^"]{1,128})"\s*:')
# The most values of a kind that one person's row is taken to have.
MOST_PER_PERSON = 5
# By row, a cell as it is shown and as it is stored.
_Changes = dict[int, tuple[bytes | None, bytes]]
# A line of this byte alone ends whatever layout the text before it seemed to have.
_BETWEEN_CELLS = b"\n\x1e\n"
# The detectors know these only by their place, or in part, so they add nothing to a column that is known to have them.
_KNOWN_BY_PLACE = frozenset({"name", "address", "birthdate", "health"})
# Clients write values of these sorts back with the words that they read.
_SPELT_ONE_WAY = ("text", "json", "uuid", "number", "date", "enum", "set")
# Only a value of these sorts stays valid with a stand-in for just a part of it.
_FREE_FORM = ("text", "json", "bytes", "markup", "unknown")
_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]")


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
        # Likewise for stand-ins.
        self.faked: dict[str, None] = {}
        self._fingerprints = ShownMasks() if fingerprints is None else fingerprints
        self._paths: dict[Column, KeyPaths] = {}
        self._masker = masker
        self._stored = stored
        self.judged = ResultColumns(masker).judged

    def mask(self, columns: Sequence[Column], cells: Sequence[Cells]) -> tuple[dict[int, Cells], list[Cells]]:
        """Returns the columns that change for the user, by position, and every column as it is stored."""
        shown: dict[int, Cells] = {}
        stored, readable, detected = list(cells), {}, {}
        for place, column in enumerate(columns):
            hidden = column.kinds - self._masker.plan.reveal
            if hidden and column.detected:
                detected[place] = column
                if column.form != "other" and (column.derived or not column.kinds <= _KNOWN_BY_PLACE):
                    readable[place] = column
                continue
            if column.kinds:
                stored[place] = _each(_STARS, cells[place], column.derived and not column.detected)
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
        for place, column in detected.items():
            shown[place], stored[place] = self._detected(column, cells[place], self.spans.get(place, {}))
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
                rows.update(row for row, cell in enumerate(there) if _has_value(column, cell))
            for key in (path[-1] for path, kind in column.paths if kind in kinds):
                rows.update(row for row, cell in enumerate(there) if cell and _has_key(cell, key))
            for row, found in spans.items():
                for start, end, kind in found:
                    if kind in kinds:
                        values[row].add((there[row] or b"")[start:end])
        return rows.union(values), values

    def _field(self, column: Column, kinds: frozenset[str], cells: Cells) -> Cells:
        if masker := self._faking(column, kinds):
            return self._stand_ins(masker, column, kinds, cells)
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

    def _faking(self, column: Column, kinds: Collection[str] = ()) -> FakingMasker | None:
        """The masker for a column that may have stand-ins. With `kinds`, all of those must get them."""
        masker = self._masker.faking if column.stored and not column.derived else None
        return masker if masker and (not kinds or masker.fakes(kinds)) else None

    def _stand_ins(self, masker: FakingMasker, column: Column, kinds: frozenset[str], cells: Cells) -> Cells:
        def document(cell: bytes) -> bytes:
            paths = KeyPaths.in_column(column, ())
            paths.root.kinds = kinds
            try:
                return JsonStream(masker, self._stored, paths).feed(cell, last=True).shown
            except Malformed:
                return _JSON_STARS

        assert column.stored
        stored, kind = ValueType("json") if column.form == "json" else column.stored, strictest(kinds)
        faker = CellFaker(masker.stand_ins, kind, stored, document)
        # A detected column's allowed values have been left out already.
        may_allow = len(kinds) == 1 and not column.detected and not masker.only_redacts(kind)
        made: dict[bytes | None, bytes | None] = {None: None}
        for cell in cells:
            if cell is None or cell in made:
                continue
            if may_allow and masker.allows(kind, _text(cell)):
                made[cell] = cell
                continue
            made[cell] = shown = document(cell) if stored == ValueType() and is_document(cell) else faker(cell)
            if shown is None:
                self._null(column, kinds)
            else:
                self._note_stand_in(column, shown if stored.sort in _SPELT_ONE_WAY else None, cell)
        return [made[cell] for cell in cells]

    def _note_stand_in(self, column: Column, shown: bytes | None, clear: bytes, keys: Iterable[bytes] = ()) -> None:
        self.faked[column.name] = None
        self._fingerprints.stand_ins.note(_names(column).union(map(_text, keys)), shown, clear)

    def _detected(self, column: Column, cells: Cells, spans: Mapping[int, list[Found]]) -> tuple[Cells, Cells]:
        """A detected column, as it is shown and stored. A cell in which the detectors find all is left to them."""
        shown, stored, names = list(cells), list(cells), _names(column)
        hidden = column.kinds - self._masker.plan.reveal
        is_faked = self._faking(column, hidden) is not None
        found = {row: each for row, each in spans.items() if not is_faked and _is_all(cells[row] or b"", each, column)}
        covered = [cell if row in found else None for row, cell in enumerate(cells)]
        changes = self._changes(replace(column, kinds=frozenset()), covered, found) if found else {}
        for row, (one, other) in changes.items():
            shown[row], stored[row] = one, other
        rows = [row for row, cell in enumerate(cells) if cell and row not in changes]
        if len(column.kinds) == 1 and not self._masker.only_redacts(kind := min(hidden)):
            rows = [row for row in rows if row in spans or not self._masker.allows(kind, _text(cells[row] or b""))]
        if rows:
            masked = self._field(column, hidden, [cells[row] for row in rows])
            for row, cell in zip(rows, masked, strict=True):
                # A glob such as `*@example.com` also fits a list that only ends in an allowed address.
                shown[row], stored[row] = _STARS if cell == cells[row] and not is_faked else cell, _STARS
                # An aggregate has more values than the one that its cell counts as.
                self._add(
                    column, Counter(span[2] for span in spans.get(row, ()) if column.derived and span[2] in hidden)
                )
            self.found.update(dict.fromkeys(hidden, len(rows)))
            # No looks give such a mask away to the write-back guard, as they do in a listed field.
            if column.derived and masked[0] is not None:
                self._fingerprints.field(names, WHOLE_FIELD)
            elif column.derived and len(names) == 1:
                self._fingerprints.null(names, hidden)
        return shown, stored

    def _null(self, column: Column, kinds: Iterable[str]) -> None:
        self.nulled[column.name] = None
        if not column.derived:
            self._fingerprints.null(_names(column), kinds)

    def _detect(self, columns: Mapping[int, Column], cells: Sequence[Cells]) -> dict[int, _Changes]:
        """For each column, the cells that change. One scan covers them all, and no cell bears on the next."""
        lines = [cell or b"" for place in columns for cell in cells[place]]
        found: dict[int, list[Found]] = {}
        if spans := self._masker.find(_BETWEEN_CELLS.join(lines)) if lines else []:
            starts = [0, *accumulate(len(line) + len(_BETWEEN_CELLS) for line in lines)]
            for start, end, kind in spans:
                for line in range(bisect_right(starts, start) - 1, bisect_right(starts, end - 1)):
                    found.setdefault(line, []).append((max(start - starts[line], 0), end - starts[line], kind))
        self.spans, changes, first = {}, {}, 0
        for place, column in columns.items():
            there = cells[place]
            own = {line - first: found[line] for line in found if 0 <= line - first < len(there)}
            self.spans[place] = own | labelled_numbers(column, there, self._masker.plan.detect, own)
            first += len(there)
            if column.detected and column.kinds - self._masker.plan.reveal:
                continue
            if changed := self._changes(column, there, self.spans[place]):
                changes[place] = changed
        return changes

    def _changes(self, column: Column, cells: Cells, spans: Mapping[int, list[Found]]) -> _Changes:
        changed: _Changes = {}
        texts: dict[bytes, bytes] = {}
        masker = self._faking(column) or self._masker
        for row in range(len(cells)) if column.form == "json" or column.paths else spans:
            cell, found = cells[row], spans.get(row, [])
            if not cell or not (found or _may_have_paths(column, cell) or _ESCAPED.search(cell)):
                continue
            # MariaDB and COPY give JSON as text, and people keep it in text columns.
            if column.form == "json" or (column.form == "text" and _reads_as_json(column, cell)):
                changed[row] = self._json(column, cell, found)
                continue
            self._count(column, len(cell), found)
            hidden = frozenset(span[2] for span in found) - masker.plan.reveal
            if column.stored and column.stored.sort not in _FREE_FORM and masker.fakes(hidden):
                changed[row] = self._field(column, hidden, [cell])[0], self._stored.apply(cell, found)
                continue
            shown = masker.apply(cell, found)
            # A stand-in has the signs of its value, so it is valid among the signs of an array of text.
            is_valid = masker.fakes(hidden) and column.stored is not None and column.stored.sort in ("text", "json")
            gone = column.form == "nested" and shown != cell and not is_valid
            if not gone and any(masker.fakes([kind]) for kind in hidden):
                self._note_stand_in(column, shown, cell)
            changed[row] = None if gone else shown, self._stored.apply(cell, found)
            if gone:
                self._null(column, hidden)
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
            masker = self._faking(column) or self._masker
            piece = JsonStream(masker, self._stored, self._paths[column]).whole(cell, found)
        except Malformed:
            # It is nested too deeply to follow, so none of it is shown.
            self._fingerprints.field(_names(column), WHOLE_FIELD)
            kinds = {kind for _, kind in column.paths}.union(span[2] for span in found)
            self.found.update(kinds - self._masker.plan.reveal)
            return _JSON_STARS, _JSON_STARS
        self._add(column, piece.counts)
        self._fingerprints.document(piece, _names(column))
        if piece.faked:
            self._note_stand_in(column, piece.shown, cell, piece.faked)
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


def _reads_as_json(column: Column, cell: bytes) -> bool:
    return cell.lstrip()[:1] in (b"{", b"[") if column.paths else is_document(cell)


def _may_have_paths(column: Column, cell: bytes) -> bool:
    if column.detected and cell.isascii():
        return any(_has_key(cell, f"*{path[-1]}") for path, _ in column.paths)
    return bool(column.paths)


def _has_value(column: Column, cell: bytes | None) -> bool:
    return bool(cell) if column.detected else column.derived or cell is not None


def _is_all(cell: bytes, found: Sequence[Found], column: Column) -> bool:
    """Whether there is nothing in a cell but values of its column's kinds, and the signs between them."""
    done = 0
    for start, end, kind in found:
        if kind not in column.kinds or kind in _KNOWN_BY_PLACE or _WORD.search(cell, done, start):
            return False
        done = max(done, end)
    return not _WORD.search(cell, done)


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
