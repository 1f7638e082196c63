"""What a call makes of masked values: whether it is refused, and what may still be done with its result."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from protocols.sql import extents, ir, refusals, side_channels, texts, total_functions
from protocols.sql.extents import Extent
from protocols.sql.findings import Findings
from protocols.sql.provisos import Need
from protocols.sql.schema import Routine, SafeFunctions
from protocols.sql.scope import Scope
from protocols.sql.values import Value

# Where these cannot fail, they are NULL just if some of their arguments are, whatever the values of the others.
_KEEPING_NULLS = re.compile(
    r"lower|upper|[lu]case|initcap|casefold|reverse|[blr]?trim|left|right|substr(ing)?|mid|substring_index|split_part"
    r"|translate|replace|md5|\w*length|strpos|position|locate|instr|\|\||concat(_ws)?|min|max|sum|avg|abs|round|trunc"
    r"|ceil(ing)?|floor|[-+*/%]|age"
)
# MySQL gives NULL for a text that is too long to send, so a text may join only so many parts.
_MOST_PARTS = 256


@dataclass(frozen=True)
class ComputationRules:
    """The rules for calls, in a statement whose user is limited by some mask."""

    safe: SafeFunctions
    findings: Findings

    def apply(self, call: ir.Call, arguments: Sequence[Value], result: Value, routine: Routine, scope: Scope) -> Value:
        """`result` is what the call gives if nothing is known but that it is computed from its arguments."""
        safe, findings, name = self.safe, self.findings, side_channels.name_of(call.callee)
        extent = total_functions.result_of(safe, call, arguments) if routine.builtin else None
        if name == "regexp_replace" and routine.builtin and arguments and texts.is_folded(call, name, arguments):
            extent = extents.TEXT
        elif call.role == "like" and routine.builtin:
            if (found := self._search(call, arguments, scope)) is not None:
                return found
            extent = self._matching(call, arguments, result, scope)
        elif extent is None and name in total_functions.ARITHMETIC and routine.builtin and not scope.views:
            extent = self._with_parameter(name, arguments, result)
        is_sure = extent is not None or call.callee is None or (name in safe.always and name != "abs")
        is_sure = is_sure and not total_functions.may_divide_by_zero(safe, name, arguments)
        is_sure = is_sure and not (extent is None and side_channels.may_clash(safe, name, arguments))
        # PostgreSQL finds that two collations conflict only when it needs one.
        is_sure = is_sure and (safe.coerces or call.spelling != "COLLATE")
        result = replace(result, extent=extent, risky=result.risky or not is_sure)
        if call.role == "text" and routine.builtin:
            result = replace(result, literal=arguments[0].literal)
        if not findings.limited(result):
            return result
        operation = spelling(call)
        if safe.coerces and side_channels.may_warn(name, arguments):
            findings.warning = result, operation
        may_fail = side_channels.may_fail(safe, call, arguments, total=extent is not None, builtin=routine.builtin)
        if may_fail and not (scope.is_stored and not findings.refreshes):
            first = arguments[0]
            is_json = first.is_json or first.paths or (first.attribute and first.attribute.form == "json")
            findings.failure(result, "- on JSON" if name == "-" and is_json else operation)
        if call.role != "text" and operation not in ("an expression", *result.operations):
            result = replace(result, operations=(*result.operations, operation))
        return self._with_traits(call, name, arguments, result) if routine.builtin else result

    def _with_traits(self, call: ir.Call, name: str, arguments: Sequence[Value], result: Value) -> Value:
        extent, masked = result.extent, [each for each in arguments if each.all_kinds]
        is_choice = total_functions.is_choice(call)
        is_chosen = is_choice and any(
            isinstance(each, ir.Test) and value.all_kinds for each, value in zip(call.arguments, arguments, strict=True)
        )
        # Given a pattern, it is NULL for some values. A wide integer fails to become an `oid` for some.
        is_matched = name == "substring" and name not in self.safe.always and extent is None
        is_wide = name in total_functions.ARITHMETIC and extent is not None and extent.type == "int8"
        is_cast = call.callee is not None and call.callee.kind == "type"
        keeps_nulls = is_cast or is_choice or call.role == "coalesce" or _KEEPING_NULLS.fullmatch(name)
        is_short = extent is not None and not (self.safe.coerces and extent.is_text and extent.high > _MOST_PARTS)
        joined = None
        if all(each.kinds and each.kinds <= self.findings.limiting for each in masked):
            joined = texts.joined(call, name, arguments, skips_nulls=name in self.safe.skipping_nulls)
        return replace(
            result,
            shaped=result.shaped or is_chosen or is_matched or (is_wide and not self.safe.coerces),
            own_nulls=bool(keeps_nulls) and is_short and not is_chosen and all(each.has_own_nulls for each in masked),
            folded=texts.is_folded(call, name, arguments),
            joined=joined,
        )

    def _pattern(
        self, call: ir.Call, arguments: Sequence[Value], scope: Scope
    ) -> tuple[str | ir.Parameter, str] | None:
        """The pattern of a LIKE and its escape character, if they are written out."""
        escape = arguments[2].text if arguments[2:] else "\\"
        # A pattern has an extent only if the functions in it are the server's own.
        pattern = texts.pattern_in(call.arguments[1]) if arguments[1].extent else None
        if escape is None or len(escape) > 1 or escape in ("%", "_") or not texts.is_punctuation(escape):
            return None
        if isinstance(pattern, ir.Parameter):
            return None if scope.views else (pattern, escape)
        return (pattern.text, escape) if pattern and pattern.string and pattern.text is not None else None

    def _search(self, call: ir.Call, arguments: Sequence[Value], scope: Scope) -> Value | None:
        """A LIKE with no wildcard is a test for equality."""
        findings, column = self.findings, arguments[0]
        given = self._pattern(call, arguments, scope) if findings.limited(column) else None
        if given is None or not findings.is_searchable(column):
            return None
        pattern, escape = given
        findings.consulted.update(*(each.inputs for each in arguments))
        if isinstance(pattern, ir.Parameter) and scope.decides:
            refusal = refusals.condition(
                f"{spelling(call)} with a wildcard", findings.named(column), column, searchable=True
            )
            findings.require(pattern, "exact", column, refusal, escape=escape)
        elif isinstance(pattern, ir.Parameter) or not texts.is_exact_pattern(pattern, escape):
            return None
        return replace(findings.equal(column, replace(arguments[1], fixed=True)), risky=column.risky)

    def _matching(self, call: ir.Call, arguments: Sequence[Value], result: Value, scope: Scope) -> Extent | None:
        given, column = self._pattern(call, arguments, scope), arguments[0]
        if given is None or (column.shaped and not column.extent):
            return None
        pattern, escape = given
        if isinstance(pattern, str):
            return extents.BOOLEAN if self.safe.coerces or texts.is_whole_pattern(pattern, escape) else None
        if not self.safe.coerces and not self.findings.limited(column):
            return None
        if not self.safe.coerces:
            refusal = refusals.failure(spelling(call), self.findings.named(result))
            self.findings.require(pattern, "pattern", result, refusal, escape=escape)
        return extents.BOOLEAN

    def _with_parameter(self, sign: str, arguments: Sequence[Value], result: Value) -> Extent | None:
        """Allows one step of arithmetic on a stored value, if the parameter turns out to be small."""
        if len(arguments) != 2 or sign == "div" or not self.findings.limited(result):
            return None
        column, other = arguments if arguments[0].all_kinds or sign in "/%" else arguments[::-1]
        extent = column.extent
        if not (isinstance(other.literal, ir.Parameter) and extent and extent.stored) or extent.type == "int2":
            return None
        if (extent.type == "unsigned" and sign == "-") or side_channels.has_chosen_nulls(column):
            return None
        need: Need = "shift" if extent.is_time else "factor" if sign == "*" else "term"
        self.findings.require(
            other.literal, need, result, refusals.failure(sign, self.findings.named(result)), extent.type
        )
        return extents.OTHER


def spelling(call: ir.Call) -> str:
    """A call's operation, as it is written in SQL."""
    if call.spelling:
        return call.spelling
    if total_functions.is_choice(call) and isinstance(test := call.arguments[0], ir.Test):
        return test.where
    if call.callee is None:
        return "COALESCE" if call.role == "coalesce" else "an expression"
    name = call.callee.name[-1]
    if call.callee.kind in ("function", "notation"):
        return f"{name}()"
    return f"a cast to {name}" if call.callee.kind == "type" else name if " " in name else name.upper()
