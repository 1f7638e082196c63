from collections.abc import Callable, Mapping, Sequence
from functools import partial

import orjson

from bastion.audit.subjects import HashedSubjects
from bastion.gate import attribution
from bastion.gate.one_row import OneRow, one_row
from bastion.gate.result_checks import ResultChecks, by_treatment
from bastion.gate.row_lines import RowLines
from bastion.masking.column_plans import PLANS
from bastion.masking.rows import RowMasker
from protocols.contract import Cells, Column, RowTemplate
from protocols.transport.large import LARGE
from protocols.transport.pacing import Pacer, in_thread

# Rows of no more bytes than this are masked on the loop, whatever is in them. Stand-ins take long to make.
_SMALL, _SMALL_IF_FAKED = 2048, 256
_MANY_COLUMNS, _MANY_CELLS = 64, 16_000
# After a batch that was rewritten in vain, so many get no template.
_BACK_OFF = 8


class RowRecorder:
    """A result that is rows. They are masked, and recorded up to the target's limit once the rules let them leave.

    A batch that may take long is masked, hashed and attributed in a thread. The thread changes neither the action's
    counts nor its recording, so the action may end meanwhile.
    """

    def __init__(self, checks: ResultChecks) -> None:
        # The values in the rows that have left, by kind.
        self.found: Mapping[str, int] = {}
        self._checks = checks
        self._lines = RowLines(checks.policy.record_limit)
        self._columns: Sequence[Column] | None = None
        # It is made for the first batch that is not a `OneRow`.
        self._rows: RowMasker | None = None
        self._first: OneRow | None = None
        self._backing_off = 0

    @property
    def nulled(self) -> Sequence[str]:
        return list(self._rows.nulled) if self._rows else self._first.nulled if self._first else ()

    @property
    def faked(self) -> Sequence[str]:
        return list(self._rows.faked) if self._rows else ()

    @property
    def _masker(self) -> RowMasker:
        if self._rows is None:
            self._rows = RowMasker(self._checks.masker, self._checks.masker.redactor, self._checks.fingerprints)
            if first := self._first:
                self._rows.found, self._rows.nulled = dict(first.counts), dict.fromkeys(first.nulled)
        return self._rows

    async def feed(
        self, columns: Sequence[Column], cells: Sequence[Cells], count: int, size: int
    ) -> Mapping[int, Cells]:
        checks, shown = self._checks, None
        if count == 1 and size <= _SMALL and not (self._rows or self._first or checks.step.tracker.watched):
            with checks.fail_closed():
                shown = self._feed_one(columns, cells)
        if shown is None:
            shown = await self._feed_batch(columns, cells, count, size)
        await checks.save_fingerprints(self.found)
        return shown

    def template(self, columns: Sequence[Column]) -> RowTemplate | None:
        if self._backing_off:
            self._backing_off -= 1
            return None
        with self._checks.fail_closed():
            one = self._one_row(columns)
        return one.template if one else None

    async def feed_rewritten(self, columns: Sequence[Column], cells: Sequence[Cells], lines: bytes, count: int) -> bool:
        checks, masker = self._checks, self._masker
        with checks.fail_closed():
            if not masker.is_uniform(columns, cells):
                self._backing_off = _BACK_OFF
                return False
            # This counts the values, and notes their masks.
            masker.mask(columns, cells)
        if checks.step.tracker.watched:
            await self._count(columns, cells, True)
        await self._record_quickly(columns, cells, partial(self._lines.add_written, lines, count), is_small=False)
        await checks.save_fingerprints(self.found)
        return True

    def _one_row(self, columns: Sequence[Column]) -> OneRow | None:
        masker = self._checks.masker
        return one_row(PLANS.plan(masker, columns), masker) if len(columns) <= _MANY_COLUMNS else None

    def _feed_one(self, columns: Sequence[Column], cells: Sequence[Cells]) -> Mapping[int, Cells] | None:
        """Returns None, and has changed nothing, unless this is a `OneRow`."""
        checks, row = self._checks, [each[0] for each in cells]
        one = self._one_row(columns)
        if one is None or (line := one.line(row)) is None:
            return None
        hashed = []
        for place, field, signs in one.naming:
            if not (hashes := checks.subjects.hasher.of_plain([row[place]], signs)):
                return None
            hashed.append((field, hashes))
        if not self._lines.add_one(line):
            return None
        self._first, self.found, names, self._columns = one, one.found, self._names(columns), columns
        checks.record(rows=[orjson.Fragment(line)], columns=names)
        checks.fingerprints.add(*one.fingerprints)
        for field, hashes in hashed:
            checks.subjects.add_hashes("returned", field, hashes)
        if one.unowned and not one.unowned <= attribution.sought_columns(checks.step.action, checks.fields.subjects):
            checks.subjects.unattributed()
        return one.shown

    async def _feed_batch(
        self, columns: Sequence[Column], cells: Sequence[Cells], count: int, size: int
    ) -> Mapping[int, Cells]:
        checks, masker = self._checks, self._masker
        is_small = size <= (_SMALL_IF_FAKED if checks.masker.faking else _SMALL)
        with checks.fail_closed():
            is_quick = (len(columns) <= _MANY_COLUMNS or masker.has_plan(columns)) and (
                is_small
                or (size <= LARGE and count * len(columns) <= _MANY_CELLS and masker.is_uniform(columns, cells))
            )
            shown, stored = masker.mask(columns, cells) if is_quick else await in_thread(masker.mask, columns, cells)
        if checks.step.tracker.watched:
            await self._count(columns, cells, is_quick)
        if is_quick:
            await self._record_quickly(columns, cells, partial(self._lines.add, stored, count, size), is_small=is_small)
        else:
            await self._record_slowly(columns, cells, stored, count, size)
        return shown

    async def _record_quickly(
        self, columns: Sequence[Column], cells: Sequence[Cells], add_lines: Callable[[], list[bytes]], *, is_small: bool
    ) -> None:
        checks, masker, was_cut = self._checks, self._masker, self._lines.is_cut
        action, subjects = checks.step.action, checks.fields.subjects
        with checks.fail_closed():
            self._note_found()
            self._record(columns, self._names(columns), add_lines(), was_cut)
            is_attributed = attribution.in_plain_rows(checks.subjects, masker, cells, action, subjects)
            if is_small and not is_attributed:
                attribution.in_rows(checks.subjects, masker, cells, action, subjects)
        if not (is_small or is_attributed):
            with checks.fail_closed():
                hashed = await in_thread(self._subjects, cells)
            await self._collect(hashed)
        if checks.has_many_subjects:
            checks.log_subjects(self.found)

    async def _count(self, columns: Sequence[Column], cells: Sequence[Cells], is_quick: bool) -> None:
        checks, masker = self._checks, self._masker
        counts: dict[frozenset[str], int] = {}

        def rows_with(kinds: frozenset[str]) -> int:
            return counts[kinds] if kinds in counts else masker.count_rows_with(kinds, cells)

        for rule in () if is_quick else list(checks.step.tracker.watched.values()):
            with checks.fail_closed():
                kinds = frozenset(rule.when.returns)
                counts[kinds] = await in_thread(rows_with, kinds)
        await checks.count(rows_with, masker.found, (column.name for column in columns))

    async def _record_slowly(
        self, columns: Sequence[Column], cells: Sequence[Cells], stored: Sequence[Cells], count: int, size: int
    ) -> None:
        checks, lines = self._checks, self._lines.copy()
        with checks.fail_closed():
            names, kept, hashed = await in_thread(
                lambda: (self._names(columns), lines.add(stored, count, size), self._subjects(cells))
            )
        with checks.fail_closed():
            self._note_found()
            was_cut, self._lines = self._lines.is_cut, lines
            if sum(map(len, kept)) > LARGE:
                self._columns, facts = columns, {} if names is None else {"columns": names}
                await checks.log.record_rows(checks.step.number, kept, **facts)
                names, kept = None, []
        with checks.fail_closed():
            self._record(columns, names, kept, was_cut)
        await self._collect(hashed)

    def _subjects(self, cells: Sequence[Cells]) -> HashedSubjects:
        checks = self._checks
        hashed = HashedSubjects(checks.subjects.hasher)
        attribution.in_rows(hashed, self._masker, cells, checks.step.action, checks.fields.subjects)
        return hashed

    async def _collect(self, hashed: HashedSubjects) -> None:
        checks, pacer = self._checks, Pacer()
        for part in hashed.parts:
            with checks.fail_closed():
                checks.subjects.add_hashes(*part)
                if checks.has_many_subjects:
                    checks.log_subjects(self.found)
            if pacer.is_due():
                await pacer.pause()

    def _note_found(self) -> None:
        self.found = {kind: found for kind, found in self._masker.found.items() if found}

    def _names(self, columns: Sequence[Column]) -> list[str] | None:
        """The columns' names for the recording, if they begin a result. One statement may have several."""
        return None if columns is self._columns else [self._checks.log.redact(column.name) for column in columns]

    def _record(self, columns: Sequence[Column], names: list[str] | None, kept: list[bytes], was_cut: bool) -> None:
        """Raises OSError if the recording fails, and then none of these rows may leave."""
        facts: dict[str, object] = {"rows": orjson.Fragment(b"".join([b"[", *kept, b"]"]))} if kept else {}
        if names is not None:
            self._columns, facts["columns"] = columns, names
        if facts:
            self._checks.record(**facts)
        if self._lines.is_cut and not was_cut:
            self._checks.record(cut=True)

    def finish(self) -> dict[str, object]:
        """Returns the facts for the event that ends the action."""
        if not (self._rows or self._first):
            return {}
        return {
            "rows": self._lines.count,
            "sha256": self._lines.hash.hexdigest(),
            **by_treatment(self.found, self._checks.masker.plan.reveal),
            "truncated": self._lines.is_cut or None,
        }
