"""The commonest result of all: one row, with nothing in it to mask but whole fields."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache

import orjson

from bastion.audit.subjects import IMPERSONAL
from bastion.gate.attribution import Naming, naming
from bastion.masking.cell_spans import BETWEEN_CELLS
from bastion.masking.column_plans import STARS, ColumnPlan
from bastion.masking.engine import Masker
from bastion.masking.fingerprints import Fingerprint, ShownMasks
from bastion.masking.rows import RowMasker
from bastion.masking.styles import HIDDEN
from protocols.contract import Cells, RowTemplate


@dataclass(frozen=True, slots=True)
class OneRow:
    """What becomes of any row of some columns, if its personal cells have values and the detectors find nothing.

    None of it depends on the values, so it is taken from how `RowMasker` masks a made-up row.
    """

    _masker: Masker
    _personal: tuple[int, ...]
    _readable: tuple[int, ...]
    shown: Mapping[int, Cells]
    template: RowTemplate
    # The counts by kind, without and with those that are zero.
    found: Mapping[str, int]
    counts: Mapping[str, int]
    nulled: Sequence[str]
    fingerprints: tuple[set[Fingerprint], set[Fingerprint]]
    naming: Sequence[Naming]
    # The places of the personal cells, if no cell names their owner.
    unowned: frozenset[int]

    def line(self, row: Sequence[bytes | None]) -> bytes | None:
        """The row as it is recorded. Returns None if it is not such a row."""
        for place in self._personal:
            if not row[place]:
                return None
        read = BETWEEN_CELLS.join([row[place] or b"" for place in self._readable])
        if self._readable and not self._masker.has_no_trigger(read):
            return None
        cells = zip(self.template.starred, row, strict=True)
        return orjson.dumps(
            [HIDDEN if stars else None if cell is None else cell.decode("utf-8", "replace") for stars, cell in cells]
        )


@lru_cache(1024)
def one_row(plan: ColumnPlan, masker: Masker) -> OneRow | None:
    """Returns None if a row's values can make a difference in other ways."""
    if plan.judge or plan.has_inner_values or not (plan.is_uniform and plan.columns):
        return None
    rows, cells = RowMasker(masker, masker.redactor, fingerprints := ShownMasks()), [[b" "]] * len(plan.columns)
    shown, stored = rows.mask(plan.columns, cells)
    if rows.spans:
        return None
    names = naming(plan)
    unowned = (place for place, column in plan.personal.items() if column.kinds - IMPERSONAL and not names)
    return OneRow(
        masker,
        tuple(plan.personal),
        tuple(plan.readable),
        shown,
        RowTemplate(
            {place: cell for place, (cell,) in shown.items()},
            [each == [STARS] for each in stored],
            frozenset([*plan.readable, *(each.place for each in names)]),
        ),
        {kind: count for kind, count in rows.found.items() if count},
        rows.found,
        list(rows.nulled),
        fingerprints.take(),
        names,
        frozenset(unowned),
    )
