"""Works out what a whole statement does."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

from protocols.contract import Column, FieldMasks, Pair, Write
from protocols.contract.tables import TableRename, TableUse
from protocols.sql import ir
from protocols.sql.definitions import DefinitionEvaluator
from protocols.sql.edits import PendingEdit
from protocols.sql.findings import Findings, TooComplex
from protocols.sql.provisos import Proviso
from protocols.sql.queries import QueryEvaluator
from protocols.sql.schema import Catalogue, Relation, not_harmless
from protocols.sql.scope import Scope, Shape, mix
from protocols.sql.stored import ANYTHING, PlannedWrite
from protocols.sql.values import Value, column_of


@dataclass(frozen=True)
class Lineage:
    """What following a statement has found: its effects, its result's masks, and any leak or doubt."""

    pairs: tuple[Pair, ...]
    columns: tuple[Column, ...] | None
    touches: frozenset[str]
    # The constants and parameters that are bound for masked columns.
    hidden: frozenset[ir.Constant | ir.Parameter]
    sensitive: bool
    doubt: str | None
    leak: str | None
    # The constants and parameters that are compared with a masked or subject field, after its kind or name.
    sought: frozenset[tuple[str, ir.Constant | ir.Parameter]] = frozenset()
    stored: tuple[PlannedWrite, ...] = ()
    pending_edits: tuple[PendingEdit, ...] = ()
    # As `Action.confined`.
    confined: frozenset[tuple[int, str]] = frozenset()
    # The names of the masked columns in its tables, whether or not they are read.
    masked_columns: frozenset[str] = frozenset()
    # Why the database's own routines in it are not understood, if it was followed as though they were harmless.
    unread_routines: str | None = None
    # As `Action.filters` and `Action.exposes`.
    filters: frozenset[str] = frozenset()
    exposes: frozenset[str] = frozenset()
    # The columns of each result set that a procedure may send. None stands for one whose columns are not known.
    result_sets: tuple[tuple[Column, ...] | None, ...] = ()
    provisos: tuple[Proviso, ...] = ()
    # The places of the constants whose values may have decided something. It holds only for those values.
    consulted: frozenset[int | None] = frozenset()
    # What it renames that has a mask, and once they have been looked up, the same with their tables.
    renames: tuple[TableRename, ...] = ()
    renamed_tables: tuple[tuple[TableUse, TableRename], ...] = ()

    @property
    def hidden_places(self) -> set[int]:
        return {each.place for each in self.hidden if isinstance(each, ir.Constant) and each.place is not None}

    def with_tables(self, uses: Collection[TableUse]) -> "Lineage":
        """An index has columns too, but it is not among the tables, and needs no mask."""
        renamed = tuple((use, rename) for rename in self.renames for use in uses if use.table[:2] == rename.old)
        return replace(self, renamed_tables=renamed) if renamed else self

    def doubted(self, why: str | None) -> "Lineage":
        """Marks the statement as not understood, if there is a reason. An earlier reason is kept."""
        if not why or self.doubt:
            return self
        return replace(self, doubt=why, columns=None, stored=(*self.stored, ANYTHING))


