"""What a statement stores, from the parts of it that give the values to the values themselves."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, filterfalse
from typing import Any

from protocols.contract import Cells, Write
from protocols.sql.ir import Constant, Parameter
from protocols.transport.pacing import batches
from protocols.transport.scanning import WINDOW, search


class LazyCells(Sequence[bytes | None]):
    """Very many values, which are made each time that they are read, so that they never all take room at once."""

    def __init__(self, make: Callable[[], Iterable[bytes | None]], count: int | None = None) -> None:
        self._make = make
        self._count = sum(map(len, batches(make()))) if count is None else count

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes | None]:
        return iter(self._make())

    def __getitem__(self, index: Any) -> Any:
        return list(self)[index]


Part = Constant | Parameter
# The text of the literals at some places in a statement, or with None of all of them. For one that has repeats, which
# were left out of the analysis, it gives its value and theirs.
Literals = Callable[[Collection[int] | None], Mapping[int, str | LazyCells]]

NULL = Constant(null=True)
_NULL_ELEMENT = re.compile(rb"[{,] ?NULL[,}]", re.IGNORECASE)
_BRACE = ord("{")
# What an export, or a client that has no NULL, writes for one. No date or number is spelt so.
_SPELT_NULL = (b"", b"NULL", b"None", b"\\N")


@dataclass(frozen=True)
class PlannedWrite:
    """A `Write` whose values are still constants and parameters of a statement."""

    write: Write
    # The parts that go into the values. None means every literal and parameter.
    parts: frozenset[Part] | None = frozenset()
    # The parts that make a value NULL if they are NULL. None means every field of a file.
    nulls: frozenset[Part] | None = frozenset()

    def filled(self, arguments: Mapping[Parameter, tuple[frozenset[Part], frozenset[Part]]]) -> "PlannedWrite":
        """Replaces each parameter by the parts, and the nulls, of the argument that EXECUTE gives it."""

        def given(parts: frozenset[Part], side: int) -> frozenset[Part]:
            filled = (arguments[part][side] for part in parts if isinstance(part, Parameter) and part in arguments)
            return frozenset[Part](part for part in parts if isinstance(part, Constant)).union(*filled)

        if self.parts is None:
            return self
        return PlannedWrite(self.write, given(self.parts, 0), given(self.nulls or frozenset(), 1))


# The write of a statement that is not understood, or that does not say which columns its values are for.
ANYTHING = PlannedWrite(Write("a value in this statement", (), table="?"), None)


def merge_writes(stored: Sequence[PlannedWrite]) -> PlannedWrite:
    """Merges several writes to one place."""

    def union(sets: Sequence[frozenset[Part] | None]) -> frozenset[Part] | None:
        return None if None in sets else frozenset[Part]().union(*filter(None, sets))

    return PlannedWrite(stored[0].write, union([each.parts for each in stored]), union([each.nulls for each in stored]))


def values_of(parts: Iterable[Part] | None, literals: Literals, parameters: Sequence[Cells]) -> dict[Part | int, Cells]:
    """Returns the values of the parameters, of NULL, and of the literals among `parts`. None means every literal."""
    places = None if parts is None else {p.place for p in parts if isinstance(p, Constant) and p.place is not None}
    texts = literals(places) if places is None or places else {}
    known: dict[Part | int, Cells] = {
        place: [text.encode(errors="replace")] if isinstance(text, str) else text for place, text in texts.items()
    }
    return known | {Parameter(number): cells for number, cells in enumerate(parameters, 1)} | {NULL: [None]}


def pick(known: Mapping[Part | int, Cells], parts: Iterable[Part]) -> Cells:
    keys = (part.place if isinstance(part, Constant) and part.place is not None else part for part in parts)
    return _joined([known.get(key, ()) for key in keys])


def _joined(columns: Collection[Cells]) -> Cells:
    if LazyCells in map(type, columns):
        return LazyCells(partial(chain.from_iterable, columns), sum(map(len, columns)))
    return [value for cells in columns for value in cells]


def writes_of(stored: Sequence[PlannedWrite], literals: Literals, parameters: Sequence[Cells]) -> tuple[Write, ...]:
    """`parameters` has the values of each: one for an execution, or a column of them for rows that are loaded."""
    everything = any(each.parts is None for each in stored)
    known = values_of(None if everything else (p for each in stored for p in each.parts or ()), literals, parameters)
    values = partial(pick, known)
    writes, parameters_given = [], [Parameter(number) for number in range(1, len(parameters) + 1)]
    for each in stored:
        write = each.write
        given = _joined(known.values()) if each.parts is None else values(each.parts)
        if write.how == "delete":
            make = partial(_keys, given)
        else:
            nullable = values(each.nulls if each.nulls is not None else parameters_given)
            make = partial(_with_null, given, _nulls(nullable, spelt=write.resolved and write.column.form == "other"))
        found: Cells = list(make()) if isinstance(given, list) else LazyCells(make)
        if found or write.how in ("delete", "erase", "empty", "drop") or write.sources:
            writes.append(replace(write, values=found))
    return tuple(writes)


def _keys(values: Cells) -> Iterable[bytes | None]:
    return (item for value in values if value for item in array_items(value))


def _with_null(values: Cells, nulls: set[bytes | None]) -> Iterable[bytes | None]:
    """One None stands for all the `nulls`."""
    return chain([None] if nulls else [], filterfalse({None, *nulls}.__contains__, values))


def _nulls(values: Cells, *, spelt: bool) -> set[bytes | None]:
    """Returns the values that are NULL, counting an array that has a NULL element."""
    nulls = {None, *(_SPELT_NULL if spelt else ())}.intersection(values)
    return nulls or ({None} if any(_has_null(value) for value in values if value and value[0] == _BRACE) else nulls)


def _has_null(array: bytes) -> bool:
    return search(_NULL_ELEMENT, array) is not None


def array_items(value: bytes) -> Iterator[bytes]:
    """The items of an array as PostgreSQL writes one, or else the value itself."""
    if value[:1] + value[-1:] != b"{}":
        yield value
        return
    at = 1
    while at < len(value):
        end = value.find(b",", at + WINDOW) % len(value)
        yield from (item.strip(b'"') for item in value[at:end].split(b","))
        at = end + 1
