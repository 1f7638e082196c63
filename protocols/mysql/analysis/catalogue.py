"""What information_schema says of the names in one statement, and the check that this is still true."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial
from typing import Literal, TypeVar

from protocols.contract import FieldMasks, RoughType
from protocols.contract.tables import Table, TableColumn, TableUse
from protocols.mysql.analysis import functions, queries, routines, statements, tokens
from protocols.mysql.analysis.cursor import skeleton
from protocols.mysql.analysis.definitions import ENGINES
from protocols.mysql.analysis.expressions import DIAGNOSTICS, Notes
from protocols.mysql.analysis.tokens import Dialect, NotUnderstood
from protocols.mysql.analysis.value_types import value_type
from protocols.sql import ir
from protocols.sql.catalogue import Ask, LazyCatalogue
from protocols.sql.lineage import Lineage, follow
from protocols.sql.programs import Program
from protocols.sql.schema import (
    NOT_HARMLESS,
    OWN_ROUTINES,
    Attribute,
    Catalogue,
    Relation,
    Routine,
    is_vouched_for,
    not_harmless,
)

T = TypeVar("T")
# A "relation", "function" or "procedure", or a database's "functions" or "tables"; then the database, and any name.
Fact = tuple[str, str, str]
Rows = tuple[tuple[str, ...], ...]
# It keeps these tables from being redefined through the bastion until the statement has run.
Hold = Callable[[Iterable[str]], Awaitable[None]]

SYSTEM = ("information_schema", "performance_schema", "mysql", "sys")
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
_BATCH = 20
_ROUTINES = ("function", "procedure")
# The server's own functions of these names reach data or change something, and would hide a stored one.
_REACHING = re.compile(
    r"load_file|(next|last|set)val|extractvalue|updatexml|name_const|des_(en|de)crypt|binlog_\w+|\w+_(pos|gtid)_wait"
    r"|wait_for_\w+|statement_digest\w*|sys_\w+|spider_\w+|sformat"
)


@dataclass(frozen=True)
class SessionState:
    """What a session has done that bears on the meaning of names."""

    database: str
    # The session's temporary tables, which the connection that reads the catalogue cannot see.
    temporary: frozenset[tuple[str, str]]
    # The server may still have warnings that quote masked values.
    tainted: bool
    vouched: Sequence[str]


def _quoted(text: str) -> str:
    return "'" + text.replace("\\", "\\\\").replace("'", "''") + "'"


def _lookups(fact: Fact, mariadb: bool) -> list[tuple[tuple[str, ...], str]]:
    kind, schema, name = fact[0], _quoted(fact[1]), _quoted(fact[2])
    if kind == "functions":
        return [(("'function'", "routine_name"), f"routines WHERE routine_schema={schema} AND routine_type='FUNCTION'")]
    if kind in _ROUTINES:
        where = f"routine_schema={schema} AND routine_name={name} AND routine_type='{kind.upper()}'"
        return [(("routine_schema", "routine_name"), f"routines WHERE {where}")]
    if kind == "tables":
        return [(("'table'", "table_name"), f"tables WHERE table_schema={schema}")]
    where = f"WHERE table_schema={schema} AND table_name={name}"
    extra = "CONCAT_WS('|', extra, column_default)"
    columns = ("ordinal_position", "column_name", "data_type", extra, "generation_expression", "column_type")
    checks = f"check_constraints WHERE constraint_schema={schema} AND table_name={name}"
    return [
        (("'column'", *columns), f"columns {where}"),
        (("'table'", "table_type", "engine"), f"tables {where}"),
        (("'view'", "view_definition"), f"views {where}"),
        # MariaDB's JSON is text with a check.
        *([(("'check'", "check_clause"), checks)] if mariadb else []),
    ]


async def _look_up(ask: Ask, facts: Iterable[Fact], mariadb: bool) -> dict[Fact, Rows]:
    wanted = sorted(facts)
    found: list[list[tuple[str, ...]]] = [[] for _ in wanted]
    for start in range(0, len(wanted), _BATCH):
        selects = []
        for number, fact in enumerate(wanted[start : start + _BATCH], start):
            for columns, source in _lookups(fact, mariadb):
                cells = (f"CONVERT({each} USING utf8mb4) COLLATE utf8mb4_bin" for each in (*columns, *["''"] * 6)[:7])
                selects.append(f"SELECT {number}, {', '.join(cells)} FROM information_schema.{source}")
        for place, *row in await ask(" UNION ALL ".join(selects)):
            found[int(place or 0)].append(tuple(cell or "" for cell in row))
    for fact, rows in zip(wanted, found, strict=True):
        if fact[0] in _ROUTINES:
            rows[:] = await _definition(ask, fact) if any(row[0] == fact[1] for row in rows) else []
    return {fact: tuple(sorted(rows)) for fact, rows in zip(wanted, found, strict=True)}


async def _definition(ask: Ask, fact: Fact) -> list[tuple[str, ...]]:
    """A routine's name, sql_mode, text and character set. The text in information_schema has lost its escapes."""
    name = ".".join("`" + part.replace("`", "``") + "`" for part in fact[1:])
    return [tuple(cell or "" for cell in row[:4]) for row in await ask(f"SHOW CREATE {fact[0].upper()} {name}")]


