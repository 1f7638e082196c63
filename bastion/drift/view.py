from dataclasses import replace

from bastion.drift import declared, tables
from bastion.drift.catalogue import Catalogue, ColumnName, FormerName, KnownTable
from bastion.drift.fields import FieldMatcher, Rename
from protocols.contract.tables import TableUse


class CatalogueView:
    """One catalogue under one policy, which says what has been renamed in the tables that a statement uses.

    Making one takes time in proportion to the catalogue.
    """

    def __init__(self, catalogue: Catalogue, matcher: FieldMatcher) -> None:
        self.catalogue = catalogue
        self.matcher = matcher
        self._listed = list(filter(matcher.is_listed, (*catalogue.tables, *catalogue.missing)))
        self._listed_ids = {each.table.id for each in self._listed}
        self._present = {each.name for each in catalogue.tables}

    def has(self, use: TableUse, *, or_more: bool = False) -> bool:
        """Whether the table is as it was last listed. With `or_more`, a login may see only some of its columns."""
        table, known = use.table, self.catalogue.named(use.table[:2])
        if known is None or known.name not in self._present or known.table[3:] != table[3:]:
            return False
        if table.columns != known.table.columns and not (or_more and set(table.columns) < set(known.table.columns)):
            return False
        relatives = (self.catalogue.by_id.get(each) for each in use.relative_ids)
        return all(each and each.name in use.relative_names for each in relatives)

    def concerns(self, use: TableUse) -> bool:
        """Whether a table that is not as it was last listed could have a listed column, whatever has happened."""
        if any(each in self._listed_ids or each not in self.catalogue.by_id for each in use.relative_ids):
            return True
        was_listed = self.catalogue.named(use.table[:2]) in self._listed or use.table.id in self._listed_ids - {""}
        return was_listed or self.matcher.is_listed(tables.placed(use.table, self.catalogue, self._listed))

    def known(self, use: TableUse, *, in_doubt: bool) -> KnownTable:
        """`in_doubt` says that the catalogue may be out of date, so that any table may have become this one."""
        known = tables.placed(use.table, self.catalogue, self._listed if in_doubt and not self.has(use) else ())
        return declared.with_former_names(known, (each.after for each in self.catalogue.declared))

    def renames(self, use: TableUse, *, in_doubt: bool) -> list[Rename]:
        known = self.known(use, in_doubt=in_doubt)
        found = list(self.matcher.renames(known))
        for relative in (self.catalogue.by_id[each] for each in use.relative_ids & self._listed_ids):
            if relative.former or known.former or relative.name not in use.relative_names:
                found += self.matcher.renames(_through(known, relative))
        return found


def _through(table: KnownTable, relative: KnownTable) -> KnownTable:
    """A table whose columns have as their former names all that they were called in a relative."""
    former = {}
    for column in table.table.columns:
        names = {column.name, *(each.name.column for each in table.former.get(column.name, ()))}
        former[column.name] = tuple(
            each
            for name in sorted(names)
            for each in (FormerName(ColumnName(*relative.name, name), True), *relative.former.get(name, ()))
        )
    return replace(table, former=former)
