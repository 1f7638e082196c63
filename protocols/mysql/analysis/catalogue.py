"""What the names in one statement mean, and the check that this is still true."""

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar

from protocols.contract import FieldMasks
from protocols.contract.tables import TableUse
from protocols.mysql.analysis import functions, routines
from protocols.mysql.analysis.cursor import skeleton
from protocols.mysql.analysis.expressions import DIAGNOSTICS, Notes
from protocols.mysql.analysis.facts import ROUTINES, SYSTEM, Fact, FactReader, Rows
from protocols.mysql.analysis.relations import confusable, is_unread, relation_of, use_of
from protocols.sql import ir
from protocols.sql.catalogue import LazyCatalogue
from protocols.sql.lineage import Lineage, follow
from protocols.sql.programs import Program
from protocols.sql.schema import (
    NOT_HARMLESS,
    OWN_ROUTINES,
    Catalogue,
    Relation,
    Routine,
    is_vouched_for,
    not_harmless,
)
from protocols.transport.pacing import in_thread, offload_if_slow

T = TypeVar("T")
# It keeps these tables from being redefined through the bastion until the statement has run.
Hold = Callable[[Iterable[str]], Awaitable[None]]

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


def tables_in(facts: Iterable[Fact]) -> list[str]:
    """The tables and views among these that a user could redefine."""
    return [".".join(fact[1:]) for fact in facts if fact[0] == "relation" and fact[1].lower() not in SYSTEM]


async def compute(inline: bool, job: Callable[[], T]) -> T:
    """Runs a job on the event loop, or in a thread if it may be long."""
    return job() if inline else await in_thread(job)


@dataclass
class StatementCatalogue(LazyCatalogue):
    """The catalogue for one statement. If `facts` is None, names are taken as they stand."""

    reader: FactReader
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
    # The masks of the last pass, with those of renamed columns.
    fields: FieldMasks | None = None
    safe = functions.SAFE
    quote = "`"
    max_passes = 16

    async def follow(self, script: ir.Script, fields: FieldMasks) -> Lineage:
        self.fields = fields
        lineage = await self.run(partial(follow, script, self, fields))
        return lineage if self.facts is None else lineage.doubted(self._shadowing(self.notes, self.state.database))

    async def run(self, job: Callable[[], T]) -> T:
        return await (offload_if_slow(job) if self.inline else in_thread(job))

    def is_complete(self) -> bool:
        return not self.wanted

    async def look_up(self) -> "StatementCatalogue":
        assert self.facts is not None
        if self.hold:
            await self.hold(tables_in(self.wanted))
        self.facts |= await self.reader.read(self.wanted)
        self.wanted.clear()
        # Views and routines make a short statement long.
        self.inline = self.inline and not any(row[0] == "view" for rows in self.facts.values() for row in rows)
        self.inline = self.inline and not any(fact[0] in ROUTINES for fact in self.facts)
        return self

    def give_up(self, lineage: Lineage) -> Lineage:
        return lineage.doubted("its views are too deeply nested to follow")

    async def unchanged(self) -> bool:
        return not self.facts or await self.reader.read(self.facts) == self.facts

    async def refresh(self) -> bool:
        """Looks up again the facts that it has answered from, and returns whether any has changed."""
        assert self.facts is not None
        fresh = await self.reader.read(self.used)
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
        relation, names = relation_of(schema, table, rows, replace(self.notes.dialect, modes=frozenset(), utf8=True))
        self.columns |= names
        if (schema, table) in self.state.temporary:
            doubt = f"a temporary table may hide {relation.object}; give it another name" if rows else None
            return replace(relation, doubt=doubt) if doubt else Relation(schema, table, kind="temporary")
        if relation.columns and schema.lower() not in SYSTEM:
            self.tables.add(use_of(schema, table, rows))
        self.opens = self.opens or (relation.kind == "table" and bool(rows))
        if OWN_ROUTINES in self.state.vouched:
            # What a view hides from the bastion is its owner's code, as a routine's body is.
            return replace(relation, definition=None) if is_unread(relation.definition) else relation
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
