"""LOAD DATA in the IR, and the format of its file."""

from dataclasses import replace

from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.expressions import Notes, select
from protocols.mysql.analysis.tokens import Token, data
from protocols.mysql.analysis.writes import REPLACING, assignments_in, column
from protocols.sql import ir
from protocols.sql.delimited import DelimitedFormat

_SIGNS = {"ENCLOSED BY": "quote", "ESCAPED BY": "escape", "STARTING BY": "prefix", "TERMINATED BY": "delimiter"}


def local_file(cursor: TokenCursor) -> Token | None:
    """Steps past the head of a LOAD that reads a file of the client's."""
    if not cursor.take("LOAD DATA", "LOAD XML"):
        return None
    cursor.take("LOW_PRIORITY", "CONCURRENT")
    return cursor.next() if cursor.take("LOCAL INFILE") and cursor.peek().kind == "string" else None


def load(cursor: TokenCursor, notes: Notes) -> tuple[ir.Script, DelimitedFormat | None]:
    is_xml = bool(cursor.sees("LOAD XML"))
    if not local_file(cursor):
        return ir.Script((ir.Doubt("it reads the server's files; use LOAD DATA LOCAL", leaks=True),)), None
    replacing = cursor.take("REPLACE", "IGNORE") == "REPLACE"
    cursor.need("INTO TABLE")
    name = cursor.table()
    if cursor.take("PARTITION"):
        cursor.group()
    format = _format(cursor)
    listed = cursor.group() if cursor.sees("(") else None
    fields = _fields(listed, notes) if listed else [ir.Assignment(None, None)]
    computed = [each for _, each in assignments_in(cursor, notes)] if cursor.take("SET") else []
    cursor.finish()
    changes = (ir.Change("insert", (*fields, *computed), loads=True), *(REPLACING if replacing else ()))
    script = ir.Script((ir.Effect("upload", name),), ir.Query(ir.Write(ir.Table(name), changes)))
    return script, None if is_xml or not (format.delimiter and format.terminator) else format


def _format(cursor: TokenCursor) -> DelimitedFormat:
    signs: dict[str, bytes] = {}
    skipped, lines = 0, False
    while cursor and not cursor.sees("SET", "("):
        if clause := cursor.take(*_SIGNS):
            sign = "terminator" if lines and clause == "TERMINATED BY" else _SIGNS[clause]
            signs[sign] = data(cursor.next(), cursor.dialect)
        elif cursor.take("IGNORE") and (count := cursor.next().text).isdecimal():
            skipped = int(count[:18])
        elif not cursor.take("CHARACTER SET", "CHAR SET"):
            lines = cursor.next().key == "LINES" or lines
    format = replace(DelimitedFormat(skipped=skipped), **signs)  # type: ignore[arg-type]
    return replace(format, null=format.escape + b"N" if format.escape else b"NULL")


def _fields(cursor: TokenCursor, notes: Notes) -> list[ir.Assignment]:
    """A field goes into a column, or into a variable from which columns are then set."""
    assignments = []
    for number, part in enumerate(cursor.parts(), 1):
        if part.peek().kind == "variable":
            notes.variables[part.next().text.lower()] = ir.Parameter(number)
        else:
            name = column(part.dotted()[-1], notes)
            assignments.append(ir.Assignment((name,), select(ir.Variable(ir.Parameter(number)))))
    return assignments
