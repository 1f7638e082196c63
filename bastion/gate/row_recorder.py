import asyncio
from collections.abc import Mapping, Sequence

import orjson

from bastion.audit.subjects import HashedSubjects
from bastion.gate import attribution
from bastion.gate.result_checks import ResultChecks, by_treatment
from bastion.gate.row_lines import RowLines
from bastion.masking.rows import RowMasker
from protocols.contract import Cells, Column
from protocols.transport.large import LARGE
from protocols.transport.pacing import in_thread

# Rows of no more bytes than this are masked on the loop, whatever is in them. Stand-ins take long to make.
_SMALL, _SMALL_IF_FAKED = 2048, 256
_MANY_COLUMNS = 64
_HASHES_A_TURN = 5000


class RowRecorder:
    """A result that is rows. They are masked, and recorded up to the target's limit once the rules let them leave.

    A batch that may take long is masked, and then hashed, in a thread. Nothing that the thread makes counts until the
    loop has taken it, so an action that ends meanwhile is logged without that batch, which has not left.
    """

    def __init__(self, checks: ResultChecks) -> None:
        # The values in the rows that have left, by kind.
        self.found: Mapping[str, int] = {}
        self._checks = checks
        self._masker = RowMasker(checks.masker, checks.masker.redactor, checks.fingerprints)
        self._lines = RowLines(checks.policy.record_limit)
        self._columns: Sequence[Column] | None = None
        self._is_begun = False

    @property
    def nulled(self) -> Sequence[str]:
        return list(self._masker.nulled)

    @property
    def faked(self) -> Sequence[str]:
        return list(self._masker.faked)

    async def feed(
        self, columns: Sequence[Column], cells: Sequence[Cells], count: int, size: int
    ) -> Mapping[int, Cells]:
        checks, masker = self._checks, self._masker
        with checks.fail_closed():
            self._is_begun = True
            is_quick = self._is_quick(columns, cells, size)
            shown, stored = masker.mask(columns, cells) if is_quick else await in_thread(masker.mask, columns, cells)
        if checks.step.tracker.watched:
            await self._count(columns, cells, is_quick)
        with checks.fail_closed():
            if is_quick:
                was_cut = self._lines.is_cut
                self._note_found()
                self._record(columns, self._names(columns), self._lines.add(stored, count, size), was_cut)
                attribution.in_rows(checks.subjects, masker, cells, checks.step.action, checks.fields.subjects)
        if not is_quick:
            await self._record_slowly(columns, cells, stored, count, size)
        if checks.has_many_subjects:
            checks.log_subjects(self.found)
        await checks.save_fingerprints(self.found)
        return shown

    def _is_quick(self, columns: Sequence[Column], cells: Sequence[Cells], size: int) -> bool:
        if len(columns) > _MANY_COLUMNS and not self._masker.has_plan(columns):
            return False
        if size <= (_SMALL_IF_FAKED if self._checks.masker.faking else _SMALL):
            return True
        return (
            size <= LARGE
            and attribution.is_quick(self._masker.plan_for(columns), cells)
            and self._masker.is_uniform(columns, cells)
        )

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
        subjects = HashedSubjects(checks.subjects.hasher)

        def hashed() -> tuple[list[str] | None, list[bytes]]:
            attribution.in_rows(subjects, self._masker, cells, checks.step.action, checks.fields.subjects)
            return self._names(columns), lines.add(stored, count, size)

        with checks.fail_closed():
            names, kept = await in_thread(hashed)
        with checks.fail_closed():
            self._note_found()
            was_cut, self._lines = self._lines.is_cut, lines
            self._record(columns, names, kept, was_cut)
        taken = 0
        for part in subjects.parts:
            with checks.fail_closed():
                taken += checks.subjects.add_hashes(part) + 10
                if checks.has_many_subjects:
                    checks.log_subjects(self.found)
            if taken > _HASHES_A_TURN:
                taken = 0
                await asyncio.sleep(0)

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
        if not self._is_begun:
            return {}
        return {
            "rows": self._lines.count,
            "sha256": self._lines.hash.hexdigest(),
            **by_treatment(self.found, self._checks.masker.plan.reveal),
            "truncated": self._lines.is_cut or None,
        }
