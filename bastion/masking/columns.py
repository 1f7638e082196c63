"""Which of a table's columns are personal, by their names and, where there is a sample, by their content.

`detect` asks with names alone, `check --connect` too, and `scan` with a sample. No reason quotes a value.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from bastion.masking.detectors.cpf import is_cpf
from bastion.masking.engine import Masker
from bastion.masking.labels import Label, Strength, is_about_people, labels_of
from bastion.masking.labels.placeholders import is_placeholder

# `time` is a date or a timestamp. Where the type is not known, it is `text`.
RoughType = Literal["text", "json", "number", "time", "boolean", "binary", "other"]

# This share of the sampled values must be of a kind for the column to be.
_MOST = 0.6
# One id in a hundred passes a CPF's check, so bare numbers count only when this many different ones do.
_ENOUGH_NUMBERS = 3


@dataclass(frozen=True)
class TableColumn:
    """A column to be judged."""

    name: str
    type: RoughType = "text"
    # It is a foreign key.
    refers: bool = False
    # Some of its values, as text, without NULLs.
    sample: Sequence[str] = ()


@dataclass(frozen=True)
class Verdict:
    """Why a column is personal."""

    # The likeliest comes first. A kind need not be built in: `salary` is only for `scan` to suggest.
    kinds: tuple[str, ...]
    # `label` needs no sample. `free text` is not itself of a kind, but has values of these kinds in it.
    basis: Literal["label", "content", "free text"]
    reason: str

    @property
    def kind(self) -> str:
        return self.kinds[0]


def judge(table: str, columns: Sequence[TableColumn], masker: Masker | None = None) -> dict[str, Verdict]:
    """The personal columns, by name. `table` is without its schema, and samples are read only with a `masker`."""
    plain = [column for column in columns if column.type != "boolean" and not column.refers]
    of_people = is_about_people(table, (column.name for column in plain))
    verdicts = {}
    for column in plain:
        labels = [label for label in labels_of(column.name) if _fits(label, column.type)]
        verdict = _by_label(labels, of_people) or (masker and _by_content(column, masker))
        if verdict:
            verdicts[column.name] = verdict
    return verdicts


def _fits(label: Label, type_: RoughType) -> bool:
    if type_ == "time":
        return label.kind == "birthdate"
    return type_ != "number" or label.shape not in ("name", "street", "email")


def _kinds(labels: Iterable[Label]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label.kind for label in labels))


def _by_label(labels: Sequence[Label], of_people: bool) -> Verdict | None:
    if kinds := _kinds(label for label in labels if label.strength == Strength.SURE):
        return Verdict(kinds, "label", "its name")
    if of_people and (kinds := _kinds(label for label in labels if label.strength == Strength.AMONG_PEOPLE)):
        return Verdict(kinds, "label", "its name, in a table about people")
    return None


def _by_content(column: TableColumn, masker: Masker) -> Verdict | None:
    values = {value.strip().encode(errors="replace") for value in column.sample}
    values = {value for value in values if not is_placeholder(value)}
    whole, inside = Counter[str](), Counter[str]()
    for value in values:
        if value.isdigit():
            whole["cpf"] += len(values) >= _ENOUGH_NUMBERS and 7 <= len(value) <= 11 and is_cpf(value.zfill(11))
            continue
        found = masker.find(value)
        whole.update({kind for start, end, kind in found if end - start == len(value)})
        inside.update({kind for _, _, kind in found})
    for kind, count in whole.most_common(1):
        if count >= _MOST * len(values):
            return Verdict((kind,), "content", f"{count} of {len(values)} sampled values")
    if inside:
        kinds = tuple(kind for kind, _ in inside.most_common())
        return Verdict(kinds, "free text", f"free text, with {', '.join(kinds)} in some sampled values")
    return None
