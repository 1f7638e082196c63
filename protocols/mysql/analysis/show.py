"""SHOW in the IR. One that may show others' data is treated as a read of the system table with that data."""

import re

from protocols.mysql.analysis import queries
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.expressions import DIAGNOSTICS, Notes, select
from protocols.mysql.analysis.tokens import value
from protocols.sql import ir

_FREE = re.compile(
    r"((EXTENDED|FULL|SESSION|LOCAL|GLOBAL|STORAGE) )*(DATABASES|SCHEMAS|TABLES|COLUMNS|FIELDS|INDEX|INDEXES|KEYS"
    r"|TRIGGERS|EVENTS|VARIABLES|ENGINES|PLUGINS|PRIVILEGES|COLLATION|CHARSET|CHAR(ACTER)? SET"
    r"|(FUNCTION|PROCEDURE|PACKAGE|PACKAGE BODY) STATUS|(MASTER|BINLOG|BINARY LOG) STATUS"
    r"|CREATE (TABLE|VIEW|DATABASE|SCHEMA|TRIGGER|EVENT|FUNCTION|PROCEDURE|SEQUENCE)) "
)
_DIAGNOSTICS = re.compile(r"(COUNT \( \* \) )?(WARNINGS|ERRORS) ")
_STATUS = re.compile(r"((SESSION|LOCAL|GLOBAL) )?STATUS ")
# The other counters, such as Bytes_sent, tell of the values that a statement met.
_PLAIN_STATUS = re.compile(r"(ssl|uptime|threads|wsrep)[\w%\\]*", re.IGNORECASE)
_PROCESS = ("id", "user", "host", "db", "command", "time", "state", "info")


def _reading(*name: str) -> ir.Step:
    return ir.Sink(select(ir.Variable(), sources=(ir.Table(name),)), None)


def translate(cursor: TokenCursor, notes: Notes) -> ir.Script:
    cursor.need("SHOW")
    head = cursor.until("WHERE")
    outline = "".join(f"{token.key} " for token in head.tokens[:8])
    steps: list[ir.Step] = []
    if cursor.take("WHERE"):
        condition = queries.expression(cursor, notes)
        steps.append(ir.Sink(ir.Query(ir.Select((), where=condition)), None))
    if outline in ("PROCESSLIST ", "FULL PROCESSLIST "):
        columns = [ir.Reference((name,)) for name in _PROCESS] + [ir.Variable()] * notes.dialect.mariadb
        return ir.Script(query=select(*columns, sources=(ir.Table(("information_schema", "processlist")),)))
    if outline.startswith("TABLE STATUS "):
        if "checksum" in notes.columns:
            steps.append(ir.Doubt("a table's checksum is computed from every column", leaks=True))
        plain: list[ir.Expression] = [ir.Variable()]
        status = [*plain * 15, ir.Reference(("checksum",)), *plain * (4 if notes.dialect.mariadb else 2)]
        return ir.Script(tuple(steps), select(*status, sources=(ir.Table(("information_schema", "tables")),)))
    if _DIAGNOSTICS.match(outline):
        steps.append(_reading(*DIAGNOSTICS))
    elif _STATUS.match(outline):
        like = outline.endswith("STATUS LIKE  ") and head.tokens[-1].kind == "string"
        if not (like and _PLAIN_STATUS.fullmatch(value(head.tokens[-1], notes.dialect))):
            steps.append(_reading("information_schema", "session_status"))
    elif outline.startswith("GRANTS "):
        # MariaDB shows the hash of the login's password there.
        steps += [_reading("mysql", "user")] if notes.dialect.mariadb else []
    elif not _FREE.match(outline):
        steps.append(ir.Doubt("what it shows may hold data, or the statements of others", leaks=True))
    return ir.Script(tuple(steps))
