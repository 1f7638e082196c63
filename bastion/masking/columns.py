"""Which of a table's columns are personal, by their names and, where there is a sample, by their content.

`detect` asks with names alone, `check --connect` too, and `scan` with a sample. No reason quotes a value.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

from bastion.masking.detectors.name import is_full_name
from bastion.masking.detectors.numbers import NUMBER_SHAPES
from bastion.masking.engine import Masker
from bastion.masking.labels import Label, Strength, is_about_people, is_about_things, labels_of
from bastion.masking.labels.placeholders import is_placeholder
from bastion.masking.labels.reading import PEOPLE, is_about_premises, subject_of
from bastion.masking.labels.words import unaccented, vocabulary, words_of
from bastion.masking.suggestions import Suggester
from bastion.masking.uniform_columns import uniform_kind
from protocols.contract import RoughType

# This share of the sampled values must be of a kind for the column to be.
_MOST = 0.6
# Titles and descriptions mention people too, so free text counts for its names only if this share of it has one.
_OFTEN = 0.2
# By shape, how many different bare numbers must pass its check. One id in a hundred passes a CPF's, and one in ten
# a card's. Any other shape needs a label.
_ENOUGH_NUMBERS = {"cpf": 3, "cnpj": 3, "cns": 5, "card": 5, "pis": 6}
_ENOUGH_NAMES = 3
# Columns that are called only this are read with their table's name: `phones.number`.
_GENERIC = frozenset(
    {"number", "numero", "num", "nr", "value", "valor", "line", "linha", "linea", "hash", "account", "token"}
)
_PARTS_OF_A_NAME = frozenset({("first",), ("middle",), ("last",), ("maiden",), ("paterno",), ("materno",)})
# A table that is named for one of these, and has a column for the patient, tells of their health in `_FINDINGS`.
_CLINICAL = vocabulary("observation observations procedure procedures exam exams exame exames examen examenes")
_FINDINGS = frozenset(
    map(words_of, ["code", "description", "value", "result", "código", "descrição", "descripción", "resultado"])
)
# These say a kind only in a table that has a street address.
_BESIDE_A_STREET = {
    **dict.fromkeys(map(words_of, ("numero", "numero_casa", "district", "distrito", "suburb")), "address"),
    **dict.fromkeys(map(words_of, ("ship_name", "shipping_name", "ship_to_name", "bill_to_name", "recipient")), "name"),
}
_NEVER_NUMBERS = frozenset({"name", "street", "email"})
_OF_PREMISES = frozenset({"address", "cep", "phone", "email", "city", "location"})
# These lead to a person in any table, as in a log.
_WHOEVER_HAS_IT = frozenset({"ip_address", "license_plate"})
_GENERATED = re.compile(rb"(?=.*\d)(?=.*[A-Za-z])[\w+/=.$~-]{20,}")
_UUID = re.compile(rb"(?i)[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}")


@dataclass(frozen=True)
class TableColumn:
    """A column to be judged."""

    name: str
    type: RoughType = "text"
    # It is a foreign key.
    refers: bool = False
    # Some of its values, as text, without NULLs.
    sample: Sequence[str] = field(default=(), repr=False)


@dataclass(frozen=True)
class Verdict:
    """Why a column is personal."""

    # The likeliest comes first. A kind need not be built in: `salary` is only for `scan` to suggest.
    kinds: tuple[str, ...]
    # `label` needs no sample. `free text` is not itself of a kind, but has values of these kinds in it.
    # `detect` never masks by a `guess`.
    basis: Literal["label", "content", "free text", "guess"]
    reason: str
    # The sampled values that showed it.
    evidence: Collection[bytes] = field(default=(), repr=False, compare=False)

    @property
    def kind(self) -> str:
        return self.kinds[0]


@dataclass(frozen=True)
class _Table:
    """What a table's name and its columns' names say of it."""

    of_people: bool
    has_street: bool
    of_things: bool
    of_premises: bool
    of_patients: bool


def judge(
    table: str, columns: Sequence[TableColumn], masker: Masker | None = None, *, guess: bool = False
) -> dict[str, Verdict]:
    """The personal columns, by name. `table` is without its schema, and samples are read only with a `masker`.

    With `guess`, a column may be reported on grounds that are too weak to mask it.
    """
    labelled = [(column, _labels(table, column)) for column in columns if column.type != "boolean"]
    of_people = is_about_people(table, (column.name for column, labels in labelled if labels or not column.refers))
    of_things = not of_people and is_about_things(table)
    has_street = any(label.shape == "street" for _, labels in labelled for label in labels)
    about = _Table(
        of_people, has_street, of_things, of_things and is_about_premises(table), _is_clinical(table, columns)
    )
    verdicts = {}
    for column, labels in labelled:
        verdict = _by_label(about, column, labels)
        if not verdict and masker and column.sample:
            verdict = _by_content(about, column, labels, masker)
        if verdict:
            verdicts[column.name] = verdict
    if guess:
        suggester = Suggester(table, columns, of_people=of_people)
        for column in columns:
            known = verdicts.get(column.name)
            if (not known or known.basis == "free text") and (verdict := _suggested(suggester, column)):
                verdicts[column.name] = verdict
    return verdicts


def _is_clinical(table: str, columns: Sequence[TableColumn]) -> bool:
    is_named = "health" in _kinds(labels_of(table)) or not _CLINICAL.isdisjoint(words_of(table)[-1:])
    return is_named and any(word in ("patient", "paciente") for each in columns for word in words_of(each.name))


def _labels(table: str, column: TableColumn) -> list[Label]:
    labels = labels_of(column.name)
    if not labels and (words := words_of(column.name)) and _GENERIC.issuperset(words):
        labels = tuple(label for label in labels_of(f"{table}_{column.name}") if label.strength == Strength.SURE)
    elif (not labels or labels[0].strength == Strength.BY_VALUE) and subject_of(table) in PEOPLE:
        labels = _without_prefix(subject_of(table), column.name) or labels
    return [label for label in labels if _fits(label, column)]


def _without_prefix(subject: str, name: str) -> tuple[Label, ...]:
    """Some schemas put the start of a table's name in each of its columns: `pac_nombre`, `nomealu`."""
    plain = unaccented(name).lower()
    for size in range(len(subject), 2, -1):
        rest = plain.removeprefix(subject[:size]).removesuffix(subject[:size])
        if rest != plain and (labels := labels_of(rest)) and labels[0].strength > Strength.BY_VALUE:
            return labels
    return ()


