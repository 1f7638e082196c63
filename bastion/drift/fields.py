"""Compares a catalogue with the policy's fields: which renames they have yet to follow, and which to forget."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase

from bastion.drift.catalogue import Catalogue, ColumnName, FormerName, KnownTable, TableName
from bastion.policy.snapshot import ConfigSnapshot
from protocols.contract import FieldMasks
from protocols.contract.tables import TableColumn
from protocols.sql.schema import Attribute
from protocols.sql.values import stored


@dataclass(frozen=True, order=True)
class Match:
    """A field of the policy that applies to a column."""

    field: str
    # It is empty for a field of `[subjects]`.
    kind: str
    # The keys that it masks in a JSON column. With none, it is about the whole column.
    keys: tuple[str, ...]

    def covers(self, other: "Match") -> bool:
        return self.kind == other.kind and self.keys in ((), other.keys)


@dataclass(frozen=True, order=True)
class Rename:
    """A field that applied to a column under a former name, and that the policy lacks for its present one."""

    name: ColumnName
    former: FormerName
    match: Match

    def pattern(self, *, with_schema: bool) -> str:
        """The field for the present name. A dot in a name cannot be written, so any character stands for it."""
        parts = (re.sub(r"[*?[]", r"[\g<0>]", part.lower()).replace(".", "?") for part in self.name[not with_schema :])
        return ".".join((*parts, *self.match.keys))


def fields_of(snapshot: ConfigSnapshot, name: str) -> FieldMasks:
    """The fields that apply to a target's tables, for any user."""
    target = snapshot.settings.targets.get(name)
    if target is None or not target.has_tables:
        return FieldMasks()
    masks = snapshot.policy.masks_on(name, target.labels)
    masked = sorted({pair for mask in masks for pair in mask.fields.items()})
    return FieldMasks(tuple(masked), subjects=tuple(snapshot.policy.subjects))


class FieldMatcher:
    """The matcher of some fields against columns. It remembers which fields each column's bare name could match."""

    def __init__(self, fields: FieldMasks) -> None:
        self.fields = fields
        self.listed = (*fields.masked, *((field, "") for field in fields.subjects))
        self._by_column: dict[str, list[tuple[str, str]]] = {}

    def matches(self, name: ColumnName, parents: Iterable[TableName], *, is_json: bool) -> list[Match]:
        if (possible := self._by_column.get(name.column)) is None:
            possible = self._by_column[name.column] = [
                (field, kind)
                for field, kind in self.listed
                if any(fnmatchcase(name.column.lower(), part) for part in field.split(".")[1:3])
            ]
        found = []
        for field, kind in possible:
            column = Attribute(name.column, "json" if is_json else "text")
            value = stored(FieldMasks(((field, "listed"),)), (name[:2], *parents), column)
            found += [Match(field, kind, keys) for keys in ([()] if value.kinds else [keys for keys, _ in value.paths])]
        return found

    def present(self, table: KnownTable, column: TableColumn) -> list[Match]:
        return self.matches(ColumnName(*table.name, column.name), table.parents, is_json=column.is_json)

    def renames(self, table: KnownTable) -> Iterator[Rename]:
        for column in table.table.columns if table.former else ():
            present = self.present(table, column)
            for former in table.former.get(column.name, ()):
                for match in self.matches(former.name, table.parents, is_json=column.is_json):
                    if not any(each.covers(match) for each in present):
                        yield Rename(ColumnName(*table.name, column.name), former, match)

    def is_listed(self, table: KnownTable) -> bool:
        """Whether a field applies to any of its columns, under a present or a former name."""
        return any(self.present(table, column) for column in table.table.columns) or any(self.renames(table))


def renamed_fields(catalogue: Catalogue, listed: FieldMasks) -> FieldMasks:
    """A field for each column that is masked only under a former name."""
    matcher = FieldMatcher(listed)
    renames = (rename for table in catalogue.tables for rename in matcher.renames(table) if rename.match.kind)
    return FieldMasks(tuple((rename.pattern(with_schema=True), rename.match.kind) for rename in renames))


def forgetting(catalogue: Catalogue, matcher: FieldMatcher) -> Catalogue:
    """Without the former names that these fields do not need, since they have followed them or been dropped."""
    earlier = FieldMatcher(catalogue.fields or FieldMasks())

    def is_meant(former: FormerName, table: KnownTable) -> bool:
        # A field that was written after the rename means the column that has that name today.
        holder = catalogue.named(former.name[:2])
        is_taken = holder is not None and any(each.name == former.name.column for each in holder.table.columns)
        return not is_taken or bool(earlier.matches(former.name, table.parents, is_json=True))

    def trimmed(table: KnownTable) -> KnownTable:
        if not table.former:
            return table
        meant = {own: tuple(each for each in names if is_meant(each, table)) for own, names in table.former.items()}
        needed = {rename.name.column for rename in matcher.renames(replace(table, former=meant))}
        return replace(table, former={own: names for own, names in meant.items() if own in needed})

    missing = tuple(filter(matcher.is_listed, map(trimmed, catalogue.missing)))
    return replace(catalogue, tables=tuple(map(trimmed, catalogue.tables)), missing=missing, fields=matcher.fields)


def restoring(catalogue: Catalogue, own: Catalogue, matcher: FieldMatcher) -> Catalogue:
    """With those former names of `own` that these fields need, and that a node with another policy has forgotten."""

    def restored(table: KnownTable) -> KnownTable:
        if (known := own.named(table.name)) is None or not known.former:
            return table
        needed = {rename.name.column for rename in matcher.renames(known)} & dict(table.shape).keys()
        return replace(table, former={**{column: known.former[column] for column in needed}, **table.former})

    return replace(catalogue, tables=tuple(map(restored, catalogue.tables)))


def announcing(catalogue: Catalogue, matcher: FieldMatcher) -> tuple[Catalogue, list[Rename]]:
    """The renames that no alert has told of, and the catalogue in which one has."""
    fresh = {rename for table in catalogue.tables for rename in matcher.renames(table) if not rename.former.alerted}
    told = {(rename.name, rename.former) for rename in fresh}

    def marked(table: KnownTable) -> KnownTable:
        former = {
            own: tuple(
                each._replace(alerted=True) if (ColumnName(*table.name, own), each) in told else each for each in names
            )
            for own, names in table.former.items()
        }
        return replace(table, former=former) if former else table

    return replace(catalogue, tables=tuple(map(marked, catalogue.tables))), without_inherited(fresh, catalogue)


def without_inherited(renames: Iterable[Rename], catalogue: Catalogue) -> list[Rename]:
    """The field for a table covers its partitions, so theirs need not be told."""
    every = sorted(renames)
    needs = {(rename.name, rename.match) for rename in every}

    def is_inherited(rename: Rename) -> bool:
        table = catalogue.named(rename.name[:2])
        parents = table.parents if table else ()
        return any((ColumnName(*parent, rename.name.column), rename.match) in needs for parent in parents)

    return [rename for rename in every if not is_inherited(rename)]
