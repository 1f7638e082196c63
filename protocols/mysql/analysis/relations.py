"""A table or a view, from the rows that information_schema has on it."""

import re
from collections.abc import Collection
from dataclasses import replace
from functools import lru_cache
from typing import Literal

from protocols.contract import RoughType
from protocols.contract.tables import Table, TableColumn, TableUse
from protocols.mysql.analysis import queries, statements, tokens
from protocols.mysql.analysis.cursor import skeleton
from protocols.mysql.analysis.definitions import ENGINES
from protocols.mysql.analysis.expressions import Notes
from protocols.mysql.analysis.facts import SYSTEM, Rows
from protocols.mysql.analysis.tokens import Dialect, NotUnderstood
from protocols.mysql.analysis.value_types import value_type
from protocols.sql import ir
from protocols.sql.schema import Attribute, Relation

# These describe the database and the server. Any other system table may contain data or statements.
_DESCRIPTIVE = re.compile(
    r"information_schema\.(schemata|tables|columns|views|statistics|key_column_usage|\w+_constraints|routines"
    r"|parameters|triggers|events|partitions|files|engines|plugins|character_sets|collation\w+|keywords|\w+_privileges"
    r"|\w+_roles|\w+_extensions|view_\w+_usage|st_\w+|geometry_columns|spatial_ref_sys|tablespaces|sql_functions"
    r"|processlist|column_statistics)|(information|performance)_schema\.(global|session|system)_variables"
    r"|mysql\.(help_\w+|time_zone\w*)"
)
_STATUS = re.compile(r"(global|session)_status|status_by_\w+")
_COUNTERS = "has counters that tell of masked values. Use SHOW GLOBAL STATUS or SHOW STATUS, which give stars for those"
_NOT_DESCRIPTIVE = (
    "is the server's own, and may hold credentials, statements or samples of masked values. Use SHOW, or a table of "
    "information_schema that describes the schema"
)
_QUOTING = re.compile(
    r"processlist\.(info\w*|\w*memory_used|examined_rows|sent_rows)|column_statistics\.histogram|tables\.checksum"
)
_TEXT = re.compile(r"\w*(char|text|blob|binary)|enum|set")
_TYPES: dict[RoughType, re.Pattern[str]] = {
    "boolean": re.compile("tinyint|bit"),
    "number": re.compile(r"(small|medium|big)?int|decimal|float|double"),
    "time": re.compile("date(time)?|timestamp|year"),
    "binary": re.compile(r"\w*(blob|binary)"),
    "text": _TEXT,
    "json": re.compile("json"),
}


def confusable(notes: Notes, columns: Collection[str] = ()) -> str | None:
    """Servers differ on which spellings are the same name, so a statement may use only one of them."""
    common = {skeleton(name) for name in notes.common}
    tables = {name for name in notes.tables.union(notes.common) if skeleton(name) in common}
    for names in ({*notes.columns, *columns}, notes.ranges, tables):
        spelt: dict[str, str] = {}
        for name in sorted(names):
            if (other := spelt.setdefault(skeleton(name), name)) != name:
                return f"the names {other} and {name} differ only in case or accents; spell each name in one way"
    return None


