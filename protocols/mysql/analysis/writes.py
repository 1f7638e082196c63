"""INSERT, REPLACE, UPDATE and DELETE in the IR."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from protocols.mysql.analysis import queries
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.expressions import Notes, literal, select, syntax
from protocols.mysql.analysis.queries import words
from protocols.mysql.analysis.tokens import LITERALS, NotUnderstood, Token
from protocols.sql import ir

_UPSERT = "ON DUPLICATE KEY UPDATE"
# This marks changes that are made only to conflicting rows.
ON_CONFLICT = ir.Change(None, sees="conflict")
REPLACING = (ir.Change("delete"), ON_CONFLICT)

Setting = tuple[ir.Name, ir.Assignment]


def column(name: str, notes: Notes) -> str:
    notes.columns.add(name.lower())
    return name.lower()


def starts_query(cursor: TokenCursor) -> bool:
    ahead = 0
    while cursor.peek(ahead).key == "(":
        ahead += 1
    return cursor.peek(ahead).key in ("SELECT", "WITH")


def insert(cursor: TokenCursor, notes: Notes) -> ir.Script:
    replacing = cursor.need("INSERT", "REPLACE") == "REPLACE"
    cursor.skip("LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO")
    target = ir.Table(cursor.table())
    notes.ranges.add(target.name[-1])
    columns = None
    if cursor.sees("(") and not starts_query(cursor):
        columns = tuple(column(part.dotted()[-1], notes) for part in cursor.group().parts())
    change, alias = _inserted(cursor.until(_UPSERT, "RETURNING"), columns, notes)
    # The servers keep the query's WITH in scope for the clauses after it.
    notes.tangled |= bool(cursor)
    changes = [change, *(REPLACING if replacing else ())]
    conflict: tuple[ir.Expression, ...] = ()
    if cursor.take(_UPSERT):
        clause = cursor.until("RETURNING")
        if alias and (clause.has("SELECT") or alias == target.name[-1]):
            raise NotUnderstood("the alias of the new row could also mean a table")
        assignments = tuple(assignment for _, assignment in assignments_in(clause, notes, alias))
        changes += [ir.Change("update", assignments, sees="target"), ON_CONFLICT]
        # The count of rows tells whether the new value is the old one.
        conflict = tuple(ir.Reference(each.columns or (), loose=True) for each in assignments)
    write = ir.Write(target, tuple(changes), conflict=conflict, returning=_returning(cursor, notes))
    return ir.Script(query=ir.Query(write))


def _inserted(cursor: TokenCursor, columns: tuple[str, ...] | None, notes: Notes) -> tuple[ir.Change, str]:
    if starts_query(cursor):
        assignment = ir.Assignment(columns, queries.query(cursor.rest(), notes))
        return ir.Change("insert", (assignment,), sees="sources"), ""
    if cursor.need("VALUES", "VALUE", "SET") == "SET":
        assignments = tuple(assignment for _, assignment in assignments_in(cursor.until("AS"), notes))
    else:
        rows: list[tuple[ir.Expression, ...]] = []
        while not rows or cursor.take(","):
            cursor.take("ROW")
            rows.append(_row(cursor.group(), notes))
        assignments = (ir.Assignment(columns, ir.Query(ir.Values(tuple(rows)))),)
    alias = cursor.table()[-1] if cursor.take("AS") else ""
    cursor.finish()
    return ir.Change("insert", assignments, sees="target"), alias


def _row(cursor: TokenCursor, notes: Notes) -> tuple[ir.Expression, ...]:
    cells, commas = cursor.tokens[::2], cursor.tokens[1::2]
    # Nearly all of a dump is rows like this.
    if all(each.kind in LITERALS for each in cells) and all(each.key == "," for each in commas):
        return tuple(literal(each, notes) for each in cells)
    return tuple(queries.expression(part, notes) for part in cursor.parts())


def assignments_in(cursor: TokenCursor, notes: Notes, inserted: str | None = None) -> Iterator[Setting]:
    """Reads a SET list. Each item sees those before it, but a masked value may go only into its own column."""
    for part in cursor.parts():
        *qualifier, name = part.dotted()
        part.need("=", ":=")
        value = select(queries.expression(part, notes, inserted))
        notes.ranges.update(notes.dialect.folded(qualifier)[-1:])
        yield notes.dialect.folded(qualifier), ir.Assignment((column(name, notes),), value)


def _returning(cursor: TokenCursor, notes: Notes) -> tuple[ir.Item, ...]:
    if not cursor.take("RETURNING"):
        cursor.finish()
        return ()
    if not notes.dialect.mariadb:
        raise NotUnderstood("MySQL has no RETURNING, and takes the word for a name; put such a name in backticks")
    body, _ = queries.clauses(cursor.rest(), notes)
    if body.sources:
        raise NotUnderstood("RETURNING has a FROM")
    return body.items


def update(cursor: TokenCursor, notes: Notes) -> ir.Script:
    cursor.need("UPDATE")
    cursor.skip("LOW_PRIORITY", "IGNORE")
    tables = cursor.through("SET").rest()
    settings = list(assignments_in(cursor.until("WHERE", "ORDER BY", "LIMIT"), notes))
    body, order = _rows(tables, cursor.rest(), notes)
    for qualifier, _ in settings:
        _targets(body.sources, qualifier)
    writes = []
    for table in _targets(body.sources, ()):
        # A column that is not qualified could be any table's.
        own = tuple(each for qualifier, each in settings if not qualifier or qualifier[-1] == _label(table))
        if own:
            writes.append(_write(table, ir.Change("update", own, order), body))
    return _together(writes)


def delete(cursor: TokenCursor, notes: Notes) -> ir.Script:
    cursor.need("DELETE")
    cursor.skip("LOW_PRIORITY", "QUICK", "IGNORE")
    ends = ("WHERE", "ORDER BY", "LIMIT", "RETURNING")
    named = cursor.through("FROM")
    tables = cursor.until(*ends, *(() if named else ("USING",)))
    if cursor.take("USING"):
        named, tables = tables, cursor.until(*ends)
    body, order = _rows(tables.rest(), cursor.until("RETURNING").rest(), notes)
    qualifiers = [notes.dialect.folded(each for each in part.dotted() if each != "*") for part in named.parts()] or [()]
    change, returning = ir.Change("delete", where=order), _returning(cursor, notes)
    targets = [table for qualifier in qualifiers for table in _targets(body.sources, qualifier)]
    return _together([replace(_write(table, change, body), returning=returning) for table in targets])


def _rows(tables: Sequence[Token], rest: Sequence[Token], notes: Notes) -> tuple[ir.Select, ir.Expression]:
    body, whole = queries.clauses([*words("* FROM"), *tables, *rest], notes)
    keys = tuple(each for each in whole.order if not isinstance(each, int))
    if len(keys) < len(whole.order):
        raise NotUnderstood("it is ordered by a constant")
    return body, ir.Call(whole.limits, syntax("and"), keys=keys)


def _label(table: ir.Table) -> str:
    return table.alias.name or table.name[-1]


def _targets(sources: Sequence[ir.Source], qualifier: ir.Name) -> list[ir.Table]:
    tables = (each for source in sources for each in queries.leaves(source) if isinstance(each, ir.Table))
    found = [table for table in tables if qualifier[-1:] in ((), (_label(table),))]
    if not found:
        raise NotUnderstood("it changes something that is not one of its tables")
    return found


def _write(table: ir.Table, change: ir.Change, body: ir.Select) -> ir.Write:
    return ir.Write(table, (change,), () if body.sources == (table,) else body.sources, body.where)


def _together(writes: Sequence[ir.Write]) -> ir.Script:
    if not writes:
        raise NotUnderstood("it changes nothing")
    return ir.Script(tuple(ir.Sink(ir.Query(each), None) for each in writes[1:]), ir.Query(writes[0]))
