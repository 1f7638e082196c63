"""Finds the values that a label or a `*.key` field announces, in the layouts that text has.

`labelling` says what a name means under one plan, and `shapes` whether a value can be that. These finders follow the
layouts: `pairs` a key and its value, `nested` the lists and objects under a key, `tables` and `html_tables` the rows
under a header, `inserts` those of an SQL statement, and `standards` the formats that have codes for labels. They keep
the promises of `detectors.contract`.
"""

from collections.abc import Callable, Sequence
from functools import partial

from bastion.masking.detectors.contract import ValueFinder, ValueSource
from bastion.masking.layouts import html_tables, standards, triggers
from bastion.masking.layouts.html_tables import HtmlTableFinder
from bastion.masking.layouts.inserts import InsertFinder
from bastion.masking.layouts.keys import signs_after
from bastion.masking.layouts.labelling import Labelling
from bastion.masking.layouts.nested import NestedFinder
from bastion.masking.layouts.pairs import PairFinder
from bastion.masking.layouts.standards import StandardFinder
from bastion.masking.layouts.tables import TableFinder
from bastion.masking.plan import MaskPlan

__all__ = ["Labelling", "Layouts"]


class Layouts:
    """The sources that follow layouts, with triggers for any plan that asks for no more than `widest`."""

    def __init__(self, widest: MaskPlan) -> None:
        keys, headers = triggers.of_labels(widest)
        # Each has a `scan_key`, and the two that read keys share theirs.
        self._finders: tuple[tuple[Callable[[Labelling], ValueFinder], str, tuple[bytes, ...]], ...] = (
            (PairFinder, "keys", keys),
            (NestedFinder, "keys", keys),
            (TableFinder, "headers", headers),
            (InsertFinder, "statements", triggers.OF_STATEMENTS),
            (HtmlTableFinder, "html", html_tables.TRIGGERS),
            (StandardFinder, "standards", standards.TRIGGERS),
        )
        self.sources = self.narrowed(widest)

    def narrowed(self, plan: MaskPlan) -> Sequence[ValueSource]:
        labelling = Labelling(plan)
        return [
            ValueSource(
                labelling.kinds,
                its,
                partial(finder, labelling),
                scan_key=key,
                refine=signs_after if key == "keys" else None,
            )
            for finder, key, its in (self._finders if labelling.kinds else ())
        ]
