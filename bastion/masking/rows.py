import contextlib
import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial

from bastion.masking import cell_spans, json_cells
from bastion.masking.cell_spans import Spans, has_key
from bastion.masking.column_plans import (
    CONSTANTS,
    JSON_STARS,
    KNOWN_BY_PLACE,
    PLANS,
    STARS,
    ColumnPlan,
    faking,
    is_redacted,
    names_of,
)
from bastion.masking.engine import FakingMasker, Found, Masker
from bastion.masking.fake.cells import CellFaker
from bastion.masking.fake.stand_ins import strictest
from bastion.masking.fingerprints import WHOLE_FIELD, ShownMasks
from bastion.masking.json_parts import is_document, opens_a_document
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_piece import JsonPiece
from bastion.masking.json_spans import LONGEST_STYLED, masking
from bastion.masking.json_stream import JsonStream
from bastion.masking.json_strings import boundary
from bastion.masking.result_columns import JUDGED_ROWS, labelled_numbers
from protocols.contract import Cells, Column, Malformed, ValueType
from protocols.transport import large
from protocols.transport.pacing import stop_if_cancelled
from protocols.transport.packed import is_full

_ESCAPED = re.compile(rb"\\[u/]")
# By row, a cell as it is shown and as it is stored.
_Changes = dict[int, tuple[bytes | None, bytes]]
# Clients write values of these sorts back with the words that they read.
_SPELT_ONE_WAY = ("text", "json", "uuid", "number", "date", "enum", "set")
# Only a value of these sorts stays valid with a stand-in for just a part of it.
_FREE_FORM = ("text", "json", "bytes", "markup", "unknown")
# The start of a value of these sorts is a value too.
_VALID_IF_CUT = ("text", "bytes", "bytea")
# A document that is a map has a key for each stand-in, and only so many are remembered.
_MOST_KEYS = 20_000
_WORD = re.compile(rb"[A-Za-z0-9\x80-\xff]")