@lru_cache(maxsize=512)
def relation_of(schema: str, table: str, rows: Rows, dialect: Dialect) -> tuple[Relation, frozenset[str]]:
    notes = Notes(dialect)
    checks = {row[1].lower() for row in rows if row[0] == "check"}
    defaults = " ".join(row[4].partition("|")[2].lower() for row in rows if row[0] == "column")
    system = schema.lower() in SYSTEM
    columns = tuple(
        Attribute(
            name.lower(),
            "json" if f"json_valid(`{name.lower()}`)" in checks else _form(kind),
            scalar=True,
            generated=_generated(source, notes) if source else None,
            quotes=system and bool(_QUOTING.fullmatch(f"{table}.{name}".lower())),
            invisible="INVISIBLE" in extra.partition("|")[0].upper(),
            type="json" if f"json_valid(`{name.lower()}`)" in checks else _type(kind),
            spelling=name,
            type_name=kind + " unsigned" * ("unsigned" in declared),
            value_type=value_type("json" if f"json_valid(`{name.lower()}`)" in checks else kind, declared),
            declared=declared,
            feeds_default="`" + name.lower().replace("`", "``") + "`" in defaults,
        )
        for _, _, name, kind, extra, source, declared in sorted(
            (r for r in rows if r[0] == "column"), key=lambda r: int(r[1])
        )
    )
    relation = Relation(schema, table, columns or None)
    if system:
        descriptive = bool(_DESCRIPTIVE.fullmatch(relation.object.lower()))
        # If its columns are not known, those that quote values cannot be told from the rest.
        descriptive = descriptive and bool(columns or table not in ("processlist", "column_statistics"))
        relation = replace(relation, write_doubt=f"it writes to {relation.object}, which is the server's own")
        relation = replace(relation, kind="catalogue") if descriptive else replace(relation, samples_data=True)
        relation = replace(
            relation, withheld_because=_COUNTERS if _STATUS.fullmatch(table.lower()) else _NOT_DESCRIPTIVE
        )
    for kind, first, second, *_ in () if system else rows:
        if kind == "table" and first == "VIEW":
            text = next((row[1] for row in rows if row[0] == "view"), "")
            relation = replace(relation, kind="view", definition=_query(text, notes, f"the view {relation.object}"))
            relation = replace(relation, doubt=None if columns else f"the view {relation.object} is not valid")
        elif kind == "table" and second and not ENGINES.fullmatch(second):
            relation = replace(relation, doubt=f"{relation.object} may hold the rows of other tables ({second})")
    if notes.tangled and len(set(notes.common)) < len(notes.common):
        why = f"the view {relation.object} gives two common table expressions one name"
        relation = replace(relation, doubt=why)
    relation = replace(relation, doubt=relation.doubt or confusable(notes))
    return relation, frozenset(notes.columns).union(column.name for column in columns)


def table_column(position: str, name: str, kind: str) -> TableColumn:
    # MariaDB's JSON is LONGTEXT.
    return TableColumn(int(position), name.lower(), kind, kind in ("json", "longtext"))


@lru_cache(maxsize=512)
def use_of(schema: str, table: str, rows: Rows) -> TableUse:
    columns = sorted(table_column(*row[1:4]) for row in rows if row[0] == "column")
    return TableUse(Table(schema, table, tuple(columns), any(row[:2] == ("table", "VIEW") for row in rows)))


def _form(kind: str) -> Literal["json", "text", "other"]:
    return "json" if kind == "json" else "text" if _TEXT.fullmatch(kind) else "other"


def _type(kind: str) -> RoughType:
    return next((rough for rough, pattern in _TYPES.items() if pattern.fullmatch(kind)), "other")


def _query(text: str, notes: Notes, what: str) -> ir.Query:
    try:
        if not text:
            raise NotUnderstood("the login needs the SHOW VIEW privilege")
        found = statements.significant(list(tokens.scan(text, notes.dialect)))
        if any(each.kind == "odd" for each in found):
            raise NotUnderstood("it cannot be parsed")
        return queries.query(found, notes)
    except (NotUnderstood, RecursionError) as why:
        return ir.Query(ir.Values(((ir.Doubt(f"the definition of {what} cannot be followed: {why}"),),)))


def is_unread(query: ir.Query | None) -> bool:
    match query:
        case ir.Query(body=ir.Values(((ir.Doubt(),),))):
            return True
    return False


def _generated(source: str, notes: Notes) -> ir.Expression:
    # MySQL shows it escaped once more.
    text = source if notes.dialect.mariadb else re.sub(r"\\(.)", r"\1", source)
    match _query(f"SELECT {text}", notes, "a column").body:
        case ir.Select((item,)):
            return item.value
    # What cannot be read could be computed from any column.
    return ir.Call((ir.Call((ir.Reference((), star=True),), role="row"),))
