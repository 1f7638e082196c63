"""Renames that are made through the bastion. Each is saved before the server gets it, so nothing is inferred.

Until a listing shows that a rename has happened, or its statement is known to have failed, the columns are masked
under both their names.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from bastion.drift.catalogue import Catalogue, ColumnName, DeclaredRename, FormerName, KnownTable, TableName, folded
from protocols.contract.tables import Listing, Table, TableRename

# A statement may outlive its session, and nobody then hears how it ended. None runs for as long as this.
KEPT_SECONDS = 7 * 86_400


def renamed(known: KnownTable, rename: TableRename) -> KnownTable:
    """The table as it will be."""
    names, former, columns = dict(rename.columns), dict[str, tuple[FormerName, ...]](), []
    for column in known.table.columns:
        if column.name in names.values() and column.name not in names:
            # Either the statement drops it, or it fails.
            continue
        was, now = ColumnName(*known.name, column.name), ColumnName(*rename.new, names.get(column.name, column.name))
        earlier = known.former.get(column.name, ())
        if was != now:
            moved = (each._replace(alerted=False) for each in earlier if each.name != now)
            earlier = (*moved, FormerName(was, True))
        former |= {now.column: earlier} if earlier else {}
        columns.append(column._replace(name=now.column))
    return KnownTable(Table(*rename.new, tuple(columns), *known.table[3:]), known.parents, former)


def with_former_names(known: KnownTable, sources: Iterable[KnownTable]) -> KnownTable:
    """Adds the former names that other accounts of this same table give."""
    for source in sources:
        if source.table.id != known.table.id or folded(source.name) != folded(known.name):
            continue
        former = dict(known.former)
        for column in _shared_columns(source.table, known.table) & source.former.keys():
            names = {each.name: each for each in (*source.former[column], *former.get(column, ()))}
            former[column] = tuple(names.values())
        known = replace(known, former=former)
    return known


def _shared_columns(one: Table, other: Table) -> set[str]:
    first, second = ({(bool(one.id) and c.number, c.name) for c in table.columns} for table in (one, other))
    return {name for _, name in first & second}


def settling(
    catalogue: Catalogue, listings: Sequence[Listing], outcomes: Mapping[str, bool], now: float
) -> tuple[Catalogue, list[KnownTable]]:
    """The catalogue after the renames that these listings show, and the tables that those made.

    `outcomes` says, by their keys, which statements had succeeded or failed before the listings began.
    """
    seen = {table[:2]: table for listing in listings for table in listing.tables} if catalogue.declared else {}
    seen = {folded(name): table for name, table in seen.items()} | seen
    done, waiting = [], []
    for each in catalogue.declared:
        is_old = now - each.made > KEPT_SECONDS
        if _is_shown(each, seen, is_over=outcomes.get(each.key, False) or is_old):
            done.append(each)
        elif outcomes.get(each.key, True) and not is_old:
            waiting.append(each)
    tables = {each.name: each for each in catalogue.tables}
    exact = [each for each in done if not each.before.id and _is_known(each.before, tables)]
    after = {}
    for each in exact:
        known, table = each.after, seen.get(each.after.name)
        if table and outcomes.get(each.key) and _shared_columns(known.table, table) == dict(known.shape).keys():
            # Every column is accounted for, so any other is new, wherever the statement has put it.
            known = replace(known, table=table)
        after[known.name] = with_former_names(known, [tables[known.name]] if known.name in tables else [])
    gone = {each.before[:2] for each in exact} - seen.keys()
    kept = tuple(each for name, each in (tables | after).items() if name not in gone)
    return replace(catalogue, tables=kept, declared=tuple(waiting)), [each.after for each in done]


def _is_known(table: Table, tables: Mapping[TableName, KnownTable]) -> bool:
    return table[:2] in tables and tables[table[:2]].table == table


def _is_shown(rename: DeclaredRename, seen: Mapping[TableName, Table], *, is_over: bool) -> bool:
    before, after = rename.before, rename.after.table
    table = seen.get(after[:2]) or seen.get(folded(after[:2]))
    numbered = {column.number: column.name for column in before.columns}
    moved = {numbered[new.number]: new.name for new in after.columns if numbered[new.number] != new.name}
    if table is None or table.id != after.id or not _shared_columns(after, table).issuperset(moved.values()):
        return False
    if after.id or is_over:
        return True
    # The new names may have been there all along, as when two are exchanged.
    if before[:2] != after[:2]:
        return before[:2] not in seen
    return not any(column.name in moved for column in table.columns)