async def compute(inline: bool, job: Callable[[], T]) -> T:
    """Runs a job on the event loop, or in a thread if it may be long."""
    return job() if inline else await asyncio.to_thread(job)


@dataclass
class StatementCatalogue(LazyCatalogue):
    """The catalogue for one statement. If `facts` is None, names are taken as they stand."""

    ask: Ask
    state: SessionState
    notes: Notes
    facts: dict[Fact, Rows] | None
    # The statement is short enough to be followed on the event loop.
    inline: bool
    hold: Hold | None = None
    wanted: set[Fact] = field(default_factory=set)
    tables: set[TableUse] = field(default_factory=set)
    used: set[Fact] = field(default_factory=set)
    # The names of the columns in the relations that it was asked for, and in their definitions.
    columns: set[str] = field(default_factory=set)
    # The names with no database that were taken for relations.
    unqualified: set[str] = field(default_factory=set)
    # It opens a table, which makes the server forget earlier warnings.
    opens: bool = False
    reads_diagnostics: bool = False
    calls_routines: bool = False
    safe = functions.SAFE
    quote = "`"
    max_passes = 16

    async def follow(self, script: ir.Script, fields: FieldMasks) -> Lineage:
        lineage = await compute(self.inline, partial(follow, script, self, fields))
        return lineage if self.facts is None else lineage.doubted(self._shadowing(self.notes, self.state.database))

    async def run(self, job: Callable[[], T]) -> T:
        return await compute(self.inline, job)

    def is_complete(self) -> bool:
        return not self.wanted

    async def look_up(self) -> "StatementCatalogue":
        assert self.facts is not None
        if self.hold:
            tables = (fact[1:] for fact in self.wanted if fact[0] == "relation" and fact[1].lower() not in SYSTEM)
            await self.hold(map(".".join, tables))
        self.facts |= await _look_up(self.ask, self.wanted, self.notes.dialect.mariadb)
        self.wanted.clear()
        # Views and routines make a short statement long.
        self.inline = self.inline and not any(row[0] == "view" for rows in self.facts.values() for row in rows)
        self.inline = self.inline and not any(fact[0] in _ROUTINES for fact in self.facts)
        return self

    def give_up(self, lineage: Lineage) -> Lineage:
        return lineage.doubted("its views are too deeply nested to follow")

    async def unchanged(self) -> bool:
        return not self.facts or await _look_up(self.ask, self.facts, self.notes.dialect.mariadb) == self.facts

    async def refresh(self) -> bool:
        """Looks up again the facts that it has answered from, and returns whether any has changed."""
        assert self.facts is not None
        fresh = await _look_up(self.ask, self.used, self.notes.dialect.mariadb)
        changed = any(self.facts.get(fact) != rows for fact, rows in fresh.items())
        self.facts |= fresh
        return changed

    def _rows(self, fact: Fact) -> Rows:
        self.used.add(fact)
        if self.facts is not None and fact not in self.facts:
            self.wanted.add(fact)
        return (self.facts or {}).get(fact, ())

    def created(self, name: ir.Name) -> Relation:
        return Relation(name[0] if len(name) > 1 else self.state.database, name[-1])

    def _shadowing(self, notes: Notes, schema: str) -> str | None:
        """Servers differ on what a name in a nested or recursive WITH hides, and on whether a database's name
        before an alias skips it."""
        if both := notes.placed & notes.aliases:
            return f"{min(both)} is an alias, so write its columns without a database's name"
        for name, count in Counter(notes.common if notes.tangled else ()).items():
            if count > 1 or name in self.unqualified or self._relation((schema, name), None).columns:
                return f"servers differ on where WITH makes {name} visible; give each thing a name of its own"
        return None

    def relation(self, name: ir.Name, view: Relation | None) -> Relation:
        self.unqualified.update(name if len(name) == 1 and not view else ())
        return self._relation(name, view)

    def _relation(self, name: ir.Name, view: Relation | None) -> Relation:
        if name == DIAGNOSTICS:
            self.reads_diagnostics = True
            return Relation("", "SHOW WARNINGS", (), kind="catalogue", samples_data=self.state.tainted)
        bare = self.created((view.schema, *name) if view and len(name) == 1 else name)
        schema, table = bare.schema, bare.name
        if skeleton(schema) == "information_schema":
            schema, table = "information_schema", skeleton(table)
        # MySQL takes these names in any case, but lists them in one.
        rows = self._rows(("relation", schema, table.upper() if schema == "information_schema" else table))
        relation, names = _built(schema, table, rows, replace(self.notes.dialect, modes=frozenset(), utf8=True))
        self.columns |= names
        if (schema, table) in self.state.temporary:
            doubt = f"a temporary table may hide {relation.object}; give it another name" if rows else None
            return replace(relation, doubt=doubt) if doubt else Relation(schema, table, kind="temporary")
        if relation.columns and schema.lower() not in SYSTEM:
            self.tables.add(_use(schema, table, rows))
        self.opens = self.opens or (relation.kind == "table" and bool(rows))
        if OWN_ROUTINES in self.state.vouched:
            # What a view hides from the bastion is its owner's code, as a routine's body is.
            return replace(relation, definition=None) if _is_unread(relation.definition) else relation
        if view and not rows and self.facts is not None:
            doubt = f"the view {view.object} reads {relation.object}, which the login cannot see"
            return replace(relation, doubt=doubt)
        return relation

    def inside(self, program: Program) -> Catalogue:
        self.calls_routines = True
        return _BodyCatalogue(self, program.schema)

    def routine(self, callee: ir.Callee, view: Relation | None) -> Routine:
        return self.routine_in(view.schema if view else self.state.database, callee)

    def routine_in(self, database: str, callee: ir.Callee) -> Routine:
        if callee.kind in ("operator", "type"):
            return Routine(builtin=True, follows=True)
        name = callee.name[-1]
        if callee.name == ("", name) and name in functions.UNIVERSAL:
            return Routine(builtin=True, outputs=("",))
        schema = callee.name[0] if len(callee.name) > 1 else database
        is_bare = callee.kind == "function" and len(callee.name) == 1
        if is_bare and name in functions.BUILT_IN:
            # A space, a quote or another version of the server would make the name mean the stored one.
            stored = self._rows(("functions", schema, "")) if schema else ()
            if all(skeleton(row[1]) != name for row in stored):
                return Routine(builtin=True, tests=bool(functions.TESTING.fullmatch(name)), outputs=("",))
        if is_vouched_for(schema, name, self.state.vouched) or self._is_own(callee, schema):
            return Routine(outputs=("",))
        what = "function" if callee.kind == "function" else "procedure"
        rows = self._rows((what, schema, name)) if schema and not (is_bare and _REACHING.fullmatch(name)) else ()
        if not rows:
            return Routine(f"the {what} {'.'.join(callee.name)} {NOT_HARMLESS}")
        stored_program = routines.read(schema, *rows[0], replace(self.notes.dialect, modes=frozenset(), utf8=True))
        doubts = (self._shadowing(each, schema) or confusable(each) for each in stored_program.notes)
        self.columns.update(column for each in stored_program.notes for column in each.columns)
        return Routine(
            next((not_harmless(f"{schema}.{name}", why) for why in doubts if why), None),
            tests=is_bare and bool(functions.TESTING.fullmatch(name)),
            outputs=("",),
            programs=(stored_program.program,),
            has_others=is_bare and name in functions.BUILT_IN,
            may_be_built_in=is_bare,
        )

    def _is_own(self, callee: ir.Callee, schema: str) -> bool:
        """Whether it is a stored routine of a database that is not the server's, where those are all allowed."""
        if OWN_ROUTINES not in self.state.vouched or not schema or skeleton(schema) in SYSTEM:
            return False
        name = skeleton(callee.name[-1])
        if callee.kind != "function":
            return True
        # A built-in function comes before a stored one of its name.
        is_built_in = len(callee.name) == 1 and name == "load_file"
        return not is_built_in and any(skeleton(row[1]) == name for row in self._rows(("functions", schema, "")))

    def dependents(self, cascade: ir.Cascade) -> Sequence[str]:
        return [f"{cascade.name[-1]}.{row[1]}" for row in self._rows(("tables", cascade.name[-1], ""))]


@dataclass(frozen=True)
class _BodyCatalogue(Catalogue):
    """The catalogue for a routine's body, whose default database is the routine's own."""

    safe = functions.SAFE
    quote = "`"
    _session: StatementCatalogue
    _database: str

    def relation(self, name: ir.Name, view: Relation | None) -> Relation:
        relation = self._session.relation(name if view or len(name) > 1 else (self._database, *name), view)
        if relation.columns is None and relation.kind == "table" and not relation.doubt:
            return replace(relation, doubt=f"it uses {relation.object}, which the login cannot see")
        return relation

    def routine(self, callee: ir.Callee, view: Relation | None) -> Routine:
        return self._session.routine_in(view.schema if view else self._database, callee)

    def inside(self, program: Program) -> Catalogue:
        return self._session.inside(program)

    def created(self, name: ir.Name) -> Relation:
        return self._session.created(name)

    def dependents(self, cascade: ir.Cascade) -> Sequence[str]:
        return self._session.dependents(cascade)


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
def _built(schema: str, table: str, rows: Rows, dialect: Dialect) -> tuple[Relation, frozenset[str]]:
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
def _use(schema: str, table: str, rows: Rows) -> TableUse:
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


def _is_unread(query: ir.Query | None) -> bool:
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
