from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from protocols.contract import Column, MaskedPath
from protocols.sql import ir
from protocols.sql.detection.tables import Copy, JudgedTable

UNKNOWN_SOURCE = Column(judged_by="content")


@dataclass(frozen=True, eq=False)
class Detection:
    """Where one statement puts the values of detected columns."""

    columns: tuple[Column, ...] = ()
    # It stands for the columns that are not among those. With None, there are no others, and those are in order.
    rest: Column | None = UNKNOWN_SOURCE
    # The constants and parameters that are bound for detected columns. None means all of them.
    hidden: frozenset[ir.Constant | ir.Parameter] | None = frozenset()
    # As in `Lineage`.
    sought: frozenset[tuple[str, ir.Constant | ir.Parameter]] = frozenset()
    confined: frozenset[tuple[int, str]] = frozenset()
    # The names of the detected columns in its tables, whose values an error could quote.
    involved: frozenset[str] = frozenset()
    copies: tuple[Copy, ...] = ()
    # The tables that it goes by, each with the columns that it shows, and `KnownTables.generation` at the time.
    tables: tuple[tuple[JudgedTable, Collection[str]], ...] = field(default=(), repr=False)
    generation: int = 0
    # It has a name that the catalogue lacks, perhaps because that is out of date.
    unresolved: bool = False
    # The kinds that it may put into the session's variables.
    escaped: frozenset[str] = frozenset()
    # The kinds that the session's settings may have after it.
    settings: frozenset[str] = frozenset()
    # As `KnownTables.stored`.
    stored: Callable[[str, str], frozenset[MaskedPath] | None] = field(default=lambda table, column: None, repr=False)

    def applied(self, listed: Sequence[Column], names: Sequence[str] | None = None) -> list[Column]:
        """Adds to a result's masks for listed fields. `names` are the columns' names, if the server gave them."""
        if self.rest is None and len(self.columns) == len(listed):
            found = [
                column if column.name.lower() in ("", name.lower()) else replace(column, judged_by="content")
                for column, name in zip(self.columns, names or [each.name for each in self.columns], strict=True)
            ]
        else:
            found = [replace(self._named(name), stored=None) for name in names or [""] * len(listed)]
        return list(map(_merged, listed, found))

    def _named(self, name: str) -> Column:
        same = [each for each in self.columns if name and each.name.lower() == name.lower()]
        if len(same) == 1 and not (self.rest and self.rest.kinds):
            return same[0] if same[0].kinds else replace(same[0], judged_by="content")
        possible = [*same, *(each for each in self.columns if not (name and each.name)), self.rest or UNKNOWN_SOURCE]
        kinds = frozenset(kind for each in possible for kind in _all_kinds(each))
        return replace(self.rest or UNKNOWN_SOURCE, kinds=kinds, derived=bool(kinds), detected=bool(kinds))


def computed_from(kinds: frozenset[str]) -> Column:
    """A column that may come of any of these kinds."""
    return replace(UNKNOWN_SOURCE, kinds=kinds, derived=bool(kinds), detected=bool(kinds))


def _all_kinds(column: Column) -> frozenset[str]:
    return column.kinds.union(kind for _, kind in column.paths)


def _merged(listed: Column, found: Column) -> Column:
    """A listed field keeps its own kind and style, unless something else is mixed with it."""
    if listed.kinds:
        return replace(listed, kinds=listed.kinds | _all_kinds(found)) if listed.derived else listed
    if listed.paths and found.kinds:
        return replace(listed, kinds=_all_kinds(listed) | found.kinds, paths=(), derived=found.derived)
    if listed.paths:
        return replace(listed, paths=tuple(sorted({*listed.paths, *found.paths})))
    named = replace(found, name=listed.name or found.name, origins=found.origins or listed.origins)
    return replace(named, subject=listed.subject, subject_keys=listed.subject_keys)
