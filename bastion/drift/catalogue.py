"""A database's catalogue as the bastion remembers it. It has names and types, and no values."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from protocols.contract import FieldMasks
from protocols.contract.tables import Table, TableColumn

TableName = tuple[str, str]


class ColumnName(NamedTuple):
    """A column's full name."""

    schema: str
    table: str
    column: str

    def __str__(self) -> str:
        return ".".join(self)


class FormerName(NamedTuple):
    """A name that a column had before."""

    name: ColumnName
    # The server's ids show it. Otherwise it was inferred.
    is_certain: bool
    # An alert has said that the column went from this name to its present one.
    alerted: bool = False


@dataclass(frozen=True)
class KnownTable:
    """A table as it was last seen, with the former names of its columns."""

    table: Table
    # The tables that it inherits from, at any depth.
    parents: tuple[TableName, ...] = ()
    former: Mapping[str, tuple[FormerName, ...]] = field(default_factory=dict)

    @property
    def name(self) -> TableName:
        return self.table.schema, self.table.name

    @cached_property
    def shape(self) -> tuple[tuple[str, str], ...]:
        """The names and types of its columns, which a dump and restore keeps."""
        return tuple((column.name, column.type) for column in self.table.columns)


@dataclass(frozen=True)
class DeclaredRename:
    """A rename that a statement was about to make, and that no listing has shown yet."""

    # The renames of one statement share it.
    key: str
    made: float
    before: Table
    after: KnownTable


@dataclass(frozen=True)
class Catalogue:
    """All that is remembered of one target."""

    tables: tuple[KnownTable, ...] = ()
    # Tables with listed columns that have disappeared, the latest first. One may return, as during a restore.
    missing: tuple[KnownTable, ...] = ()
    origin: str = ""
    # The policy's fields when former names were last forgotten. None if the database has never been listed.
    fields: FieldMasks | None = None
    declared: tuple[DeclaredRename, ...] = ()

    @cached_property
    def by_id(self) -> dict[str, KnownTable]:
        return {each.table.id: each for each in (*self.missing, *self.tables) if each.table.id}

    @cached_property
    def _by_name(self) -> dict[TableName, KnownTable]:
        every = (*self.missing, *self.tables)
        return {folded(each.name): each for each in every} | {each.name: each for each in every}

    def named(self, name: TableName) -> KnownTable | None:
        """A server may take a name in any case, and list it in one."""
        return self._by_name.get(name) or self._by_name.get(folded(name))


def folded(name: TableName) -> TableName:
    return name[0].lower(), name[1].lower()


def encoded(catalogue: Catalogue) -> dict[str, Any]:
    fields = catalogue.fields or FieldMasks()
    return {
        "tables": [(each.table, each.parents, each.former) for each in catalogue.tables],
        "missing": [(each.table, each.parents, each.former) for each in catalogue.missing],
        "declared": [
            (each.key, each.made, each.before, each.after.table, each.after.parents, each.after.former)
            for each in catalogue.declared
        ],
        "origin": catalogue.origin,
        "masked": fields.masked,
        "subjects": fields.subjects,
    }


def decoded(body: Mapping[str, Any]) -> Catalogue:
    fields = FieldMasks(tuple(map(tuple, body["masked"])), subjects=tuple(body["subjects"]))
    tables, missing = (tuple(_known(*each) for each in body[key]) for key in ("tables", "missing"))
    declared = (
        DeclaredRename(key, made, _table(old), _known(*new)) for key, made, old, *new in body.get("declared", ())
    )
    return Catalogue(tables, missing, body["origin"], fields, tuple(declared))


def _table(table: list[Any]) -> Table:
    schema, name, columns, *rest = table
    return Table(schema, name, tuple(TableColumn(*column) for column in columns), *rest)


def _known(table: list[Any], parents: list[Any], former: Mapping[str, Any]) -> KnownTable:
    return KnownTable(
        _table(table),
        tuple(map(tuple, parents)),
        {own: tuple(FormerName(ColumnName(*old), *flags) for old, *flags in names) for own, names in former.items()},
    )
