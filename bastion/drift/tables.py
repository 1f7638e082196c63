"""Works out which earlier tables each table of a listing continues, and so what its columns were called before."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from bastion.drift.catalogue import Catalogue, ColumnName, FormerName, KnownTable, TableName
from bastion.drift.columns import Pair, renamed_columns
from protocols.contract.tables import Listing, Table, TableColumn

MOST_MISSING = 500
# Many unrelated tables are an id and a name, so fewer columns than this do not identify one.
_DISTINCTIVE = 3

# An earlier table, and whether the columns that lost their names are to be looked for under others.
_Source = tuple[KnownTable, bool]


def updated(
    before: Catalogue, listings: Sequence[Listing], is_listed: Callable[[KnownTable], bool], *, is_partial: bool = False
) -> Catalogue:
    """The catalogue after these logins' listings. `is_partial` says that another login's could not be read."""
    origin = listings[0].origin
    if origin != before.origin:
        before = replace(
            before, tables=_without_ids(before.tables), missing=_without_ids(before.missing), origin=origin
        )
    seen = [_with_unseen(each, before, is_partial) for each in _joined(listings)]
    matcher = _Matcher(before, seen, is_listed)
    sources = [list(matcher.sources(each)) for each in seen]
    continued = {source.name for found in sources for source, _ in found}
    missing = [each for each in matcher.listed if each.name not in continued]
    return replace(before, tables=tuple(map(_inheriting, seen, sources)), missing=tuple(missing[:MOST_MISSING]))


def placed(table: Table, catalogue: Catalogue, suspects: Iterable[KnownTable]) -> KnownTable:
    """A table that a statement has met and no listing has. It continues the `suspects` that are most like it."""
    seen, same = KnownTable(table), catalogue.by_id.get(table.id)
    named = catalogue.named(seen.name)
    sources = [(each, True) for each in (same, named) if each]
    if not (same and same is named):
        alike = [(_likeness(each, seen), each) for each in suspects if _resembles(each, seen)]
        most = max((likeness for likeness, _ in alike), default=0)
        sources += [(each, True) for likeness, each in alike if likeness == most or _is_named_after(each, seen)]
    return _inheriting(replace(seen, parents=sources[0][0].parents if same or named else ()), sources)


class _Matcher:
    def __init__(self, before: Catalogue, seen: Sequence[KnownTable], is_listed: Callable[[KnownTable], bool]) -> None:
        self._before = before
        ids, present = {each.table.id for each in seen} - {""}, {each.name: each for each in seen}
        self._present = present
        self._missing = {each.name for each in before.missing}
        # An id settles what became of its table, so only the others are looked for.
        unsettled = [each for each in (*before.tables, *before.missing) if each.table.id not in ids]
        self._changed = {
            each.name: each
            for each in unsettled
            if each.name not in self._missing and not _is_same(each, present.get(each.name))
        }
        self._changed_shapes = {each.shape for each in self._changed.values()}
        self.listed = list(filter(is_listed, unsettled))
        self._by_shape = defaultdict[object, list[KnownTable]](list)
        for each in self.listed:
            self._by_shape[each.shape].append(each)

    def sources(self, new: KnownTable) -> Iterator[_Source]:
        same, named = self._before.by_id.get(new.table.id), self._before.named(new.name)
        if named and named.name != new.name and named.name in self._present:
            named = None
        if same:
            yield same, True
        if named and named is not same:
            # The name may have passed to a table that has nothing to do with its last holder.
            is_other = same or named.name in self._missing or new.shape in self._changed_shapes
            yield named, not is_other or _resembles(named, new)
        if same:
            return
        is_new = not (named and _is_same(named, new))
        twins = self._by_shape.get(new.shape, ())
        # A table that was only altered, or only renamed, continues no other unless it is just like that one.
        is_explained = (named and _resembles(named, new)) or any(each.name in self._changed for each in twins)
        for old in self.listed if is_new and not is_explained else twins:
            if old is not named and old.table.is_view == new.table.is_view and self._may_be(old, new, is_new):
                yield old, True

    def _may_be(self, old: KnownTable, new: KnownTable, is_new: bool) -> bool:
        is_twin, is_near = old.shape == new.shape, old.table.schema == new.table.schema
        is_named_after = _is_named_after(old, new)
        is_copy = is_twin and (is_named_after or len(old.shape) >= _DISTINCTIVE)
        if not is_new:
            return is_near and is_named_after and old.name in self._changed and old.name not in self._present
        if old.name in self._missing:
            return is_copy
        if old.name not in self._changed:
            # An online schema change builds a copy beside the table, and leaves the original under another name.
            return is_near and not old.table.is_view and (is_copy or (is_named_after and _resembles(old, new)))
        if is_twin or not _resembles(old, new):
            return is_twin
        likeness = _likeness(old, new)
        return is_named_after or not any(_likeness(other, new) > likeness for other in self._changed.values())


def _is_same(old: KnownTable, new: KnownTable | None) -> bool:
    return new is not None and old.shape == new.shape and old.table.is_view == new.table.is_view


def _is_named_after(old: KnownTable, new: KnownTable) -> bool:
    return old.table.name.lower() in new.table.name.lower()


def _kept(old: KnownTable, new: KnownTable) -> tuple[int, int]:
    """How many of the old columns are there by name, and how many more have a stranger of their type in their place."""
    before, after = dict(old.shape), dict(new.shape)
    in_place = zip(old.shape, new.shape, strict=False)
    strangers = sum(a[1] == b[1] and a[0] not in after and b[0] not in before for a, b in in_place)
    return len(before.keys() & after.keys()), strangers


def _resembles(old: KnownTable, new: KnownTable) -> bool:
    if len(new.shape) > 3 * len(old.shape) or 3 * len(new.shape) < 2 * len(old.shape):
        return False
    named, strangers = _kept(old, new)
    if [kind for _, kind in old.shape] == [kind for _, kind in new.shape]:
        return bool(named) or len(old.shape) >= _DISTINCTIVE
    kept = named + strangers
    return bool(named) and 3 * kept >= 2 * len(old.shape) and 3 * kept >= len(new.shape)


def _likeness(old: KnownTable, new: KnownTable) -> float:
    named, strangers = _kept(old, new)
    return (2 * named + strangers) / (len(old.shape) + len(new.shape) or 1)


def _inheriting(new: KnownTable, sources: Sequence[_Source]) -> KnownTable:
    if len(sources) == 1 and (only := sources[0][0]).table == new.table:
        return replace(new, former=only.former) if only.former else new
    former = defaultdict[str, dict[ColumnName, FormerName]](dict)
    for old, infer in sources:
        for before, after, is_certain in _pairs(old.table, new.table, infer):
            was, now = ColumnName(*old.name, before.name), ColumnName(*new.name, after.name)
            for each in (*old.former.get(before.name, ()), FormerName(was, True)):
                if was != now:
                    each = FormerName(each.name, each.is_certain and is_certain)
                if each.name != now and (was == now or each.name not in former[after.name]):
                    former[after.name][each.name] = each
    return replace(new, former={column: tuple(names.values()) for column, names in former.items() if names})


def _pairs(old: Table, new: Table, infer: bool) -> Iterator[tuple[TableColumn, TableColumn, bool]]:
    renamed: Iterable[Pair] = ()
    if old.id and old.id == new.id:
        numbered = {column.number: column for column in new.columns}
        yield from ((each, numbered[each.number], True) for each in old.columns if each.number in numbered)
        if old[:2] != new[:2]:
            return
    elif infer:
        renamed = renamed_columns(old.columns, new.columns)
    # A column that takes over a name is masked as the policy would mask it, had the policy followed.
    named = {column.name: column for column in new.columns}
    yield from ((each, named[each.name], False) for each in old.columns if each.name in named)
    yield from ((before, after, False) for before, after in renamed)


def _without_ids(tables: Iterable[KnownTable]) -> tuple[KnownTable, ...]:
    return tuple(replace(each, table=each.table._replace(id="")) for each in tables)


def _joined(listings: Sequence[Listing]) -> Iterator[KnownTable]:
    tables: dict[TableName, Table] = {}
    for table in (table for listing in listings for table in listing.tables):
        tables[table[:2]] = _with_columns(table, tables[table[:2]].columns) if table[:2] in tables else table
    names, above = {table.id: name for name, table in tables.items()}, defaultdict[str, list[str]](list)
    for child, parent in listings[0].parents:
        above[child].append(parent)
    for name in sorted(tables):
        parents = list(above.get(tables[name].id, ()))
        for parent in parents:
            parents += [each for each in above.get(parent, ()) if each not in parents]
        yield KnownTable(tables[name], tuple(sorted(names[each] for each in parents if each in names)))


def _with_unseen(new: KnownTable, before: Catalogue, is_partial: bool) -> KnownTable:
    """A login sees only the columns that it has some right on. A gap in the positions shows that there are more."""
    old, columns = before.named(new.name), new.table.columns
    if new.table.id or not (old and columns) or (len(columns) == columns[-1].number and not is_partial):
        return new
    unseen = [each for each in old.table.columns if is_partial or each.number < columns[-1].number]
    return replace(new, table=_with_columns(new.table, unseen))


def _with_columns(table: Table, more: Iterable[TableColumn]) -> Table:
    taken = {key for column in table.columns for key in (column.number, column.name)}
    extra = (column for column in more if column.number not in taken and column.name not in taken)
    return table._replace(columns=tuple(sorted((*table.columns, *extra))))