class RowMasker:
    """Masks the rows of one result, a batch at a time: once for the user, and with `stored` for the recording.

    The rows come column by column, as text. A masked field becomes the same three stars whatever it contained, so that
    not even its length gets out. No call into C is given more than a slice of a long cell, so a thread that masks one
    does not stall the loop.
    """

    def __init__(self, masker: Masker, stored: Masker, fingerprints: ShownMasks | None = None) -> None:
        self.found: dict[str, int] = {}
        # What the detectors found in the latest rows, by column and row.
        self.spans: dict[int, Spans] = {}
        # The names of the columns in which NULL has stood in for a value.
        self.nulled: dict[str, None] = {}
        # Likewise for stand-ins.
        self.faked: dict[str, None] = {}
        self._fingerprints = ShownMasks() if fingerprints is None else fingerprints
        self._paths: dict[Column, KeyPaths] = {}
        self._masker = masker
        self._stored = stored
        self._given: Sequence[Column] | None = None
        # The plan for the latest rows. A column that is found to be personal stays so for the rest of its result.
        self.plan: ColumnPlan
        self._judged_rows = 0
        # The rows in which `is_uniform` has found that there is nothing to find.
        self._clear: Sequence[Cells] | None = None

    def has_plan(self, columns: Sequence[Column]) -> bool:
        return columns is self._given or PLANS.kept(self._masker, columns) is not None

    def plan_for(self, columns: Sequence[Column]) -> ColumnPlan:
        if columns is not self._given:
            self._given, self.plan, self._judged_rows = columns, PLANS.plan(self._masker, columns), 0
        return self.plan

    def is_uniform(self, columns: Sequence[Column], cells: Sequence[Cells]) -> bool:
        """Whether masking these rows takes no step for each cell, and so is quick."""
        plan = self.plan_for(columns)
        if not plan.is_uniform or (plan.judge and self._judged_rows < JUDGED_ROWS):
            return False
        self._clear = cells if cell_spans.is_clear(self._masker, plan.readable, cells) else None
        return self._clear is not None

    def mask(self, columns: Sequence[Column], cells: Sequence[Cells]) -> tuple[dict[int, Cells], list[Cells]]:
        """Returns the columns that change for the user, by position, and every column as it is stored."""
        plan, found = self.plan_for(columns), self.found
        if plan.judge and self._judged_rows < JUDGED_ROWS:
            if kinds := plan.judge.kinds(cells):
                plan = self.plan = plan.with_kinds(kinds)
            self._judged_rows += len(cells[0])
        shown: dict[int, Cells] = {}
        stored = list(cells)
        for field in plan.fields:
            there = cells[field.place]
            stored[field.place] = stars = _each(STARS, there, field.has_no_nulls)
            for kind, counts in field.counted:
                found[kind] = found.get(kind, 0) + (stars.count(STARS) if counts else 0)
            if field.constant:
                shown[field.place] = stars if field.constant is STARS else _each(field.constant, there)
            elif field.hidden:
                shown[field.place] = self._field(field.column, field.hidden, there)
        if plan.starred is not None:
            self._fingerprints.whole_fields(plan.starred)
        self.spans = {} if cells is self._clear else cell_spans.find(self._masker, plan.readable, cells)
        self._clear = None
        if self.spans or plan.inspected:
            self._mask_values(plan, cells, shown, stored)
        for place, column in plan.detected.items():
            shown[place], stored[place] = self._detected(column, cells[place], self.spans.get(place, {}))
        return shown, stored

    def count_rows_with(self, kinds: frozenset[str], cells: Sequence[Cells]) -> int:
        """How many of the latest rows contain any of these kinds, masked or not.

        A row that packs many values, as an aggregate does, counts once for each. Only what the user could read counts
        that way, so that a hold for approval says nothing of a masked value.
        """
        rows = cell_spans.rows_with(kinds, self.plan.personal, cells, self.spans)
        return len(rows) + cell_spans.further_values(kinds, cells, self.spans)

    def _field(self, column: Column, kinds: frozenset[str], cells: Cells) -> Cells:
        if masker := faking(self._masker, column, kinds):
            return self._stand_ins(masker, column, kinds, cells)
        constant = CONSTANTS.get(column.form)
        if constant is None and (column.derived or any(cell is not None for cell in cells)):
            self._null(column, kinds)
        if column.derived:
            return [constant] * len(cells)
        if constant:
            self._fingerprints.whole_fields(names_of(column))
        if is_redacted(self._masker, column, kinds):
            return _each(constant, cells)
        styled = partial(_styled, self._masker, min(kinds))
        shown = [None if cell is None else styled(cell) for cell in cells]
        self._fingerprints.value(names_of(column), b"", b"\n".join(cell for cell in shown if cell and cell != STARS))
        return shown

    def _stand_ins(self, masker: FakingMasker, column: Column, kinds: frozenset[str], cells: Cells) -> Cells:
        def document(cell: bytes) -> bytes:
            paths = KeyPaths.in_column(column, ())
            paths.root.kinds = kinds
            try:
                return large.gathered(piece.shown for piece in _pieces(JsonStream(masker, self._stored, paths), cell))
            except Malformed:
                return JSON_STARS

        def stand_in(cell: bytes) -> bytes | None:
            if may_allow and _is_allowed(masker, kind, cell):
                return cell
            if stored == ValueType("json") or (stored == ValueType() and is_document(cell)):
                shown: bytes | None = document(cell)
            elif len(cell) <= LONGEST_STYLED:
                shown = faker(cell)
            else:
                is_valid = stored.sort in _VALID_IF_CUT and not stored.is_array
                shown = faker(cell[: boundary(cell, LONGEST_STYLED)]) if is_valid else None
            if shown is None:
                self._null(column, kinds)
            else:
                self._note_stand_in(column, shown if stored.sort in _SPELT_ONE_WAY else None, cell)
            return shown

        assert column.stored
        stored, kind = ValueType("json") if column.form == "json" else column.stored, strictest(kinds)
        faker = CellFaker(masker.stand_ins, kind, stored, document)
        # A detected column's allowed values have been left out already.
        may_allow = len(kinds) == 1 and not column.detected and not masker.only_redacts(kind)
        once = cache(stand_in)
        return [None if cell is None else stand_in(cell) if _is_long(cell) else once(cell) for cell in cells]

    def _note_stand_in(self, column: Column, shown: bytes | None, clear: bytes, keys: Iterable[bytes] = ()) -> None:
        self.faked[column.name] = None
        # A long cell has more words than are remembered.
        shown = None if _is_long(clear) else shown
        self._fingerprints.stand_ins.note(names_of(column).union(map(_text, keys)), shown, clear)

    def _detected(self, column: Column, cells: Cells, spans: Spans) -> tuple[Cells, Cells]:
        """A detected column, as it is shown and stored. A cell in which the detectors find all is left to them."""
        shown, stored, names = list(cells), list(cells), names_of(column)
        hidden = column.kinds - self._masker.plan.reveal
        is_faked = faking(self._masker, column, hidden) is not None
        found = {row: each for row, each in spans.items() if not is_faked and _is_all(cells[row] or b"", each, column)}
        covered = [cell if row in found else None for row, cell in enumerate(cells)]
        changes = self._changes(replace(column, kinds=frozenset()), covered, found) if found else {}
        for row, (one, other) in changes.items():
            shown[row], stored[row] = one, other
        rows = [row for row, cell in enumerate(cells) if cell and row not in changes]
        if len(column.kinds) == 1 and not self._masker.only_redacts(kind := min(hidden)):
            rows = [row for row in rows if row in spans or not _is_allowed(self._masker, kind, cells[row] or b"")]
        if rows:
            masked = self._field(column, hidden, [cells[row] for row in rows])
            for row, cell in zip(rows, masked, strict=True):
                # A glob such as `*@example.com` also fits a list that only ends in an allowed address.
                shown[row], stored[row] = STARS if cell == cells[row] and not is_faked else cell, STARS
                # An aggregate has more values than the one that its cell counts as.
                if column.derived and row in spans:
                    self._add(column, Counter(span[2] for span in spans[row] if span[2] in hidden))
            self._tally(hidden, len(rows))
            # No looks give such a mask away to the write-back guard, as they do in a listed field.
            if column.derived and masked[0] is not None:
                self._fingerprints.field(names, WHOLE_FIELD)
            elif column.derived and len(names) == 1:
                self._fingerprints.null(names, hidden)
        return shown, stored

    def _null(self, column: Column, kinds: Iterable[str]) -> None:
        self.nulled[column.name] = None
        if not column.derived:
            self._fingerprints.null(names_of(column), kinds)

    def _mask_values(
        self, plan: ColumnPlan, cells: Sequence[Cells], shown: dict[int, Cells], stored: list[Cells]
    ) -> None:
        """Masks what was found inside cells, and what their keys say."""
        for place in sorted({*self.spans, *plan.inspected}):
            column, there, spans = plan.readable[place], cells[place], self.spans.setdefault(place, {})
            spans.update(labelled_numbers(plan.number_tests.get(place, ()), there, spans))
            if place not in plan.detected and (changes := self._changes(column, there, spans)):
                shown[place] = [changes[row][0] if row in changes else cell for row, cell in enumerate(there)]
                if not column.kinds:
                    stored[place] = [changes[row][1] if row in changes else cell for row, cell in enumerate(there)]

    def _changes(self, column: Column, cells: Cells, spans: Spans) -> _Changes:
        changed: _Changes = {}
        texts: dict[bytes, bytes] = {}
        documents: dict[int, bytes] = {}
        masker, names = faking(self._masker, column) or self._masker, names_of(column)
        for row in range(len(cells)) if column.form == "json" or column.paths else spans:
            cell, found = cells[row], spans.get(row, ())
            if not cell or not (found or _may_have_paths(column, cell) or large.contains(_ESCAPED, cell)):
                continue
            # MariaDB and COPY give JSON as text, and people keep it in text columns.
            if column.form == "json" or (column.form == "text" and _reads_as_json(column, cell)):
                documents[row] = cell
                continue
            self._count(column, len(cell), found)
            kinds = frozenset(span[2] for span in found)
            hidden = kinds - masker.plan.reveal
            if column.stored and column.stored.sort not in _FREE_FORM and masker.fakes(hidden):
                changed[row] = self._field(column, hidden, [cell])[0], _applied(self._stored, cell, found)
                continue
            # A stand-in has the signs of its value, so it is valid among the signs of an array of text.
            is_valid = masker.fakes(hidden) and column.stored is not None and column.stored.sort in ("text", "json")
            may_go = column.form == "nested" and not is_valid
            shown = _applied(masker, cell, found, None if may_go else partial(self._fingerprints.value, names))
            gone, has_stand_ins = may_go and shown != cell, any(masker.fakes([kind]) for kind in hidden)
            if has_stand_ins and not gone:
                self._note_stand_in(column, shown, cell)
            is_stars = hidden == kinds and not has_stand_ins and all(map(masker.only_redacts, kinds))
            changed[row] = None if gone else shown, shown if is_stars else _applied(self._stored, cell, found)
            if gone:
                self._null(column, hidden)
            elif not _is_long(cell) and shown != cell:
                texts[shown] = cell
        if texts:
            self._fingerprints.value(names, b"\n".join(texts.values()), b"\n".join(texts))
        return changed | self._documents(column, documents, spans) if documents else changed

    def _documents(self, column: Column, cells: dict[int, bytes], spans: Spans) -> _Changes:
        changed: _Changes = {}
        # A field's counts and a stand-in's fingerprints go by the cell.
        for some in () if column.kinds or self._masker.faking else json_cells.joined(cells, spans):
            with contextlib.suppress(Malformed):
                shown, stored = self._json(column, some.text, some.found)
                lines = zip(shown.split(b"\n"), stored.split(b"\n"), strict=True)
                changed.update(zip(some.rows, lines, strict=True))
        for row in (row for row in cells if row not in changed):
            found = spans.get(row, ())
            try:
                changed[row] = self._json(column, cells[row], found)
            except Malformed:
                # It is nested too deeply to follow, or has too long a value, so none of it is shown.
                self._fingerprints.field(names_of(column), WHOLE_FIELD)
                kinds = {kind for _, kind in column.paths}.union(span[2] for span in found)
                self._tally(kinds - self._masker.plan.reveal, 1)
                changed[row] = JSON_STARS, JSON_STARS
        return changed

    def _count(self, column: Column, size: int, found: Iterable[Found]) -> None:
        """A revealed field has been counted already, so a detector's find is new only if it is another value in it."""
        counts: dict[str, int] = {}
        for start, end, kind in found:
            is_the_field = column.kinds and start == 0 and end >= size
            if is_the_field and kind in self._masker.plan.reveal:
                continue
            counts[kind] = counts.get(kind, 0) + 1
            if is_the_field:
                self._tally(column.kinds, -1)
        self._add(column, counts)

    def _add(self, column: Column, counts: Mapping[str, int]) -> None:
        """The cell itself was counted as the first value of each of its column's kinds. An aggregate has more."""
        for kind, count in counts.items():
            if count:
                self.found[kind] = self.found.get(kind, 0) + count - (kind in column.kinds)

    def _tally(self, kinds: Iterable[str], count: int) -> None:
        for kind in kinds:
            self.found[kind] = self.found.get(kind, 0) + count

    def _json(self, column: Column, cell: bytes, found: Collection[Found]) -> tuple[bytes, bytes]:
        if column not in self._paths:
            self._paths[column] = KeyPaths.in_column(column, self._masker.plan.keys)
        stream = JsonStream(faking(self._masker, column) or self._masker, self._stored, self._paths[column])
        shown, stored, names = io.BytesIO(), io.BytesIO(), names_of(column)
        counts, faked, is_nulled = Counter[str](), set[bytes](), False
        for piece in _pieces(stream, cell, found) if _is_long(cell) else [stream.whole(cell, found)]:
            shown.write(piece.shown)
            stored.write(piece.stored)
            counts.update(piece.counts)
            self._fingerprints.document(piece, names)
            faked.update(piece.faked if len(faked) < _MOST_KEYS else ())
            is_nulled = is_nulled or bool(piece.nulled)
        self._add(column, counts)
        if faked:
            self._note_stand_in(column, shown.getvalue(), cell, faked)
        if is_nulled:
            self.nulled[column.name] = None
        return shown.getvalue(), stored.getvalue()


