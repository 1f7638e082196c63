"""How a handler describes a database's tables, so that the core can tell when a masked column has been renamed."""

from typing import NamedTuple


class TableColumn(NamedTuple):
    """A column of a table or a view."""

    # In a table that has an id, the column keeps this number for life. In any other it is the column's position.
    number: int
    name: str
    type: str
    is_json: bool = False


class Table(NamedTuple):
    """A table or a view as the catalogue lists it. Tuples are quick to hash, which each statement relies on."""

    schema: str
    name: str
    columns: tuple[TableColumn, ...]
    is_view: bool = False
    # What the server knows it by under any name, if the server tells that.
    id: str = ""


class TableUse(NamedTuple):
    """A table that a statement uses, with the tables below it and their other parents, whose masks it shares."""

    table: Table
    relative_ids: frozenset[str] = frozenset()
    relative_names: frozenset[tuple[str, str]] = frozenset()


class Listing(NamedTuple):
    """All the tables that one login can see."""

    tables: tuple[Table, ...]
    # Each table's id, with the id of a table that it inherits from.
    parents: tuple[tuple[str, str], ...] = ()
    # Ids can be compared only between listings that have the same origin.
    origin: str = ""
    # Whether every login sees the same.
    is_whole: bool = False


class TableRename(NamedTuple):
    """The new names that one statement gives to a table and its columns."""

    old: tuple[str, str]
    new: tuple[str, str]
    # Each is a column's old name and its new one.
    columns: tuple[tuple[str, str], ...] = ()
