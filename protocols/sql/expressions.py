from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from protocols.sql import extents, ir, side_channels, total_functions
from protocols.sql.computations import ComputationRules
from protocols.sql.findings import MAX_COLUMNS, Findings, TooComplex
from protocols.sql.schema import Catalogue, Routine
from protocols.sql.scope import Range, Scope, Shape, mix, side_by_side
from protocols.sql.stored import NULL, Part
from protocols.sql.values import Value, computed, descend, either, keyed

# What these test decides between other values, and is no part of the result.
_CHOICES = ("CASE", "IF", "FILTER")
# These put tests together, and do not set their operands against each other.
_CONNECTIVES = ("and", "or", "case")


@dataclass(frozen=True)
class ExpressionEvaluator:
    """The evaluator of an expression's value, and of what it does with masked values on the way."""

    catalogue: Catalogue
    findings: Findings
    # These evaluate the subqueries and the side effects inside an expression.
    query: Callable[[ir.Query, Scope], Shape]
    step: Callable[[ir.Step, Scope], None]

    def condition(self, expression: ir.Expression | None, scope: Scope, where: str) -> bool:
        """Evaluates a condition, and returns whether it can tell one row from another."""
        if expression is None:
            return False
        value = self.value(expression, replace(scope, decides=True))
        self.findings.condition(value, where)
        return not value.fixed

    def items(self, items: Sequence[ir.Item], scope: Scope) -> Shape:
        shapes: list[Shape] = []
        for item in items:
            # A subquery may name the items before it.
            earlier = replace(scope, outputs=side_by_side(shapes)) if item.nests else scope
            shapes.append(self._item(item, earlier))
        shape = side_by_side(shapes)
        if len(shape.columns) > MAX_COLUMNS:
            raise TooComplex
        self.findings.count_steps(len(shape.columns))
        # A computed constant may be a set of rows, which could serve as a whole dictionary to search with.
        columns = ((name, replace(v, fixed=False) if v.fixed and not v.written else v) for name, v in shape.columns)
        return Shape(tuple(columns), shape.rest)

    def _item(self, item: ir.Item, scope: Scope) -> Shape:
        match item.value:
            case ir.Reference((), star=True):
                return side_by_side([self._whole(each, scope) for each in scope.ranges if each.exposed])
            case ir.Reference(name, star=True):
                found = scope.range(name)
                if found and sum(each.name == found.name for each in scope.ranges) > 1 and len(name) == 1:
                    self.findings.add_doubt(f"more than one table is called {found.name}; give them aliases")
                return self._whole(found, scope) if found else Shape(rest=self._unresolved())
            case ir.Field(of, None):
                row = self.value(of, scope)
                return Shape(rest=mix([row])) if row.fields is None else Shape(row.fields)
        return Shape(((item.name, self.value(item.value, scope)),))

    def _whole(self, source: Range, scope: Scope) -> Shape:
        if not scope.views and not scope.unread:
            self.findings.starred.update(source.objects)
        return source.listed

    def value(self, expression: ir.Expression, scope: Scope) -> Value:
        findings = self.findings
        findings.count_steps()
        match expression:
            case ir.Constant(place, null):
                inputs: frozenset[Part] = frozenset([expression] if place is not None and not scope.views else [])
                nulls = frozenset([NULL]) if null and not scope.views else inputs
                extent = (
                    total_functions.of_constant(expression, self.catalogue.safe.integer) if findings.limiting else None
                )
                return Value(
                    inputs=inputs,
                    nulls=nulls,
                    written=True,
                    fixed=True,
                    null=null,
                    scalar=True,
                    extent=extent,
                    literal=expression,
                    # A server may fail to convert a number that is out of the ordinary.
                    risky=bool(findings.limiting) and extent is None and expression.text is not None,
                )
            case ir.Parameter():
                inputs, literal = frozenset([expression]), None if scope.views else expression
                return Value(
                    inputs=inputs, nulls=inputs, written=True, fixed=True, extent=extents.PARAMETER, literal=literal
                )
            case ir.Variable(content):
                known = self.value(content, scope) if content else Value()
                kinds = findings.detecting.variables if findings.detecting and not content else frozenset()
                # A routine that was not read may have set it.
                opaque = findings.fields.reads_all and not content
                return Value(
                    kinds, derived=bool(kinds), inputs=known.inputs, nulls=known.nulls, scalar=True, opaque=opaque
                )
            case ir.Reference(name, star):
                found = self._reference(expression, scope)
                if not star and any(not column for _, column in found.origins):
                    # The table's columns are not known, so the name is taken to be one of them.
                    origins = frozenset((table, column or name[-1]) for table, column in found.origins)
                    unknown = [table for table, column in found.origins if not column]
                    found = replace(found, origins=origins)
                    if findings.detecting:
                        named = [findings.detecting.by_name(table, name[-1]) for table in unknown]
                        found = either([*named, found] if found.all_kinds else named)
                # A constant that is read from a list stays `written`, but what is computed from it is not `fixed`.
                return replace(found, fixed=False, literal=None) if found.fixed or found.literal else found
            case ir.Field(of, name):
                return self._field(self.value(of, scope), name, scope)
            case ir.Key(of, keys, as_text, operator, cast):
                self.routine(operator, scope)
                whole = self.value(of, scope)
                if findings.detecting:
                    return findings.detecting.pick(whole, keys, as_text)
                part = descend(whole, keys, as_text) if self.routine(cast, scope).builtin else computed([whole])
                for key in keys:
                    part = keyed(findings.fields, part, key)
                findings.involved |= part.kinds
                part = replace(part, risky=part.risky or not isinstance(of, ir.Reference | ir.Key))
                if part.shaped:
                    findings.failure(part, side_channels.name_of(operator) or "a subscript")
                extent = extents.TEXT if as_text else None
                return replace(part, is_json=not as_text and operator is not None, unpacked=True, extent=extent)
            case ir.Call():
                return self._call(expression, scope)
            case ir.Equal():
                return self._comparison(expression, scope)
            case ir.Test(of, where, local):
                tested = self.value(of, scope)
                if findings.detecting and where in _CHOICES:
                    return Value(scalar=True)
                # What a local test decides is masked in turn, and the call around it judges whether that could fail.
                if not local:
                    findings.condition(tested, where)
                result = replace(computed([tested]), extent=tested.extent, literal=tested.literal)
                if where != "NULLIF":
                    return replace(result, nulls=frozenset())
                first = of.arguments[0] if isinstance(of, ir.Call) else of
                return replace(result, extent=self.value(first, scope).extent if _is_column(first) else None)
            case ir.Escape(of, into, effects):
                escaping = mix([self.value(each, scope) for each in of])
                findings.escape(escaping, into)
                findings.acts = into
                if findings.detecting:
                    findings.detecting.escaped |= escaping.kinds
                    findings.detecting.variables |= escaping.kinds
                for effect in effects:
                    self.step(effect, scope)
                return replace(escaping, risky=True)
            case ir.Subquery():
                return replace(self._subquery(expression, scope), risky=True, literal=None)
            case ir.Doubt():
                self.step(expression, scope)
                return self._unresolved()

    def _comparison(self, comparison: ir.Equal, scope: Scope) -> Value:
        self.routine(comparison.operator, scope)
        operands = one, *others = [self.value(each, scope) for each in (comparison.left, *comparison.right)]
        equal = computed([self.equal(one, other) for other in others])
        if not self.findings.limiting:
            return equal
        operation = comparison.spelling or comparison.operator.name[-1]
        is_steered = side_channels.steers(self.catalogue.safe, operands, in_order=True)
        if (is_steered or side_channels.may_not_convert(operands)) and (self.findings.refreshes or not scope.is_stored):
            self.findings.failure(equal, operation)
        if any(each.all_kinds for each in operands):
            parts = (part for each in operands for _, part in each.fields or [("", each)])
            self.findings.consulted.update(*(part.inputs for part in parts if not part.written))
        operations = tuple(dict.fromkeys((*equal.operations, operation))) if equal.kinds else ()
        risky = any(each.risky for each in operands) or side_channels.may_clash(self.catalogue.safe, "=", operands)
        return replace(equal, risky=risky, extent=extents.BOOLEAN, operations=operations)

    def equal(self, left: Value, right: Value) -> Value:
        if left.fields and right.fields and len(left.fields) == len(right.fields):
            self.findings.count_steps(len(left.fields))
            return computed([self.equal(a, b) for (_, a), (_, b) in zip(left.fields, right.fields, strict=True)])
        if left.all_kinds or right.all_kinds:
            self.findings.guesses.note([left, right], equal=True)
            left, right = (replace(side, fixed=True) if side.written else side for side in (left, right))
        coerces = self.catalogue.safe.coerces and not self.findings.detecting
        if coerces and (_read_as_number(left, right) or _read_as_number(right, left)):
            self.findings.equal(left, right)
            self.findings.warning = computed([left, right]), "="
            return self.findings.computing(computed([left, right]))
        return self.findings.equal(left, right)

    def routine(self, callee: ir.Callee | None, scope: Scope) -> Routine:
        if (
            callee is None
            or callee.kind == "syntax"
            or (self.findings.detecting and callee.kind in ("operator", "type"))
        ):
            return Routine(builtin=True, follows=True)
        routine = self.catalogue.routine(callee, scope.view)
        self.findings.add_doubt(routine.doubt)
        return routine

    def _unresolved(self) -> Value:
        """The value of an unknown name. The server will most likely reject it, or else it could mean anything."""
        kinds = frozenset(self.findings.involved)
        if self.findings.detecting:
            self.findings.detecting.unresolved = True
        return Value(kinds, derived=bool(kinds), opaque=True)

    def _reference(self, reference: ir.Reference, scope: Scope) -> Value:
        name = reference.name
        if reference.star:
            source = scope.range(name) if name else None
            return self._whole(source, scope).row() if source else self._unresolved()
        if reference.loose:
            known, unknown = scope.loosely(name)
            if not known:
                return mix(unknown) if unknown else self._unresolved()
            unknown = [each for each in unknown if each.all_kinds]
            return mix([*known, *unknown]) if unknown else either(known)
        if len(name) == 1:
            found, nearer = scope.column(name[0])
            if found is None and (source := scope.range(name)):
                found = self._whole(source, scope).row()
            if found is None:
                return mix(nearer) if nearer else self._unresolved()
            return mix([found, *nearer]) if nearer else found
        source = scope.range(name[:-1])
        if source is None:
            return self._unresolved()
        if columns := source.shape.named(name[-1]):
            return either(columns)
        if name[-1] in source.implicit:
            return Value()
        return self._field(source.shape.row(), name[-1], scope)

    def _field(self, row: Value, name: str | None, scope: Scope) -> Value:
        if name is None:
            return row
        if found := Shape(row.fields or ()).named(name):
            return either(found)
        # `x.f` may also be `f(x)`, or a cast to the type `f`.
        self._apply(ir.Callee("type", (name,)), [row], scope)
        call = ir.Call((ir.Reference(()),), ir.Callee("notation", (name,)))
        result, routine = self._apply(call.callee, [row], scope)
        if row.fields is None and self.findings.limiting:
            result = ComputationRules(self.catalogue.safe, self.findings).apply(call, [row], result, routine, scope)
        return self.findings.computing(replace(result, risky=True))

    def _subquery(self, subquery: ir.Subquery, scope: Scope) -> Value:
        inside = replace(scope, verbs=("select",), filtered=False, unread=subquery.mode == "exists")
        findings = self.findings
        first, opened = len(findings.guesses.tests), findings.opened.copy()
        shape = self.query(subquery.query, inside)
        if subquery.mode == "exists":
            value = Value()
        elif subquery.mode == "array":
            value = replace(mix(shape.values), scalar=shape.at(0).scalar)
        else:
            value = shape.at(0) if subquery.mode == "value" and len(shape.columns) == 1 else shape.row()
        return findings.guesses.of_subquery(value, scope, first, set(findings.opened - opened))

    def _apply(self, callee: ir.Callee | None, arguments: Sequence[Value], scope: Scope) -> tuple[Value, Routine]:
        routine = self.routine(callee, scope)
        result = computed(arguments)
        if callee and routine.returns_set:
            self.findings.condition(result, f"the number of rows from {callee.name[-1]}")
        elif callee and routine.tests:
            self.findings.condition(result, f"what {callee.name[-1]} does")
            if callee.kind != "type":
                self.findings.acts = callee.name[-1]
        scalar = routine.outputs == ("",) or (routine.follows and all(each.scalar for each in arguments))
        return replace(result, scalar=scalar), routine

    def _call(self, call: ir.Call, scope: Scope) -> Value:
        findings = self.findings
        if call.role == "row":
            row = side_by_side([self._item(ir.Item(each, f"f{n}"), scope) for n, each in enumerate(call.arguments, 1)])
            return replace(row.row(), fixed=all(value.fixed for value in row.values))
        arguments = [self.value(each, scope) for each in call.arguments]
        for key in call.keys:
            findings.key(self.value(key, scope), f"ORDER BY in {side_channels.name_of(call.callee)}()", sorts=True)
        for argument in arguments if call.distinct else ():
            findings.key(argument, f"DISTINCT in {side_channels.name_of(call.callee)}()")
        if call.window:
            self.window(call.window, scope)
        result, routine = self._apply(call.callee, arguments, scope)
        name = side_channels.name_of(call.callee)
        if call.callee and call.callee.kind in ("function", "notation") and not routine.builtin and not scope.views:
            findings.store_anywhere(arguments, name)
        is_json = name in self.catalogue.safe.documents
        is_json = is_json or (call.role == "coalesce" and any(each.is_json or each.paths for each in arguments))
        if result.nulls or is_json:
            result = replace(result, nulls=_nulls(call, name, arguments), is_json=is_json)
        if call.callee is None or call.callee.kind != "syntax":
            findings.meet(arguments, strings_only=call.callee is not None and call.callee.kind == "function")
        if result.kinds and name not in _CONNECTIVES and not any(isinstance(each, ir.Test) for each in call.arguments):
            findings.guesses.note(arguments, equal=False)
        if findings.detecting:
            written = call.role in ("text", "list") and all(each.written for each in arguments)
            result = replace(result, written=written, opaque=result.opaque or not routine.builtin)
            return findings.detecting.call(call, arguments, result)
        if call.role == "presence" and not any(_nullness_is_computed(each) for each in arguments):
            findings.read(result)
            extent, fixed = extents.COUNT if name == "count" else extents.BOOLEAN, bool(arguments) and result.fixed
            # The constants in it are not followed further, so their values must not matter.
            return Value(scalar=True, fixed=fixed, risky=result.risky or bool(result.inputs), extent=extent)
        if findings.limiting:
            result = ComputationRules(self.catalogue.safe, findings).apply(call, arguments, result, routine, scope)
        if call.role == "text" and routine.builtin:
            only = arguments[0]
            result = replace(result, exact=bool(only.kinds) and (only.exact or not only.derived))
        if call.role in ("text", "list") and all(each.written for each in arguments):
            result = replace(result, written=True, null=call.callee is not None and arguments[0].null)
        return result if result.exact else findings.computing(result)

    def window(self, window: ir.Window, scope: Scope) -> None:
        order, base, seen = list(window.order), window.base, set[str]()
        while base in scope.windows and base is not None and base not in seen:
            seen.add(base)
            order += scope.windows[base].order
            base = scope.windows[base].base
        for key in window.keys:
            self.findings.key(self.value(key, scope), "PARTITION BY")
        for key in window.order:
            self.findings.key(self.value(key, scope), "a window's ORDER BY", sorts=True)
        for bound in (*window.offsets, *(order if window.measured else ())):
            self.condition(bound, scope, "a window's frame")


