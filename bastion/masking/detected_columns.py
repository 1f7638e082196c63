"""What one plan makes of a table's columns and of the keys in their documents. It is the handlers' `ColumnJudge`."""

import glob
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

import orjson

from bastion.masking.columns import TableColumn, Verdict, judge
from bastion.masking.detectors.numbers import NUMBER_SHAPES
from bastion.masking.engine import Masker
from bastion.masking.labels import Strength, is_about_people, is_about_things, labels_of
from bastion.masking.plan import MaskPlan
from protocols.contract import ANY_DEPTH, MaskedPath, RoughType

_KEY = re.compile(r'"([^"]{1,128})"\s*:')
# The documents of one sample are read no further than this, however many keys they have.
_MOST_KEYS = 20_000


@dataclass(frozen=True)
class DetectedColumns:
    """The judge of columns for one plan. Two are equal if they find the same kinds, whatever is revealed."""

    plan: MaskPlan
    masker: Masker = field(compare=False)

    @classmethod
    def of(cls, masker: Masker) -> "DetectedColumns | None":
        return cls(masker.redactor.plan, masker.redactor) if masker.plan.detect or masker.plan.keys else None

    @property
    def kinds(self) -> frozenset[str]:
        return self.plan.detect

    @property
    def keys(self) -> frozenset[MaskedPath]:
        return frozenset(((ANY_DEPTH, key), kind) for kind, key in self.plan.keys)

    def columns(
        self, table: str, types: Mapping[str, RoughType], samples: Mapping[str, Sequence[str]]
    ) -> dict[str, frozenset[MaskedPath]]:
        whole = self.whole(table, [TableColumn(name, types[name], sample=samples.get(name, ())) for name in types])
        found: dict[str, frozenset[MaskedPath]] = {name: frozenset([((), kind)]) for name, kind in whole.items()}
        for name, values in samples.items():
            if name not in found and (paths := frozenset(self._paths(table, name, values))):
                found[name] = paths
        return found

    def whole(self, table: str, columns: Sequence[TableColumn]) -> dict[str, str]:
        """The kind of each column that is personal as a whole. Free text and documents are masked value by value."""
        masker = self.masker if any(column.sample for column in columns) else None
        verdicts, kinds = judge(table, columns, masker) if self.kinds else {}, {}
        for column in columns:
            verdict = verdicts.get(column.name)
            kind = self._kind(verdict)
            if verdict and verdict.basis == "label" and column.sample and not kind:
                # Its label is of a kind that is not looked for, as when `address` is full of e-mail addresses.
                kind = self._kind(judge("", [replace(column, name="")], masker).get(""))
            if kind := kind or self._numbers(column):
                kinds[column.name] = kind
        if masker and kinds:
            # A column that is full of e-mail addresses shows that its table is about people, as one named so would.
            named = [TableColumn(kinds.get(each.name, each.name), each.type) for each in columns]
            labelled = {name: self._kind(verdict) for name, verdict in judge(table, named).items()}
            kinds = {each.name: kind for each in columns if (kind := kinds.get(each.name) or labelled.get(each.name))}
        return kinds

    def key(self, owners: Sequence[str], key: str) -> str | None:
        if listed := [kind for kind, pattern in self.plan.keys if fnmatchcase(key.lower(), pattern)]:
            return min(listed)
        for label in labels_of(key):
            if label.kind in self.kinds and label.strength >= _needed(owners):
                return label.kind
        return None

    def _kind(self, verdict: Verdict | None) -> str | None:
        kinds = verdict.kinds if verdict and verdict.basis != "free text" else ()
        return next((kind for kind in kinds if kind in self.kinds), None)

    def _numbers(self, column: TableColumn) -> str | None:
        """Even one value is enough under a name such as `document`, if there is no other to speak against it."""
        for label in labels_of(column.name) if column.sample and column.type in ("text", "number") else ():
            test = NUMBER_SHAPES.get(label.shape) if label.kind in self.kinds and label.shape == "cpf" else None
            if test and all(test(value.encode(errors="replace")) for value in column.sample):
                return label.kind
        return None

    def _paths(self, table: str, column: str, values: Sequence[str]) -> Iterator[MaskedPath]:
        pending: list[tuple[tuple[str, ...], object]] = []
        for value in (value for value in values if value.lstrip()[:1] in ("{", "[")):
            try:
                pending.append(((), orjson.loads(value)))
            except orjson.JSONDecodeError:
                # A long document is sampled only in part, so where its keys are is not known.
                kinds = ((key, self.key((), key)) for key in set(_KEY.findall(value)))
                yield from (((ANY_DEPTH, glob.escape(key.lower())), kind) for key, kind in kinds if kind)
        room = _MOST_KEYS
        while pending and room > 0:
            keys, part = pending.pop()
            if isinstance(part, list):
                pending += [(keys, item) for item in part]
            for key, inner in part.items() if isinstance(part, dict) else ():
                room -= 1
                if not isinstance(inner, bool) and (kind := self.key((table, column, *keys), key)):
                    yield tuple(glob.escape(each.lower()) for each in (*keys, key)), kind
                elif isinstance(inner, list | dict):
                    pending.append(((*keys, key), inner))


def _needed(owners: Sequence[str]) -> Strength:
    """How strong a key's label must be. Above a document's top are its column and then its table."""
    for owner in reversed(owners[-1:] if len(owners) > 2 else owners):
        if is_about_things(owner):
            break
        if is_about_people(owner):
            return Strength.AMONG_PEOPLE
    return Strength.SURE
