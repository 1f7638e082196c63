"""Finds the values that a label or a `*.key` field announces, in the layouts that text has.

`labelling` says what a name means under one plan, and `shapes` whether a value can be that. Four finders follow the
layouts: `pairs` a key and its value, `nested` the lists and objects under a key, `tables` the rows under a header, and
`inserts` those of an SQL statement. They keep the promises of `detectors.contract`.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from bastion.masking.detectors.contract import ValueFinder, ValueSource
from bastion.masking.layouts import triggers
from bastion.masking.layouts.inserts import InsertFinder
from bastion.masking.layouts.labelling import Labelling
from bastion.masking.layouts.nested import NestedFinder
from bastion.masking.layouts.pairs import PairFinder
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
        self.sources = [self._keys, self._headers, self._statements] if labelling.kinds else []

    def narrowed(self, plan: MaskPlan) -> Sequence[ValueSource]:
        labelling = Labelling(plan)
        finders: tuple[tuple[ValueSource, Callable[[Labelling], ValueFinder]], ...] = (
            (self._keys, PairFinder),
            (self._keys, NestedFinder),
            (self._headers, TableFinder),
            (self._statements, InsertFinder),
        )
        return [
            replace(source, kinds=labelling.kinds, finder=partial(finder, labelling))
            for source, finder in (finders if labelling.kinds else ())
        ]