def follow(script: ir.Script, catalogue: Catalogue, fields: FieldMasks) -> Lineage:
    findings = Findings(fields)
    try:
        shape = _StatementEvaluator(catalogue, findings).run(script)
        columns, confined = _columns(script, shape, findings), findings.confined_columns(shape.values)
        if fields.subjects:
            # Subject fields are followed in a second pass, each as a revealed kind, so that they change no decision.
            names = fields.subjects
            listed = (*zip(names, names, strict=True), *fields.renamed_subjects)
            apart = Findings(FieldMasks(listed, revealed=frozenset(names)))
            named = _StatementEvaluator(catalogue, apart).run(script)
            findings.sought |= apart.sought
            if columns and not script.explain and len(named.values) == len(columns):
                columns = tuple(map(_with_subjects, columns, named.values))
                confined |= apart.confined_columns(named.values)
    except (TooComplex, RecursionError):
        columns, confined = None, frozenset()
        findings.add_doubt("with the views that it uses, it is too large or too deeply nested to follow")
    pairs = findings.pairs()
    for pair in pairs:
        if pair.verb in ("truncate", "drop") and pair.object not in findings.without_rows:
            write = Write(pair.object, (), how="empty", table=pair.object.rpartition(".")[2])
            findings.store(PlannedWrite(replace(write, how="drop") if pair.verb == "drop" else write))
    if findings.doubt:
        findings.store(ANYTHING)
    return Lineage(
        pairs,
        None if findings.doubt else columns,
        frozenset(findings.touches),
        frozenset(findings.hidden),
        bool(findings.involved or (findings.doubt and fields.masked)),
        findings.doubt,
        findings.leak,
        frozenset(findings.sought),
        findings.stored(),
        tuple(findings.pending_edits),
        confined if columns and not findings.doubt else frozenset(),
        frozenset(findings.masked_columns),
        filters=findings.filters,
        exposes=findings.exposes,
        result_sets=tuple(_columns(script, each, findings) for each in findings.result_sets.values()),
        provisos=tuple(findings.provisos),
        consulted=frozenset(each.place for each in findings.consulted if isinstance(each, ir.Constant)),
        renames=tuple(findings.renames),
    )


def _columns(script: ir.Script, shape: Shape, findings: Findings) -> tuple[Column, ...] | None:
    if script.explain:
        # A plan quotes the statement's constants.
        kinds = frozenset(findings.touches if findings.hidden else ()) & findings.fields.revealed
        return (Column("QUERY PLAN", kinds, derived=bool(kinds)),)
    return None if shape.rest else tuple(column_of(name, value) for name, value in shape.columns)


def _with_subjects(column: Column, named: Value) -> Column:
    """`named` is the same column, with the subject fields that it comes from as its kinds."""
    if named.kinds and (named.exact or not named.derived):
        return replace(column, subject=min(named.kinds))
    keys = [(".".join(path), name) for path, name in named.paths]
    sources = [source.lower() for _, source in named.origins]
    for name in named.kinds:
        # Where two tables have a column of that name, a key does not say whose it is.
        if sources.count(key := name.rpartition(".")[2]) <= 1:
            keys.append((key, name))
    return replace(column, subject_keys=tuple(sorted(keys)))