def _nulls(call: ir.Call, name: str, arguments: Sequence[Value]) -> frozenset[Part]:
    """The parts that make a call's result NULL if they are."""
    if call.role == "coalesce" or "_populate_record" in name:
        return computed(arguments[-1:]).nulls
    if name in ("nullif", "="):
        return computed(arguments[:1]).nulls
    if name.startswith(("json_build", "jsonb_build", "json_object", "json_array")):
        return frozenset()
    if call.callee is None or call.callee.kind == "syntax":
        return computed(arguments).nulls
    # A literal after the first is a format or a pattern, which may well be empty.
    others = (part for part in computed(arguments[1:]).nulls if isinstance(part, ir.Parameter) or part.null)
    return computed(arguments[:1]).nulls.union(others)


def _read_as_number(column: Value, other: Value) -> bool:
    if not column.kinds or other.all_kinds or (column.attribute and column.attribute.form == "other"):
        return False
    if other.fixed and other.extent and other.extent.type == "text":
        return False
    return not (other.written and all(isinstance(part, ir.Parameter) or part.string for part in other.inputs))


def _is_column(expression: ir.Expression) -> bool:
    while isinstance(expression, ir.Call) and len(expression.arguments) == 1 and expression.callee:
        expression = expression.arguments[0]
    return isinstance(expression, ir.Reference)


def _nullness_is_computed(value: Value) -> bool:
    if value.fields is not None:
        return any(field.derived for _, field in value.fields)
    return not value.has_own_nulls
