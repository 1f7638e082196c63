"""Calls of the database's own routines, whose bodies are followed with the values that they are given."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from protocols.sql import ir
from protocols.sql.bodies import BodyEvaluator
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.extents import LONG_TEXT
from protocols.sql.findings import Findings
from protocols.sql.frames import GIVEN, Frame, field_of, merged, state
from protocols.sql.programs import RESULT, Program
from protocols.sql.schema import Catalogue, Routine, not_harmless
from protocols.sql.scope import Scope, Shape, mix
from protocols.sql.values import Value, either

MAX_NESTING = 16

Step = Callable[[ir.Step, Scope], None]


class RoutineEvaluator(ExpressionEvaluator):
    """The evaluator of expressions that may call routines. With a `frame`, they are in the body of one.

    `enter` makes the evaluator for a body.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        findings: Findings,
        query: Callable[[ir.Query, Scope], Shape],
        step: Step,
        enter: Callable[[Catalogue, Step, Frame], ExpressionEvaluator],
        frame: Frame | None,
    ) -> None:
        super().__init__(catalogue, findings, query, step)
        self._enter = enter
        self._frame = frame
        # The call that is being read as a source, which a server does not put off until a column is needed.
        self._source: ir.Expression | None = None
        # The callee whose routines have been followed, while its other meanings are.
        self._followed: ir.Callee | None = None
        # The masked results of the routines that were followed blindly, until the expression that they are in has them.
        self._blind: list[Value] = []

    def value(self, expression: ir.Expression, scope: Scope) -> Value:
        earlier = len(self._blind)
        if self._frame and not scope.views and isinstance(expression, ir.Reference):
            return self._with_blind(self._variable(self._frame, expression, scope), earlier)
        callee, operands = _parts(expression)
        outer, self._followed = self._followed, None
        routine = self._meaning(callee, scope)
        may_be_cast = routine.may_be_cast and len(operands) == 1 and callee is not None and callee.kind == "function"
        if callee and may_be_cast and (routine.programs or self.findings.limited(self.value(operands[0], scope))):
            self.findings.add_doubt(f"{callee.name[-1]}() may be a function, or a cast to the type of that name")
        called = self._results(expression, callee, routine, scope) if callee and routine.programs else []
        if called and not routine.has_others and not isinstance(expression, ir.Equal):
            result = merged(called)
            if result.fields and expression is not self._source:
                result = replace(result, fields=tuple((n, replace(each, risky=True)) for n, each in result.fields))
        elif callee and callee.kind == "procedure":
            self.findings.add_doubt(routine.doubt)
            result = super().value(ir.Escape(operands, "a procedure"), scope)
            self.findings.store_anywhere([result], "a procedure")
        else:
            self._followed = callee
            result = super().value(expression, scope)
            if any(each.all_kinds for each in called):
                result = mix([result, *called])
            elif called:
                result = replace(result, risky=True)
        self._followed = outer
        return self._with_blind(result, earlier)

    def _with_blind(self, result: Value, earlier: int) -> Value:
        blind, self._blind[earlier:] = self._blind[earlier:], []
        return mix([result, *blind]) if blind else result

    def routine(self, callee: ir.Callee | None, scope: Scope) -> Routine:
        routine = self._unless_opaque(super().routine(callee, scope))
        self.findings.add_doubt(routine.doubt)
        if callee and routine.programs and callee != self._followed and callee.kind != "function":
            self._follow_blindly(callee, routine, scope)
        return routine

    def _follow_blindly(self, callee: ir.Callee, routine: Routine, scope: Scope) -> None:
        """Follows the routines behind an operator, a cast or a field, where what they are given is not known."""
        kinds = frozenset(self.findings.involved)
        for program in routine.programs:
            frame = self._follow(program, [Value(kinds, derived=bool(kinds))] * len(program.formals), scope)
            result = _result(frame)
            self.findings.condition(result, f"{callee.name[-1]}, which may call {program.object},")
            self._blind += [result] * bool(result.all_kinds)

    def rows(self, function: ir.Function, alias: str | None, scope: Scope) -> Shape | None:
        """The columns of a routine that is used as a source. None for any other function."""
        call = function.call
        if function.columns is not None and isinstance(call, ir.Call):
            call = call.arguments[0]
        routine = self._meaning(_parts(call)[0], scope)
        if not routine.programs or routine.has_others:
            return None
        self._source = call
        value = self.value(function.call, scope)
        if function.columns is not None:
            self.findings.condition(value, f"whether the rows of {function.name} fit the types that are given")
            return Shape(tuple((name, mix([value])) for name in function.columns))
        if value.fields is not None:
            return Shape(value.fields)
        if routine.outputs and len(routine.outputs) == 1:
            return Shape(((routine.outputs[0] or alias or function.name, value),))
        return Shape(rest=mix([value]))

    def _meaning(self, callee: ir.Callee | None, scope: Scope) -> Routine:
        if callee is None or callee.kind == "syntax":
            return Routine()
        if self.findings.detecting and callee.kind in ("operator", "type"):
            return Routine()
        return self._unless_opaque(self.catalogue.routine(callee, scope.view))

    def _unless_opaque(self, routine: Routine) -> Routine:
        """A body that was read could be refused, which that of an opaque call never is."""
        if not (routine.programs and self.findings.fields.runs_opaque):
            return routine
        why = not_harmless(routine.programs[0].object, "its body is not read for a user who has the verb opaque")
        return replace(routine, programs=(), has_others=True, doubt=why)

    def _variable(self, frame: Frame, expression: ir.Reference, scope: Scope) -> Value:
        """Servers and settings differ on whether a variable hides a column, so a name may mean either."""
        name = expression.name
        found = [field_of(value, rest) for value, rest in frame.named(name)]
        if len(name) > 1 or expression.star:
            is_column = bool(scope.range(name if expression.star else name[:-1])) if name else True
        else:
            columns, unknown = scope.loosely(name)
            is_column = bool(columns or scope.range(name) or any(each.all_kinds for each in unknown))
        return merged([*found, super().value(expression, scope)] if is_column or not found else found)

    def _results(self, expression: ir.Expression, callee: ir.Callee, routine: Routine, scope: Scope) -> list[Value]:
        """Returns what each routine that the name may mean would give."""
        findings, (_, operands) = self.findings, _parts(expression)
        if isinstance(expression, ir.Key):
            findings.add_doubt(not_harmless(routine.programs[0].object, "it may take the place of a step into JSON"))
        positional = isinstance(expression, ir.Call) and callee.kind != "type"
        fitting = [each for each in routine.programs if not positional or not operands or each.takes(len(operands))]
        fitting = [each for each in fitting if operands or callee.kind == "operator" or each.takes(0)]
        # An operator may be written with more operands than its function gets, as LIKE is with ESCAPE.
        if not fitting and routine.has_others and callee.kind != "operator":
            return []
        values = [self.value(each, scope) for each in operands]
        if isinstance(expression, ir.Call):
            for key in expression.keys:
                findings.key(self.value(key, scope), f"ORDER BY in {callee.name[-1]}()", sorts=True)
            for value in values * expression.distinct:
                findings.key(value, f"DISTINCT in {callee.name[-1]}()")
            if expression.window:
                self.window(expression.window, scope)
        if callee.kind == "operator" and not operands:
            self._follow_blindly(callee, routine, scope)
            return []
        findings.meet(values, strings_only=True)
        if not routine.has_others:
            findings.add_doubt(routine.doubt)
        results = []
        for program in fitting or routine.programs:
            for operand, value in zip(operands, values, strict=True):
                if program.strict and value.derived:
                    is_null = self.value(ir.Call((operand,), role="presence"), scope)
                    findings.condition(is_null, f"whether {program.name} is skipped for a NULL")
            given = self._bound(program, operands, values, scope, positional=positional and bool(fitting))
            earlier, findings.routine_with_tables = findings.routine_with_tables, None
            frame = self._follow(program, given, scope)
            if callee.kind == "type" and findings.routine_with_tables:
                # The server may call it while it parses a statement, which is before that is judged.
                findings.add_doubt(
                    not_harmless(program.object, f"it uses tables, and a cast to {callee.name[-1]} calls it")
                )
            findings.routine_with_tables = earlier or findings.routine_with_tables
            if callee.kind == "procedure":
                self._give_back(frame, operands, scope)
            result = _result(frame)
            if routine.tests:
                findings.condition(result, f"what {callee.name[-1]} does")
            # A plan may quote the result of a call that the server has worked out beforehand.
            findings.searched = findings.searched or bool(findings.limited(result))
            is_ambiguous = routine.may_be_built_in and any(each.all_kinds for each in values) and not result.all_kinds
            results.append(mix([result, *values]) if is_ambiguous and not findings.detecting else result)
        return results

    def _bound(
        self,
        program: Program,
        operands: Sequence[ir.Expression],
        values: Sequence[Value],
        scope: Scope,
        *,
        positional: bool,
    ) -> list[Value]:
        """The value of each formal. An argument that is given by name could be for any of those that are left."""
        count = next((at for at, each in enumerate(operands) if _may_be_named(each)), len(values)) if positional else 0
        given = []
        for at, formal in enumerate(program.formals):
            if at < count:
                given.append(mix(values[at:]) if formal.variadic else values[at])
                continue
            possible = [mix(values[count:])] if values[count:] else []
            if formal.default:
                evaluator = self._enter(self.catalogue.for_defaults(), self.step, self._frame) if self._frame else self
                possible.append(evaluator.value(formal.default, Scope()))
            given.append(either(possible or [Value()]))
        return given

    def _follow(self, program: Program, given: Sequence[Value], scope: Scope) -> Frame:
        findings, caller = self.findings, self._frame
        stack = caller.stack if caller else []
        if any(each.program is program for each in stack):
            given = list(map(_at_any_depth, given))
        given = [replace(each, inputs=each.inputs | {GIVEN}) for each in given]
        frame = Frame(program, caller, tuple(map(state, given)))
        if again := next((each for each in stack if (each.program, each.given) == (program, frame.given)), None):
            return again
        if len(stack) >= MAX_NESTING:
            findings.add_doubt(not_harmless(program.object, f"routines are nested more than {MAX_NESTING} deep"))
            return frame
        key = program, frame.given, scope.views, tuple(state(_result(each)) for each in stack)
        if caller and key in caller.calls:
            return caller.calls[key]
        outer, findings.through = findings.through, (*findings.through, *(view.object for view in scope.views))
        try:
            catalogue = self.catalogue.inside(program)
            BodyEvaluator(frame, catalogue, findings, partial(self._enter, catalogue)).run(given)
        finally:
            findings.through = outer
        if caller:
            caller.calls[key] = frame
        return frame

    def _give_back(self, frame: Frame, operands: Sequence[ir.Expression], scope: Scope) -> None:
        """Puts a procedure's OUT parameters into its caller's variables."""
        findings, caller, shown = self.findings, self._frame, []
        named = any(map(_may_be_named, operands))
        outs = [(at, each.variable) for at, each in enumerate(frame.program.formals) if each.is_out]
        for at, variable in outs:
            value = frame.steered(frame.read(variable))
            shown.append((variable, value))
            for operand in operands if named else operands[at : at + 1]:
                if caller and not named and (target := _variable_in(caller, operand)):
                    caller.handed_back[target, (id(operand), frame.program)] = value
                else:
                    findings.escape(value, f"the variable that gets {variable} from {frame.program.object}")
                    if findings.detecting:
                        findings.detecting.escaped |= value.all_kinds
        if shown and not caller:
            # A prepared CALL sends them as one more result set, whose columns' names differ between servers.
            findings.result_sets[frame.program, None] = Shape(tuple(("", value) for _, value in shown))


