import asyncio
import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import cast

import orjson

from bastion.gate import attribution
from bastion.gate.result_checks import ResultChecks, by_treatment
from bastion.masking.rows import RowMasker
from protocols.contract import Cells, Column

# Stand-ins take long to make, so those of more rows than this are made in a thread.
_FAKED_ON_THE_LOOP = 10


class RowRecorder:
    """A result that is rows. They are masked, and recorded up to the target's limit once the rules let them leave."""

    def __init__(self, checks: ResultChecks) -> None:
        # The values in the rows that have left, by kind.
        self.found: Mapping[str, int] = {}
        self._checks = checks
        self._masker: RowMasker | None = None
        self._room = checks.policy.record_limit
        self._count = 0
        self._columns: Sequence[Column] | None = None
        self._hash = hashlib.sha256()
        self._cut = False

    @property
    def nulled(self) -> Sequence[str]:
        return list(self._masker.nulled) if self._masker else ()

    @property
    def faked(self) -> Sequence[str]:
        return list(self._masker.faked) if self._masker else ()

    async def feed(
        self, columns: Sequence[Column], cells: Sequence[Cells], count: int, size: int
    ) -> Mapping[int, Cells]:
        checks = self._checks
        with checks.fail_closed():
            masker = self._masker = self._masker or RowMasker(
                checks.masker, checks.masker.redactor, checks.fingerprints
            )
            described, columns = columns, masker.judged(columns, cells)
            is_slow = count > _FAKED_ON_THE_LOOP and checks.masker.faking is not None
            mask = partial(masker.mask, columns, cells)
            shown, stored = await asyncio.to_thread(mask) if is_slow else mask()
        if checks.step.tracker.watched:
            rows_with = partial(masker.count_rows_with, columns=columns, cells=cells)
            await checks.count(rows_with, masker.found, (column.name for column in columns))
        with checks.fail_closed():
            self.found = {kind: found for kind, found in masker.found.items() if found}
            self._record(described, stored, count)
            sought = attribution.sought_columns(checks.step.action, checks.fields.subjects)
            attribution.in_rows(checks.subjects, masker, columns, cells, sought)
        if checks.has_many_subjects:
            checks.log_subjects(self.found)
        await checks.save_fingerprints(self.found)
        return shown

    def _record(self, columns: Sequence[Column], stored: Sequence[Cells], count: int) -> None:
        """Raises OSError if the recording fails, and then none of these rows may leave."""
        lines = list(map(orjson.dumps, zip(*map(_as_text, stored), strict=True)))
        self._hash.update(b"\n".join([*lines, b""]))
        self._count += count
        facts: dict[str, object] = {}
        if kept := [] if self._cut else lines[: self._fitting(lines)]:
            facts["rows"] = orjson.Fragment(b"[%b]" % b",".join(kept))
        # One statement may have several results.
        if columns is not self._columns:
            self._columns, facts["columns"] = columns, [self._checks.log.redact(column.name) for column in columns]
        if facts:
            self._checks.record(**facts)
        if len(kept) < len(lines) and not self._cut:
            self._cut = True
            self._checks.record(cut=True)

    def _fitting(self, lines: list[bytes]) -> int:
        for count, line in enumerate(lines if self._room is not None else ()):
            self._room = (self._room or 0) - len(line)
            if self._room < 0:
                return count
        return len(lines)

    def finish(self) -> dict[str, object]:
        """Returns the facts for the event that ends the action."""
        if self._masker is None:
            return {}
        return {
            "rows": self._count,
            "sha256": self._hash.hexdigest(),
            **by_treatment(self.found, self._checks.masker.plan.reveal),
            "truncated": self._cut or None,
        }


def _as_text(cells: Cells) -> Sequence[str | None]:
    if len(cells) > 8 and all(cells):
        if (first := cells[0]) is cells[-1] and first and cells.count(first) == len(cells):
            return [first.decode(errors="replace")] * len(cells)
        joined = b"\0".join(cast(Sequence[bytes], cells))
        if joined.count(0) == len(cells) - 1:
            return joined.decode(errors="replace").split("\0")
    return [None if cell is None else cell.decode(errors="replace") for cell in cells]