def _fits(label: Label, column: TableColumn) -> bool:
    """A foreign key is a row's id, unless people are keyed by a number or an address of their own."""
    if column.refers:
        is_own_key = label.shape in ("cpf", "cns", "ssn", "document") or (label.kind, column.type) == ("email", "text")
        return is_own_key and label.strength == Strength.SURE
    if column.type == "time":
        return label.kind == "birthdate"
    # A `condition` that is a number is a status.
    is_status = label.kind == "health" and label.strength < Strength.SURE
    return column.type != "number" or not (label.shape in _NEVER_NUMBERS or is_status)


def _kinds(labels: Iterable[Label]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(label.kind for label in labels))


def _by_label(table: _Table, column: TableColumn, labels: Sequence[Label]) -> Verdict | None:
    words, is_plain = words_of(column.name), not column.refers and column.type != "time"
    if table.of_premises and PEOPLE.isdisjoint(words):
        labels = [label for label in labels if label.kind not in _OF_PREMISES]
    if table.of_things:
        labels = [label for label in labels if label.kind != "gender"]
    if kinds := _kinds(label for label in labels if label.strength == Strength.SURE and label.kind != "city"):
        return Verdict(kinds, "label", "its name")
    likely = [label for label in labels if label.strength > Strength.BY_VALUE]
    if table.has_street and not table.of_premises:
        kinds = _kinds(label for label in likely if label.kind in ("address", "cep", "city", "location"))
        if is_plain and not kinds and (kind := _BESIDE_A_STREET.get(words)):
            kinds = (kind,)
        if kinds:
            return Verdict(kinds, "label", "its name, beside a street address")
    if not table.of_premises and (kinds := _kinds(label for label in likely if label.kind in _WHOEVER_HAS_IT)):
        return Verdict(kinds, "label", "its name")
    if table.of_patients and is_plain and words in _FINDINGS:
        return Verdict(("health",), "label", "its name, in a table of patients' records")
    if table.of_people and is_plain and column.type == "text" and words in _PARTS_OF_A_NAME:
        return Verdict(("name",), "label", "its name, in a table about people")
    # Without a street, a city singles out nobody.
    if table.of_people and (kinds := _kinds(label for label in likely if label.kind != "city")):
        return Verdict(kinds, "label", "its name, in a table about people")
    return None