def _parts(expression: ir.Expression) -> tuple[ir.Callee | None, tuple[ir.Expression, ...]]:
    match expression:
        case ir.Call(arguments, callee):
            return callee, arguments
        case ir.Equal(left, right, operator):
            return operator, (left, *right)
        case ir.Key(of, _, _, operator):
            return operator, (of,)
    return None, ()


def _may_be_named(operand: ir.Expression) -> bool:
    """PostgreSQL's `name => value` is a call of nothing, with one argument."""
    return isinstance(operand, ir.Call) and len(operand.arguments) == 1 and operand == ir.Call(operand.arguments)


def _at_any_depth(value: Value) -> Value:
    """An argument of a recursive call, without what would differ from one level to the next."""
    extent = LONG_TEXT if value.extent and value.extent.is_text else None
    # Recursion, like a loop, could compute a whole dictionary to search with.
    return replace(value, fixed=value.fixed and value.written, extent=extent, literal=None, joined=None)


def _variable_in(frame: Frame, operand: ir.Expression) -> str | None:
    if isinstance(operand, ir.Reference) and len(operand.name) == 1:
        return frame.program.names.get(operand.name[0])
    return None


def _result(frame: Frame) -> Value:
    outputs = frame.program.outputs
    if RESULT in frame.program.variables:
        value = frame.read(RESULT)
    else:
        value = Shape(tuple((name, frame.read(variable)) for name, variable in outputs)).row()
    value = frame.steered(value)
    inputs = value.inputs if frame.caller else value.inputs - {GIVEN}
    return replace(value, literal=None, inputs=inputs, written=False, fixed=False, null=False, risky=True, opaque=True)
