"""Finds the values that a label or a `*.key` field announces, in the layouts that text has.

`labelling` says what a name means under one plan, and `shapes` whether a value can be that. These finders follow the
layouts: `pairs` a key and its value, `nested` the lists and objects under a key, `tables` and `html_tables` the rows
under a header, `inserts` those of an SQL statement, and `standards` the formats that have codes for labels. They keep
the promises of `detectors.contract`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bastion.masking.detectors.contract import ValueFinder, ValueSource
from bastion.masking.layouts import html_tables, standards, triggers
from bastion.masking.layouts.html_tables import HtmlTableFinder
from bastion.masking.layouts.inserts import InsertFinder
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
        labelling = Labelling(widest)
        keys, headers = triggers.of_labels(widest)
        self._keys = ValueSource(labelling.kinds, keys, partial(PairFinder, labelling))
        self._headers = ValueSource(labelling.kinds, headers, partial(TableFinder, labelling))
        self._statements = ValueSource(labelling.kinds, triggers.OF_STATEMENTS, partial(InsertFinder, labelling))
        self._html = ValueSource(labelling.kinds, html_tables.TRIGGERS, partial(HtmlTableFinder, labelling))
        self._standards = ValueSource(labelling.kinds, standards.TRIGGERS, partial(StandardFinder, labelling))
        sources = [self._keys, self._headers, self._statements, self._html, self._standards]
        self.sources = sources if labelling.kinds else []

    def narrowed(self, plan: MaskPlan) -> Sequence[ValueSource]:
        labelling = Labelling(plan)
        finders: tuple[tuple[ValueSource, Callable[[Labelling], ValueFinder]], ...] = (
            (self._keys, PairFinder),
            (self._keys, NestedFinder),
            (self._headers, TableFinder),
            (self._statements, InsertFinder),
            (self._html, HtmlTableFinder),
            (self._standards, StandardFinder),
        )
        return [
            replace(source, kinds=labelling.kinds, finder=partial(finder, labelling))
            for source, finder in (finders if labelling.kinds else ())
        ]