class _StatementEvaluator:
    def __init__(self, catalogue: Catalogue, findings: Findings) -> None:
        self._catalogue = catalogue
        self._findings = findings
        self._queries = QueryEvaluator(catalogue, findings, self._step)
        self._definitions: DefinitionEvaluator

    def run(self, script: ir.Script) -> Shape:
        findings = self._findings
        self._definitions = DefinitionEvaluator(self._queries.expressions, self._shape, script.steps)
        for step in script.steps:
            self._step(step, Scope())
        if findings.routine_with_tables and any(isinstance(step, ir.Define) for step in script.steps):
            why = "it uses tables, and the server would call it later, where its names could mean others"
            findings.add_doubt(not_harmless(findings.routine_with_tables, why))
        shape = self._queries.query(script.query, Scope()) if script.query else Shape()
        for value in shape.values:
            findings.read(value)
        if findings.filters:
            shape = self._without_guesses(shape)
        if script.explain == "plan":
            # The arguments, which follow, are evaluated even so.
            findings.only_planned()
        given = [self._queries.expressions.value(each, Scope()) for each in script.arguments]
        if given:
            findings.escape(mix(given), "a prepared statement's parameter")
            findings.give_arguments(given)
            if mix(given).all_kinds:
                # Even a revealed value must be masked in the recording, and its columns are not known.
                findings.add_doubt("an argument of EXECUTE has a masked value in it")
        if findings.warning and any(pair.verb not in ("select", "lock") for pair in findings.pairs()):
            findings.failure(findings.warning[0], f"in a write, {findings.warning[1]}")
        if findings.computes and findings.acts:
            # An example is `name < 'K' AND nextval('s') > 0`.
            findings.infer(
                frozenset(findings.touches) & findings.limiting,
                f"whether {findings.acts} is called could depend on what is computed from a masked column. "
                "Do the two in separate statements",
            )
        if script.explain and (
            findings.searched or findings.filters or (script.explain == "run" and findings.computes)
        ):
            findings.add_leak(
                "a plan's estimates and sizes tell of the values in a masked column. "
                "Explain the statement without comparing that column or computing from it",
                frozenset(findings.touches) & findings.limiting,
            )
        return shape

    def _without_guesses(self, shape: Shape) -> Shape:
        findings = self._findings
        masked = partial(findings.guesses.masked, filters=findings.filters)
        for value, into in list(findings.unmasked_escapes):
            findings.escape(masked(value), into)
        return Shape(tuple((name, masked(value)) for name, value in shape.columns), shape.rest and masked(shape.rest))

    def _step(self, step: ir.Step, scope: Scope) -> None:
        findings = self._findings
        match step:
            case ir.Doubt(why, leaks):
                findings.add_doubt(why)
                if leaks:
                    findings.add_leak(why)
            case ir.IfMasked():
                for each in step.under(findings.fields):
                    self._step(each, scope)
            case ir.Effect():
                self._effect(step, scope)
            case ir.Cascade(verb):
                for name in self._catalogue.dependents(step):
                    findings.add(Pair(verb, name, no_where=verb == "truncate"))
            case ir.Sink(query, into, table):
                shape = self._queries.query(query, Scope())
                if into:
                    findings.escape(mix(shape.values), into)
                    findings.store_anywhere(shape.values, into)
                    findings.create(table, shape.columns if table else ())
            case ir.Refresh(name):
                self._refresh(name)
            case ir.Replace(view):
                self._replace(view)
            case ir.Define():
                self._definitions.define(step)
            case ir.Retype():
                self._definitions.retype(step)
            case ir.Move():
                self._definitions.move(step)

    def _effect(self, effect: ir.Effect, scope: Scope) -> None:
        findings = self._findings
        if effect.on == "plain":
            findings.add(Pair(effect.verb, ".".join(effect.name)))
        elif effect.on == "new":
            findings.add(Pair(effect.verb, self._catalogue.created(effect.name).object))
        elif effect.on == "deep":
            self._queries.relations.open(ir.Table(effect.name), Scope(verbs=(effect.verb,), filtered=True))
        else:
            relation = self._catalogue.relation(effect.name, scope.view)
            findings.add_doubt(relation.doubt)
            findings.effect(effect.verb, relation, (), only=False, no_where=effect.no_where)
            if effect.verb == "drop" and (effect.temporary or relation.kind in ("view", "temporary")):
                findings.without_rows.add(relation.object)
            # Errors from rebuilding an index or checking a constraint quote rows.
            self._shape(replace(relation, definition=None))

    def _shape(self, relation: Relation) -> Shape:
        return self._queries.relations.shape(relation, Scope(verbs=()))

    def _refresh(self, name: ir.Name) -> None:
        """Refuses to store masked values through a second view, which could be redefined and so hide their masks."""
        relation = self._catalogue.relation(name, None)
        self._findings.refreshes = True
        shape = self._queries.relations.shape(relation, Scope())
        if routine := self._findings.routine_with_tables:
            self._findings.escape(mix(shape.values), f"{relation.object}, which is filled by {routine},")
        pairs = self._findings.pairs()
        if {pair.object for pair in pairs} & {name for pair in pairs for name in pair.via[1:]}:
            self._findings.escape(mix(shape.values), f"{relation.object}, which is filled through another view,")

    def _replace(self, name: ir.Name) -> None:
        relation = self._catalogue.relation(name, None)
        if relation.columns is not None and relation.definition is None:
            self._findings.add_leak(
                f"masks are not followed through {relation.object}, so it cannot be replaced. Create a view of your own"
            )
        # The view's present definition is about to go, so its own leaks and doubts do not count.
        present = Findings(self._findings.fields)
        shape = _StatementEvaluator(self._catalogue, present)._shape(relation)
        masked = present.limited(mix(shape.values))
        if masked and set(self._catalogue.dependents(ir.Cascade("drop", name))) - {relation.object}:
            self._findings.add_leak(
                f"{relation.object} has masked columns, and a view over it could have stored them. "
                "Drop the views that depend on it first"
            )
