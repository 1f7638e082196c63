from collections.abc import Sequence
from dataclasses import replace

from protocols.sql import ir, side_channels
from protocols.sql.findings import Findings
from protocols.sql.frames import Frame
from protocols.sql.relations import RelationEvaluator
from protocols.sql.routines import RoutineEvaluator, Step
from protocols.sql.schema import Catalogue
from protocols.sql.scope import CteBinding, Range, Scope, Shape, mix, side_by_side
from protocols.sql.values import Value, either
from protocols.sql.writes import WriteEvaluator, equalities, varies

# As `ir.Select.locks`.
_Locks = tuple[str, ...] | None


class QueryEvaluator:
    """The evaluator of a query's columns, and of what its clauses do with masked values."""

    def __init__(self, catalogue: Catalogue, findings: Findings, step: Step, frame: Frame | None = None) -> None:
        def enter(inside: Catalogue, step: Step, frame: Frame) -> RoutineEvaluator:
            return QueryEvaluator(inside, findings, step, frame).expressions

        self._findings = findings
        self.expressions = RoutineEvaluator(catalogue, findings, self.query, step, enter, frame)
        self.relations = RelationEvaluator(self.expressions)
        self._writes = WriteEvaluator(self.expressions, self._sources)

    def query(self, query: ir.Query, scope: Scope) -> Shape:
        self._findings.count_steps()
        scope = self._bind(query, scope)
        match query.body:
            case ir.Select():
                shape, inside = self._select(query.body, scope)
            case ir.Write():
                return self._writes.write(query.body, scope)
            case ir.Values(rows):
                inside = scope.inner()
                if self._findings.detecting and len(rows) > 1 and all(all(map(_is_plain, row)) for row in rows):
                    # A dump's INSERT has thousands of rows, and only which column each literal is in matters.
                    return Shape(
                        tuple((f"column{n}", _any_of(each)) for n, each in enumerate(zip(*rows, strict=False), 1))
                    )
                items = [[ir.Item(each, f"column{n}") for n, each in enumerate(row, 1)] for row in rows]
                shape = self._stack([self.expressions.items(row, inside) for row in items])
                inside = scope.inner([Range("*VALUES*", shape)])
            case ir.Combination():
                shape = self._combine(query.body, scope)
                inside = scope.inner([Range(None, shape)])
        inside = replace(inside, porous=query.bracketed)
        for place, key in enumerate(query.order):
            where = "DISTINCT ON" if place < query.distinct_on else "ORDER BY"
            self._findings.key(self._key(key, shape, inside, outputs_first=True), where, sorts=True)
        for limit in query.limits:
            self.expressions.condition(limit, inside, "LIMIT or OFFSET")
        return shape

    def _bind(self, query: ir.Query, scope: Scope) -> Scope:
        if not query.common:
            return scope
        bindings = dict(scope.bindings)
        base = replace(scope, verbs=("select",), filtered=False, unread=False)
        own = []
        for common in query.common:
            # Under RECURSIVE each sees all the others; otherwise only those before it.
            visible = replace(base, bindings=bindings if query.recursive else dict(bindings))
            own.append(CteBinding(common, visible, query.recursive))
            bindings[common.alias.name or ""] = own[-1]
        for binding in own:
            self._common(binding)
        return replace(scope, bindings=bindings)

    def _common(self, binding: CteBinding) -> Shape:
        if binding.started:
            binding.used = True
            if binding.shape is None:
                self._findings.add_doubt(f"the recursion in {binding.common.alias.name} has no first term")
            return binding.shape or Shape(rest=Value())
        binding.started = True
        common, query = binding.common, binding.common.query

        def evaluate(query: ir.Query) -> Shape:
            shape = self.query(query, binding.scope).renamed(common.alias.columns)
            compared = mix([value for name in common.compared for value in shape.named(name) or shape.values])
            self._findings.condition(compared, "SEARCH or CYCLE")
            return side_by_side([shape, Shape(tuple((name, compared) for name in common.added))])

        if binding.recursive and isinstance(query.body, ir.Combination):
            first = ir.Derived(query.body.left, ir.Alias())
            binding.shape = evaluate(ir.Query(ir.Select((ir.STAR,), (first,)), query.common, query.recursive))
        while True:
            before, binding.shape = binding.shape, evaluate(query)
            if not binding.used or before is None or _state(before) == _state(binding.shape):
                return binding.shape

    def _stack(self, shapes: Sequence[Shape]) -> Shape:
        """Returns the shape of a result that has rows of all these shapes."""
        first = shapes[0]
        if len(shapes) == 1:
            return first
        if any(shape.rest or len(shape.columns) != len(first.columns) for shape in shapes):
            anything = mix([value for shape in shapes for value in shape.values])
            if anything.shaped:
                self._findings.failure(anything, "UNION or VALUES")
            return Shape(tuple((name, anything) for name, _ in first.columns), anything)
        columns = []
        for index, (name, _) in enumerate(first.columns):
            values = [shape.columns[index][1] for shape in shapes]
            self._findings.meet(values)
            if side_channels.may_not_convert(values):
                self._findings.failure(mix(values), "UNION or VALUES")
            columns.append((name, either(values)))
        return Shape(tuple(columns))

    def _combine(self, combination: ir.Combination, scope: Scope) -> Shape:
        scope = replace(scope, unread=False)
        left, right = self.query(combination.left, scope), self.query(combination.right, scope)
        shape = self._stack([left, right])
        if combination.operation == "UNION":
            for value in shape.values:
                self._findings.key(value, "UNION without ALL")
        elif combination.operation != "UNION ALL":
            for index in range(len(shape.values)):
                both = shape.at(index)
                if both.kinds and (both.joined or not both.derived):
                    # Grouping the rows of both sides would tell the same.
                    self._findings.key(both, combination.operation)
                    continue
                self._findings.condition(self.expressions.equal(left.at(index), right.at(index)), combination.operation)
        return shape

    def _select(self, select: ir.Select, scope: Scope) -> tuple[Shape, Scope]:
        expressions, findings = self.expressions, self._findings
        filtered = scope.filtered or varies(select.where)
        ranges = self._sources(select.sources, replace(scope, filtered=filtered, unread=False), select.locks)
        inside = replace(scope.inner(ranges), windows=dict(select.windows))
        shape = expressions.items(select.items, inside)
        inside = replace(inside, unread=False)
        expressions.condition(select.where, inside, "WHERE")
        self._confine(select.where, inside)
        inside = replace(inside, outputs=shape, clause="keys")
        # HAVING sees only the columns that are selected or grouped by.
        expressions.condition(select.having, replace(inside, porous=True), "HAVING")
        for key in select.group:
            findings.key(self._key(key, shape, inside, outputs_first=False), "GROUP BY")
        for _, window in select.windows:
            expressions.window(window, inside)
        for value in shape.values if select.distinct else ():
            findings.key(value, "DISTINCT")
        return shape, inside

    def _confine(self, where: ir.Expression | None, scope: Scope) -> None:
        """Notes the tables that a WHERE confines to sought rows. A view or subquery may have mixed its rows."""
        tables = {table for each in scope.ranges for table in each.objects}
        for reference, others in equalities(where) if not scope.views else ():
            column = self.expressions.value(reference, scope)
            if column.kinds and not column.derived and len(column.origins) == 1:
                ((table, _),) = column.origins
                if table in tables and all(self.expressions.value(each, scope).written for each in others):
                    self._findings.confined.update((table, kind) for kind in column.kinds)

    def _key(self, key: ir.Expression | int, shape: Shape, scope: Scope, *, outputs_first: bool) -> Value:
        if isinstance(key, int):
            return shape.at(key - 1)
        if isinstance(key, ir.Reference) and len(key.name) == 1 and not key.star and (outputs_first or not key.loose):
            outputs, inputs = shape.named(key.name[0]), scope.local(key.name[0])
            if outputs and (outputs_first or not inputs):
                return either(outputs if outputs_first else [*outputs, *scope.unknown()])
            if shape.rest and shape.rest.all_kinds:
                return mix([shape.rest, self.expressions.value(key, scope)])
        return self.expressions.value(key, scope)

    def _sources(self, sources: Sequence[ir.Source], scope: Scope, locks: _Locks = None) -> list[Range]:
        ranges: list[Range] = []
        for source in sources:
            self._findings.count_steps(len(ranges))
            ranges += self._source(source, scope, ranges, locks)
        return ranges

    def _source(self, source: ir.Source, scope: Scope, before: Sequence[Range], locks: _Locks) -> list[Range]:
        if isinstance(source, ir.Join):
            return self._join(source, scope, before, locks)
        name = source.alias.name or (source.name[-1] if isinstance(source, ir.Table) else None)
        if locks is not None and (not locks or name in locks):
            scope = replace(scope, verbs=(*scope.verbs, "lock"))
        match source:
            case ir.Table():
                for argument in source.sample:
                    self.expressions.condition(argument, scope.inner(before), "TABLESAMPLE")
                if len(source.name) == 1 and (binding := scope.bindings.get(source.name[0])):
                    return [Range(name, self._common(binding).renamed(source.alias.columns))]
                return [self.relations.open(source, scope)[1]]
            case ir.Derived(query, alias, lateral):
                shape = self.query(query, scope.inner(before) if lateral else scope)
                return [Range(name, shape.renamed(alias.columns))]
            case ir.Functions(functions, alias, numbered):
                label = name if len(functions) == 1 else None
                shapes = [self._function(each, label, scope.inner(before)) for each in functions]
                shape = side_by_side([*shapes, Shape((("ordinality", Value(scalar=True)),) if numbered else ())])
                return [Range(name or functions[0].name, shape.renamed(alias.columns))]

    def _function(self, function: ir.Function, alias: str | None, scope: Scope) -> Shape:
        if rows := self.expressions.rows(function, alias, scope):
            return rows
        value = replace(self.expressions.value(function.call, scope), unpacked=True)
        names = function.columns
        if names is None and isinstance(function.call, ir.Call):
            names = self.expressions.routine(function.call.callee, scope).outputs or (("",) if value.scalar else None)
        if names is None and value.paths and self._findings.detecting:
            names = ("",)
        if names is None:
            return Shape(rest=mix([value]))
        column = replace(mix([value]), scalar=value.scalar)
        detecting = self._findings.detecting
        values = (detecting.output(function, name, value, column) if detecting else column for name in names)
        return Shape(tuple(zip((name or alias or function.name for name in names), values, strict=True)))

    def _join(self, join: ir.Join, scope: Scope, before: Sequence[Range], locks: _Locks) -> list[Range]:
        lefts = self._source(join.left, scope, before, locks)
        rights = self._source(join.right, scope, [*before, *lefts], locks)
        left, right = lefts[-1].shape, rights[-1].shape
        self._findings.count_steps(len(left.columns) + len(right.columns))
        self.expressions.condition(join.on, scope.inner([*lefts, *rights]), "JOIN")
        using = join.using
        if join.natural:
            using = tuple(name for name, _ in left.columns if right.named(name))
            if left.rest or right.rest:
                self._findings.condition(mix([*left.values, *right.values]), "NATURAL JOIN")
        invisible = (*lefts[-1].invisible, *rights[-1].invisible)
        both = side_by_side([left, right])
        if invisible and (join.natural or any(value in invisible for name in using for value in both.named(name))):
            self._findings.add_doubt("it may join by an invisible column; write the condition with ON")
        if join.left_order:
            places = {name: place for place, (name, _) in enumerate(left.columns)}
            using = tuple(sorted(using, key=lambda name: places.get(name, 0)))
        shared = []
        for name in using:
            if any(side.named("") and not side.named(name) for side in (left, right)):
                self._findings.add_doubt(f"USING ({name}) may mean a column that has no alias; give it one")
            self.expressions.routine(ir.Callee("operator", ("=",)), scope)
            one, other = (either(side.named(name) or [side.rest or mix(side.values)]) for side in (left, right))
            self._findings.condition(self.expressions.equal(one, other), "JOIN")
            shared.append((name, either([one, other])))
        shape = Shape((*shared, *(column for column in both.columns if column[0] not in using)), both.rest)
        objects = (*lefts[-1].objects, *rights[-1].objects)
        joined = Range(join.alias.name, shape.renamed(join.alias.columns), objects=objects, invisible=invisible)
        if join.alias.name:
            return [joined]
        sides = [*lefts, *rights, *([Range(join.using_alias, Shape(tuple(shared)))] if join.using_alias else [])]
        return [*(replace(each, exposed=False) for each in sides if each.name), joined]


def _is_plain(expression: ir.Expression) -> bool:
    return isinstance(expression, ir.Constant | ir.Parameter)


def _any_of(expressions: Sequence[ir.Expression]) -> Value:
    inputs = frozenset(each for each in expressions if isinstance(each, ir.Constant | ir.Parameter))
    return Value(inputs=inputs, written=True, scalar=True)


def _state(shape: Shape) -> list[object]:
    return [
        (value.masking, value.traits, value.origins, value.inputs, value.written, value.scalar, value.stored)
        for value in shape.values
    ]