def _suggested(suggester: Suggester, column: TableColumn) -> Verdict | None:
    found = suggester.suggest(column)
    if not found or (found.only_while_empty and column.sample):
        return None
    return Verdict((found.kind,), "guess", found.reason)


def _by_content(table: _Table, column: TableColumn, labels: Sequence[Label], masker: Masker) -> Verdict | None:
    values = {value.strip().encode(errors="replace") for value in column.sample}
    values = {value for value in values if not is_placeholder(value)}
    shapes = {label.shape: label.kind for label in labels}
    whole, inside = defaultdict[str, set[bytes]](set), defaultdict[str, set[bytes]](set)
    for value in values:
        found = [] if value.isdigit() or column.type == "number" else masker.find(value)
        for kind in {*_whole_kinds(value, shapes, len(values)), *(k for i, j, k in found if j - i == len(value))}:
            whole[kind].add(value)
        for _, _, kind in found:
            inside[kind].add(value)
    # Streets, schools and films are named after people.
    if table.of_things and PEOPLE.isdisjoint(words_of(column.name)):
        whole.pop("name", None)
        inside.pop("name", None)
    if len(whole["name"]) < _ENOUGH_NAMES and "name" not in shapes:
        del whole["name"]
    for kind in sorted(whole, key=lambda kind: (kind not in shapes.values(), -len(whole[kind]), kind)):
        if whole[kind] and len(whole[kind]) >= _MOST * len(values):
            return Verdict((kind,), "content", f"{len(whole[kind])} of {len(values)} sampled values", whole[kind])
    names = ("name" in shapes or not labels) and not (table.of_things and PEOPLE.isdisjoint(words_of(column.name)))
    if alike := uniform_kind(values, inside, names=names, of_people=table.of_people):
        reason = f"{len(alike[1])} of {len(values)} sampled values, and the rest have the same form"
        return Verdict(alike[:1], "content", reason, alike[1])
    if len(inside["name"]) < max(_OFTEN * len(values), _ENOUGH_NAMES):
        del inside["name"]
    # Among codes and references, a few pass some check by chance.
    evidence = {value for kind, those in inside.items() for value in those if b" " in value or _is_telling(kind, value)}
    if not evidence:
        return None
    kinds = tuple(sorted((kind for kind in inside if inside[kind] & evidence), key=lambda k: (-len(inside[k]), k)))
    reason = f"free text, with {', '.join(kinds)} in {len(evidence)} of {len(values)} sampled values"
    return Verdict(kinds, "free text", reason, evidence)


def _is_telling(kind: str, value: bytes) -> bool:
    return kind in ("email", "secret") or re.search(rb"\d{3}\.\d{3}-\d|[+(]\d|=", value) is not None


def _whole_kinds(value: bytes, shapes: dict[str, str], count: int) -> Iterable[str]:
    """What a whole value is, beyond what the detectors say. `shapes` are those that the column's name hints at."""
    if value.removesuffix(b".0").isdigit():
        yield from (shape for shape, enough in _ENOUGH_NUMBERS.items() if count >= enough and _passes(shape, value))
    elif is_full_name(value):
        yield "name"
    yield from (kind for shape, kind in shapes.items() if shape in NUMBER_SHAPES and NUMBER_SHAPES[shape](value))
    if "password" in shapes and _GENERATED.fullmatch(value) and not _UUID.fullmatch(value):
        yield "secret"


def _passes(shape: str, number: bytes) -> bool:
    """Under no label, a number that has lost more than a few zeros is more likely a count."""
    return len(number) >= 9 and NUMBER_SHAPES[shape](number)
