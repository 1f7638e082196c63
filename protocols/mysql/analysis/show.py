"""SHOW in the IR. One that may show others' data is treated as a read of the system table with that data."""

import re
from collections.abc import Sequence
from typing import Literal

from protocols.contract import Cells, SessionView
from protocols.mysql.analysis import queries
from protocols.mysql.analysis.cursor import TokenCursor
from protocols.mysql.analysis.expressions import DIAGNOSTICS, Notes, select
from protocols.sql import ir

Redaction = Literal["counters", "password"]

_FREE = re.compile(
    r"((EXTENDED|FULL|SESSION|LOCAL|GLOBAL|STORAGE) )*(DATABASES|SCHEMAS|TABLES|COLUMNS|FIELDS|INDEX|INDEXES|KEYS"
    r"|TRIGGERS|EVENTS|VARIABLES|ENGINES|PLUGINS|PRIVILEGES|COLLATION|CHARSET|CHAR(ACTER)? SET"
    r"|(FUNCTION|PROCEDURE|PACKAGE|PACKAGE BODY) STATUS|(MASTER|BINLOG|BINARY LOG) STATUS"
    r"|OPEN TABLES|(BINARY|MASTER) LOGS|REPLICAS|(SLAVE|REPLICA) HOSTS|AUTHORS|CONTRIBUTORS|LOCALES|WSREP_\w+"
    r"|CREATE (TABLE|VIEW|DATABASE|SCHEMA|TRIGGER|EVENT|FUNCTION|PROCEDURE|SEQUENCE)) "
)
_DIAGNOSTICS = re.compile(r"(COUNT \( \* \) )?(WARNINGS|ERRORS) ")
_STATUS = re.compile(r"((SESSION|LOCAL|GLOBAL) )?STATUS ")
# The other counters, such as Bytes_sent, tell of the values that a statement met.
_PLAIN_STATUS = re.compile(
    rb"(ssl|tls|current_tls|uptime|threads|threadpool|wsrep|com|aborted|connection|max_used_conn|compression)\w*"
    rb"|queries|questions|slow_queries|flush_commands|open(ed)?_(tables|files|table_definitions)|prepared_stmt_count"
    rb"|\w*rsa_public_key|slaves?_(running|connected)|innodb_(page_size|buffer_pool_pages_total)",
    re.IGNORECASE,
)
# MariaDB shows the hash of the login's password among its grants.
_HASH = re.compile(rb"( PASSWORD| USING) '[^']*'")
# These quote the statements of others, or the errors that those met.
_QUOTING = re.compile(r"ENGINE |(ALL )?(SLAVES?|REPLICAS?) ( )?STATUS ")
_PROCESS = ("id", "user", "host", "db", "command", "time", "state", "info")


def _reading(*name: str) -> ir.Step:
    return ir.Sink(select(ir.Variable(), sources=(ir.Table(name),)), None)


def translate(cursor: TokenCursor, notes: Notes) -> tuple[ir.Script, Redaction | None]:
    cursor.need("SHOW")
    head = cursor.until("WHERE")
    outline = "".join(f"{token.key} " for token in head.tokens[:8])
    steps: list[ir.Step] = []
    if cursor.take("WHERE"):
        condition = queries.expression(cursor, notes)
        steps.append(ir.Sink(ir.Query(ir.Select((), where=condition)), None))
    if outline in ("PROCESSLIST ", "FULL PROCESSLIST "):
        columns = [ir.Reference((name,)) for name in _PROCESS] + [ir.Variable()] * notes.dialect.mariadb
        return ir.Script(query=select(*columns, sources=(ir.Table(("information_schema", "processlist")),))), None
    if outline.startswith("TABLE STATUS "):
        if "checksum" in notes.columns:
            steps.append(ir.Doubt("a table's checksum is computed from every column", leaks=True))
        plain: list[ir.Expression] = [ir.Variable()]
        status = [*plain * 15, ir.Reference(("checksum",)), *plain * (4 if notes.dialect.mariadb else 2)]
        return ir.Script(tuple(steps), select(*status, sources=(ir.Table(("information_schema", "tables")),))), None
    if _STATUS.match(outline):
        if notes.columns - {"variable_name"}:
            why = "the counters of SHOW STATUS tell of masked values; choose rows by LIKE or Variable_name"
            steps.append(ir.IfMasked((ir.Doubt(why, leaks=True),)))
        return ir.Script(tuple(steps)), "counters"
    if outline.startswith("GRANTS "):
        return ir.Script(tuple(steps)), "password"
    doubt = ir.Doubt("what it shows may hold data, or the statements of others", leaks=True)
    if _DIAGNOSTICS.match(outline):
        steps.append(_reading(*DIAGNOSTICS))
    elif outline.startswith(("PROFILE ", "PROFILES ")):
        steps.append(ir.IfMasked((doubt,)))
    elif _QUOTING.match(outline):
        steps += [ir.IfMasked((doubt,), or_detected=True), _reading("information_schema", "innodb_trx")]
    elif not _FREE.match(outline):
        steps.append(doubt)
    return ir.Script(tuple(steps)), None


def redacted(redaction: Redaction, columns: Sequence[Cells], view: SessionView) -> Sequence[Cells]:
    """Stars what this session may not see in the columns of SHOW STATUS or SHOW GRANTS."""
    if redaction == "password" and view.inspected:
        return [[cell and _HASH.sub(rb"\1 '***'", cell) for cell in cells] for cells in columns]
    if redaction == "counters" and view.fields.masked:
        names, values = columns
        pairs = zip(names, values, strict=True)
        return [names, [cell if _PLAIN_STATUS.fullmatch(name or b"") else b"***" for name, cell in pairs]]
    return columns
