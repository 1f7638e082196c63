"""The columns, keys and constraints of MySQL's CREATE TABLE and ALTER TABLE in the IR."""

from collections.abc import Iterator
from itertools import pairwise

from protocols.mysql.analysis import queries, writes
from protocols.mysql.analysis.cursor import TokenCursor, unexpected
from protocols.mysql.analysis.expressions import Notes
from protocols.mysql.analysis.tokens import LITERALS, NotUnderstood, value
from protocols.sql import ir
from protocols.sql.column_types import RECODED

STRICT_MODES = frozenset({"STRICT_TRANS_TABLES", "STRICT_ALL_TABLES", "TRADITIONAL"})
_KEYS = ("CONSTRAINT", "PRIMARY", "UNIQUE", "KEY", "INDEX", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK")
# An index on fewer leading characters than these counts, or refuses, the values that begin alike.
_SHORTEST_PREFIX = 10
_SHORTEST_UNIQUE_PREFIX = 100
_SYNONYMS = {
    **dict.fromkeys(("CHARACTER VARYING", "CHAR VARYING", "NVARCHAR", "NATIONAL VARCHAR"), "varchar"),
    **dict.fromkeys(("CHARACTER", "NCHAR"), "char"),
    **dict.fromkeys(("NUMERIC", "DEC", "FIXED"), "decimal"),
    **dict.fromkeys(("BOOL", "BOOLEAN"), "tinyint"),
    **dict.fromkeys(("DOUBLE PRECISION", "REAL"), "double"),
    "INTEGER": "int",
}
_COMPUTED = "a default or a generated column"


class ElementTranslator:
    """The translator of some of one table's elements. `ignoring` says that the statement is an ALTER IGNORE."""

    def __init__(self, notes: Notes, *, ignoring: bool = False) -> None:
        self._notes = notes
        self._ignoring = ignoring
        self.columns: list[str] = []
        self._parts: list[ir.Kept | ir.ForeignKey] = []

    def define(self, table: ir.Name, *, new: bool = False) -> ir.Define:
        return ir.Define(table, tuple(self._parts), new, tuple(self.columns))

    def column(self, cursor: TokenCursor) -> str:
        return writes.column(cursor.dotted()[-1], self._notes)

    def add(self, cursor: TokenCursor) -> Iterator[ir.Step]:
        if cursor.sees(*_KEYS):
            yield from self._attributes(cursor, None)
        else:
            self.columns.append(self.column(cursor))
            yield from self._attributes(cursor, self.columns[-1])

    def modify(self, table: ir.Name, column: str, cursor: TokenCursor) -> Iterator[ir.Step]:
        is_strict = self._notes.dialect.modes & STRICT_MODES and not self._ignoring
        cuts = "" if is_strict else "Use a strict sql_mode and no IGNORE, so that a value that does not fit is an error"
        # The catalogue shows the next value of a counter, and a generated column's values replace the stored ones.
        if cursor.has("AUTO_INCREMENT", "SERIAL", "AS"):
            self._parts.append(ir.Kept(_reference(column), "value", "AUTO_INCREMENT or AS"))
        yield ir.Retype(table, column, self._type(cursor), cuts=cuts)
        yield from self._attributes(cursor, column)

    def default(self, cursor: TokenCursor) -> None:
        self._parts.append(ir.Kept(queries.expression(cursor, self._notes), "value", _COMPUTED))

    def key(self, cursor: TokenCursor, *, unique: bool) -> list[str]:
        """Reads the parts of an index. Returns its columns."""
        columns = []
        for part in cursor.parts():
            if part.sees("("):
                self._keep(ir.Kept(queries.expression(part.group(), self._notes), "key", "an index on this expression"))
                continue
            columns.append(self.column(part))
            key: ir.Expression = _reference(columns[-1])
            length = part.group().next().text if part.sees("(") else ""
            shortest = _SHORTEST_UNIQUE_PREFIX if unique else _SHORTEST_PREFIX
            if length and not (length.isascii() and length.isdigit() and int(length[:9]) >= shortest):
                key = ir.Call((key,))
            self._keep(ir.Kept(key, "key", f"an index on fewer than {shortest} leading characters"))
        return columns

    def _keep(self, part: ir.Kept) -> None:
        self._parts.append(ir.Kept(part.of, "value", "ALTER IGNORE, which deletes rows,") if self._ignoring else part)

    def _type(self, cursor: TokenCursor) -> str:
        """Spells it as information_schema does."""
        written = _SYNONYMS.get(cursor.take(*_SYNONYMS)) or cursor.next().text.lower()
        if cursor.sees("("):
            inside = _only_literals(cursor.group())
            texts = (
                "'" + value(each, cursor.dialect).replace("'", "''") + "'" if each.kind == "string" else each.text
                for each in inside.tokens
            )
            written += f"({''.join(texts)})"
        # The words are looked for anywhere, and each of them only makes the change less sure to keep every value.
        words = [each.text.strip("`'\"").lower() for each in cursor.tokens[cursor.at :]]
        named = (name for word, name in pairwise(words) if word in ("set", "charset", "collate"))
        is_recoded = cursor.has("ASCII", "UNICODE") or any(not name.startswith(("utf8mb4", "null")) for name in named)
        return written + " unsigned" * cursor.has("UNSIGNED", "ZEROFILL") + RECODED * is_recoded

    def _attributes(self, cursor: TokenCursor, column: str | None) -> Iterator[ir.Step]:
        """Reads a key, a constraint, or what follows a column's name."""
        columns, unique = [column] if column else [], cursor.has("UNIQUE", "PRIMARY")
        if column and cursor.has("UNIQUE", "KEY"):
            self._keep(ir.Kept(_reference(column), "key", "this key"))
        while cursor:
            if (word := cursor.take("CHECK", "AS")) and cursor.sees("("):
                inside = cursor.group()
                if word == "AS":
                    self.default(inside)
                else:
                    self._keep(ir.Kept(queries.expression(inside, self._notes), "check", "this CHECK"))
            elif cursor.take("REFERENCES"):
                other = cursor.table()
                if cursor.sees("("):
                    keys = tuple(map(self.column, cursor.group().parts()))
                    self._parts.append(ir.ForeignKey(tuple(columns), other, keys))
                else:
                    self._parts.append(ir.ForeignKey(tuple(columns), other, ()))
                    yield ir.Move(other)
            elif cursor.take("ON DELETE SET DEFAULT", "ON UPDATE SET DEFAULT", "SERIAL DEFAULT VALUE"):
                continue
            elif cursor.take("DEFAULT"):
                self.default(_default(cursor))
            elif cursor.sees("(") and not column:
                columns = self.key(cursor.group(), unique=unique)
            elif cursor.sees("("):
                _only_literals(cursor.group())
            elif cursor:
                cursor.next()


def _reference(column: str) -> ir.Reference:
    return ir.Reference((column,), loose=True)


def _only_literals(cursor: TokenCursor) -> TokenCursor:
    if any(each.kind not in LITERALS and each.key != "," for each in cursor.tokens):
        raise NotUnderstood("the bastion cannot follow a column's definition")
    return cursor


def _default(cursor: TokenCursor) -> TokenCursor:
    """MariaDB takes a column or a call here without brackets round it."""
    start = cursor.at
    cursor.skip("-", "+")
    if not cursor.sees("("):
        first = cursor.next()
        if first.kind == "sign":
            raise unexpected(first)
        while cursor.take(".") or cursor.peek().kind in ("string", "bits"):
            cursor.next()
    if cursor.sees("("):
        cursor.group()
    return TokenCursor(cursor.tokens[start : cursor.at], cursor.dialect)
