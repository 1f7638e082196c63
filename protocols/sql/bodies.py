"""Follows one routine's body, under the same rules as a statement."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from protocols.contract import Pair
from protocols.sql import ir
from protocols.sql.conversions import TypeConverter
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.extents import TEXT
from protocols.sql.findings import Findings
from protocols.sql.frames import Frame
from protocols.sql.programs import MESSAGE, RESULT, Assign, Declared, Instruction, Use
from protocols.sql.schema import Catalogue, not_harmless
from protocols.sql.scope import Scope, Shape, mix
from protocols.sql.texts import is_punctuation
from protocols.sql.values import Value

_MAX_ROUNDS = 40
# Comparing what is known of a variable costs about as much as this many steps.
_STEPS_A_VARIABLE = 20


class BodyEvaluator:
    """The evaluator of one call's body. `enter` makes the evaluator of the expressions in it."""

    def __init__(
        self,
        frame: Frame,
        catalogue: Catalogue,
        findings: Findings,
        enter: Callable[[Callable[[ir.Step, Scope], None], Frame], ExpressionEvaluator],
    ) -> None:
        self._frame = frame
        self._program = frame.program
        self._catalogue = catalogue
        self._findings = findings
        self._expressions = enter(self._step, frame)
        self._types = TypeConverter(self._expressions, frame)

    def run(self, given: Sequence[Value]) -> None:
        """Goes through the body until no variable takes on anything new."""
        findings, frame, program = self._findings, self._frame, self._program
        doubt, leak, edits, changes = findings.doubt, findings.leak, len(findings.pending_edits), findings.changes
        opened = findings.opened.total()
        findings.add_doubt(program.doubt)
        for formal, value in zip(program.formals, given, strict=True):
            if formal.is_in:
                frame.write(formal.variable, None, self._types.passed(value, formal.type))
        tested = len(findings.guesses.tests)
        while frame.rounds < _MAX_ROUNDS:
            frame.rounds += 1
            findings.count_steps(_STEPS_A_VARIABLE * (len(program.variables) + 4))
            before = frame.state, frame.deciding
            for place, instruction in enumerate(program.instructions):
                self._instruction(place, instruction)
            for (name, call), value in frame.handed_back.items():
                self._assign(name, call, value)
            # A write may set off a trigger, whose error can quote any table.
            kinds = frozenset(findings.involved).union(
                k for _, k in findings.fields.masked if findings.changes > changes
            )
            frame.write(MESSAGE, None, Value(kinds, derived=bool(kinds), scalar=True, extent=TEXT))
            if (frame.state, frame.deciding) == before:
                break
        else:
            findings.add_doubt("its variables are too intricate to follow")
        for test in findings.guesses.tests[tested:]:
            frame.deciding |= findings.limited(test) & mix(given).kinds
        if findings.changes > changes:
            findings.acts, findings.routine_changes = program.name, True
        if findings.changes > changes or findings.opened.total() > opened:
            findings.routine_with_tables = program.object
        if len(findings.pending_edits) > edits:
            findings.add_leak("it edits a document that has masked keys, at a path that it does not spell out")
        if findings.leak and not leak and not frame.caller:
            findings.leak = f"in {program.object}, {findings.leak}"
        if findings.doubt and not doubt and not findings.doubt.startswith("the routine "):
            findings.doubt = not_harmless(program.object, findings.doubt)

    def _instruction(self, place: int, instruction: Instruction) -> None:
        findings = self._findings
        match instruction:
            case Assign(variables, query, as_row, or_whole):
                shape = self._shape(query)
                if len(variables) == 1 and as_row and self._takes_row(variables[0], shape, or_whole):
                    values = [shape.row()]
                else:
                    fits = len(variables) <= len(shape.columns)
                    values = [shape.at(at) if fits else mix(shape.values) for at in range(len(variables))]
                for at, (name, value) in enumerate(zip(variables, values, strict=True)):
                    self._assign(name, (place, at), value)
            case Use("result", query):
                shape = findings.result_sets[self._program, (place, self._frame.given)] = self._shown(query)
                for value in shape.values:
                    findings.read(value)
            case Use("condition", query, what):
                value = mix(self._shape(query).values)
                findings.condition(value, what)
                self._frame.deciding |= findings.limited(value)
            case Use("escape", query, what):
                self._escape(self._shape(query), what)
            case Use(_, query):
                self._shape(query)
            case _:
                self._step(instruction, Scope())

    def _step(self, step: ir.Step, scope: Scope) -> None:
        findings = self._findings
        match step:
            case ir.Effect(verb, name, "relation", no_where):
                relation = self._catalogue.relation(name, scope.view)
                findings.add_doubt(relation.doubt)
                findings.effect(verb, relation, (), only=False, no_where=no_where)
            case ir.Effect(_, _, "plain"):
                findings.add(Pair(step.verb, ".".join(step.name)))
            case ir.Sink(query, into):
                shape = self._shape(query)
                if into:
                    self._escape(shape, into)
                    findings.store_anywhere(shape.values, into)
            case ir.Doubt(why, leaks):
                findings.add_doubt(why)
                if leaks:
                    findings.add_leak(why)
            case _:
                findings.add_doubt("it changes definitions")

    def _escape(self, shape: Shape, into: str) -> None:
        findings, value = self._findings, self._frame.steered(mix(shape.values))
        findings.escape(value, into)
        if findings.detecting:
            findings.detecting.escaped |= value.all_kinds

    def _shape(self, query: ir.Query) -> Shape:
        match query.body:
            case ir.Select((item,)) if query == ir.Query(ir.Select((item,))) and not _expands(item.value):
                # It is one value, and so stays `fixed` if it is.
                shape = Shape(((item.name, self._expressions.value(item.value, Scope())),))
            case _:
                shape = self._expressions.query(query, Scope())
        for value in shape.values if self._program.catches else ():
            if value.derived and value.risky:
                self._findings.condition(value, "whether an exception is caught")
        return shape

    def _shown(self, query: ir.Query) -> Shape:
        shape, findings = self._shape(query), self._findings

        def shown(value: Value) -> Value:
            return self._frame.steered(findings.guesses.masked(value, findings.filters))

        return Shape(tuple((name, shown(value)) for name, value in shape.columns), shape.rest and shown(shape.rest))

    def _takes_row(self, name: str, shape: Shape, or_whole: bool) -> bool:
        if len(shape.columns) != 1 or shape.rest:
            return True
        kind = self._types.resolved(self._program.variables.get(name, Declared())).kind
        return kind in ("any", "row") and not (or_whole and shape.columns[0][1].fields)

    def _assign(self, name: str, place: object, value: Value) -> None:
        # A variable's value is worked out when it is assigned, and not when it is needed.
        value = self._frame.steered(value if name == RESULT else replace(value, risky=False))
        if value.literal and not is_punctuation(value.text):
            # In some calls the variable may be left NULL.
            value = replace(value, literal=None)
        if name in self._program.variables:
            self._frame.write(name, place, self._types.converted(value, self._program.variables[name]))
        else:
            # It is a part of a variable, of which nothing more is known than that the value is somewhere in it.
            self._frame.write(name.removesuffix("[]"), place, mix([self._types.converted(value, Declared("other"))]))


def _expands(expression: ir.Expression) -> bool:
    if isinstance(expression, ir.Field):
        return expression.name is None
    return isinstance(expression, ir.Reference) and expression.star