def _pieces(stream: JsonStream, cell: bytes, found: Iterable[Found] = ()) -> Iterator[JsonPiece]:
    for piece in stream.whole_in_pieces(cell, found):
        stop_if_cancelled()
        yield piece


def _applied(
    masker: Masker, cell: bytes, found: Collection[Found], note: Callable[[bytes, bytes], None] | None = None
) -> bytes:
    """`note` is called only for a long cell, with each part of it and what that became."""
    if not _is_long(cell):
        return masker.apply(cell, list(found))
    steps = masking(masker, cell, found, note)
    try:
        while True:
            next(steps)
            stop_if_cancelled()
    except StopIteration as end:
        return bytes(end.value)


def _is_long(cell: bytes) -> bool:
    return len(cell) > LONGEST_STYLED


def _styled(masker: Masker, kind: str, cell: bytes) -> bytes:
    return STARS if _is_long(cell) else masker.field(kind, _text(cell)).encode(errors="replace")


def _is_allowed(masker: Masker, kind: str, cell: bytes) -> bool:
    return not _is_long(cell) and masker.allows(kind, cell)


def _reads_as_json(column: Column, cell: bytes) -> bool:
    return opens_a_document(cell) if column.paths else is_document(cell)


def _may_have_paths(column: Column, cell: bytes) -> bool:
    if column.detected and cell.isascii():
        return any(has_key(cell, f"*{path[-1]}") for path, _ in column.paths)
    return bool(column.paths)


def _is_all(cell: bytes, found: Iterable[Found], column: Column) -> bool:
    """Whether there is nothing in a cell but values of its column's kinds, and the signs between them."""
    done = 0
    for start, end, kind in found:
        if kind not in column.kinds or kind in KNOWN_BY_PLACE or large.contains(_WORD, cell, done, start):
            return False
        done = max(done, end)
    return not large.contains(_WORD, cell, done)


def _each(constant: bytes | None, cells: Cells, null_too: bool = False) -> list[bytes | None]:
    if null_too or is_full(cells):
        return [constant] * len(cells)
    return [None if cell is None else constant for cell in cells]


def _text(cell: bytes) -> str:
    return cell.decode(errors="surrogateescape")
