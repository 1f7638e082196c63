"""INSERT, UPDATE, DELETE and MERGE: what they change, and where they put masked values."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from protocols.contract import Column, Write
from protocols.sql import ir
from protocols.sql.assignments import AssignmentEvaluator, AssignmentTarget, How, only_value
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.relations import RelationEvaluator
from protocols.sql.schema import Relation
from protocols.sql.scope import Range, Scope, Shape
from protocols.sql.stored import PlannedWrite
from protocols.sql.values import Value, computed


def varies(condition: ir.Expression | None) -> bool:
    """Whether a condition can tell one row from another, as `true`, `1 = 1` and `id = id` cannot."""
    match condition:
        case None | ir.Constant() | ir.Parameter() | ir.Variable():
            return False
        case ir.Call(arguments, ir.Callee("syntax", ("or",))):
            return all(varies(each) for each in arguments)
        case ir.Call(arguments):
            return any(varies(each) for each in arguments)
        case ir.Equal(left, right):
            return right != (left,) and any(varies(each) for each in (left, *right))
    return True


class WriteEvaluator:
    """The evaluator of statements that change rows."""

    def __init__(
        self, expressions: ExpressionEvaluator, sources: Callable[[Sequence[ir.Source], Scope], list[Range]]
    ) -> None:
        self._expressions = expressions
        self._findings = expressions.findings
        self._relations = RelationEvaluator(expressions)
        self._assignments = AssignmentEvaluator(expressions)
        self._sources = sources

    def write(self, write: ir.Write, scope: Scope) -> Shape:
        findings, expressions = self._findings, self._expressions
        scope = replace(scope, filtered=False)
        filtered = varies(write.where) or any(change.sees == "conflict" for change in write.changes)
        verbs = tuple(dict.fromkeys(change.verb for change in write.changes if change.verb)) or ("select",)
        relation, target = self._relations.open(write.target, replace(scope, verbs=verbs, filtered=filtered))
        sources = self._sources(write.sources, replace(scope, filtered=filtered))
        both = scope.inner([*sources, target] if write.target_last else [target, *sources])
        expressions.condition(write.where, both, "WHERE")
        for compared in write.conflict:
            value = expressions.value(compared, both)
            findings.condition(expressions.equal(value, Value(written=True, fixed=True)), "ON CONFLICT")
        replacing = _replacing(write)
        every = {column.name for column in relation.columns or () if not column.generated}
        for change in write.changes:
            visible = {
                "both": both.ranges,
                "target": [target],
                "sources": sources,
                "conflict": [target, Range("excluded", target.shape, exposed=False)],
            }
            inside = scope.inner(visible[change.sees])
            expressions.condition(change.where, inside, "WHERE")
            if change.verb == "delete" and replacing is not None:
                self._deletes(relation, write, both)
            how: How = "load" if change.loads else "insert" if change.verb == "insert" else "update"
            named = {name for each in change.assignments for name in each.columns or every}
            if how == "insert" and not named >= every:
                how = "add"
            for assignment in change.assignments:
                self._assignments.assign(assignment, AssignmentTarget(relation, target, how, replacing), inside)
        returned = expressions.items(write.returning, both)
        if any(name == relation.object for value in returned.values for name, _ in value.origins):
            self._relations.open(write.target, replace(scope, filtered=filtered or verbs == ("insert",)))
        return returned

    def _deletes(self, relation: Relation, statement: ir.Write, scope: Scope) -> None:
        """Notes one column by which the rows are chosen, so that they are known if they are inserted again."""
        write = Write(relation.object, (), how="delete", table=relation.name)
        keys = {column.name[-1]: values for column, values in equalities(statement.where)}
        primary = (column.name for column in relation.columns or () if column.primary)
        if name := next((name for name in ("id", *reversed(list(primary)), *reversed(keys)) if name in keys), None):
            chosen = computed([self._expressions.value(each, scope) for each in keys[name]])
            self._findings.store(PlannedWrite(replace(write, column=Column(origins=frozenset([name]))), chosen.inputs))
        elif varies(statement.where) or statement.sources or statement.returning:
            self._findings.store(PlannedWrite(write))
        else:
            self._findings.store(PlannedWrite(replace(write, how="empty" if statement.where is None else "erase")))


def equalities(condition: ir.Expression | None) -> Iterator[tuple[ir.Reference, tuple[ir.Expression, ...]]]:
    """The columns that a condition requires to equal one of some constants."""
    match condition:
        case ir.Call(arguments, ir.Callee("syntax", ("and",))):
            for each in arguments:
                yield from equalities(each)
        case ir.Equal(ir.Reference(name) as column, right, ir.Callee(_, ("=",))) if name:
            if not any(map(varies, right)):
                yield column, right


def _replacing(write: ir.Write) -> frozenset[str] | None:
    """The columns in which an INSERT overwrites a conflicting row. None means all of them."""
    if not any(change.sees == "conflict" for change in write.changes):
        return frozenset()
    if any(change.verb == "delete" for change in write.changes):
        return None
    updates = (each for change in write.changes if change.verb == "update" for each in change.assignments)
    return frozenset(name for each in updates if _may_take_null(only_value(each)) for name in each.columns or ())


def _may_take_null(value: ir.Expression | None) -> bool:
    kept = isinstance(value, ir.Call) and value.role in ("coalesce", "erasure")
    return not (kept or isinstance(value, ir.Constant | ir.Parameter))
