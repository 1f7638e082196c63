"""What one assignment puts into a column: where masked values may go, and what the write-back guard must see."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from protocols.contract import Column, FieldMasks, Write
from protocols.sql import ir
from protocols.sql.edits import REFUSAL, MaskedKeys, PendingEdit
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.schema import Attribute, Relation
from protocols.sql.scope import Range, Scope, mix
from protocols.sql.side_channels import name_of
from protocols.sql.stored import PlannedWrite
from protocols.sql.values import Value, column_of, computed, descend, either, keyed

How = Literal["update", "insert", "add", "load"]
# The keys that lead to a place in a column's JSON. None if they are not known.
Keys = tuple[str, ...] | None
_IN_A_LIST = "write DEFAULT in place of NULL, or leave the column out"
_IN_A_FILE = "leave the column out of the statement's list"
# These change a text's letter case, or the spaces around it.
_TIDYING = frozenset({"lower", "upper", "lcase", "ucase", "initcap", "trim", "btrim", "ltrim", "rtrim"})


@dataclass(frozen=True)
class AssignmentTarget:
    """The table that an assignment writes to, and how it does."""

    relation: Relation
    range: Range
    how: How
    # The columns whose inserted values also overwrite a conflicting row. None means all of them.
    replacing: frozenset[str] | None = frozenset()


@dataclass(frozen=True)
class _Edit:
    """One value that goes into a column, whose other parts stay as they are."""

    keys: Keys
    value: ir.Expression
    # A "fallback" is used only if it is not NULL, or if the column is. An "operand" is not stored.
    role: Literal["value", "fallback", "operand"]
    # The parts of the column in which it may replace or remove a value.
    changes: tuple[Keys, ...] = ()
    strict: bool = False


class AssignmentEvaluator:
    """The evaluator of assignments to columns."""

    def __init__(self, expressions: ExpressionEvaluator) -> None:
        self._expressions = expressions
        self._findings = expressions.findings
        # A long INSERT names the same few places in every row.
        self._places: dict[object, Write | None] = {}

    def assign(self, assignment: ir.Assignment, into: AssignmentTarget, scope: Scope) -> None:
        findings, relation, table = self._findings, into.relation, into.range.shape
        names = assignment.columns or [name for name, _ in into.range.listed.columns]
        if assignment.value is None:
            self._load(names, into, scope)
            return
        if into.how == "update" and not assignment.places and self._in_place(assignment, into, scope):
            return
        given = self._expressions.query(assignment.value, scope)
        for place in assignment.places:
            self._expressions.condition(place, scope, "a subscript")
        if given.rest or table.rest or len(given.columns) > len(names):
            findings.meet([*given.values, *table.values])
            findings.escape(mix(given.values), relation.object)
            for index, name in enumerate(names or [""]):
                self._write(into, name, given.at(index) if names else mix(given.values))
            return
        for name, value in zip(names, given.values, strict=False):
            column = either(table.named(name) or [mix(table.values)])
            own = _attribute(relation, name)
            same = own is not None and value.attribute is own and not assignment.places
            if not assignment.places and self._rewrites(value, column, only_value(assignment), scope):
                findings.rewrite(value, column, f"{relation.object}.{name}")
            else:
                findings.assign(value, column, f"{relation.object}.{name}", same=same)
            steps = assignment.keys or ["\ufffd"] * len(assignment.places)
            if steps and findings.limited(column) and _masked_keys(column, findings.fields).enclose(steps):
                findings.infer(findings.limited(column), REFUSAL.format(name))
            self._write(into, name, value, assignment.keys if assignment.places and own and own.form == "json" else ())

    def _rewrites(self, value: Value, column: Value, expression: ir.Expression | None, scope: Scope) -> bool:
        """Whether a value is computed from no masked column but the one that it goes into, and stays hidden there."""
        findings, kinds = self._findings, self._findings.limited(value)
        if not (kinds and value.derived) or column.derived or not kinds <= column.kinds:
            return False
        if value.origins.isdisjoint(column.origins) or (value.origins - column.origins) & findings.masked_origins:
            return False
        # `email = 'a@' || email` would move the address into the part that its mask shows.
        is_text = not column.attribute or column.attribute.form != "other"
        return not (is_text and kinds & findings.fields.partly_shown) or self._keeps_places(expression, scope)

    def _keeps_places(self, expression: ir.Expression | None, scope: Scope) -> bool:
        if not isinstance(expression, ir.Call):
            return isinstance(expression, ir.Reference) and not self._expressions.value(expression, scope).derived
        tidies = len(expression.arguments) == 1 and name_of(expression.callee) in _TIDYING
        builtin = tidies and self._expressions.routine(expression.callee, scope).builtin
        return builtin and self._keeps_places(expression.arguments[0], scope)

    def _load(self, names: Sequence[str], into: AssignmentTarget, scope: Scope) -> None:
        if not names and (write := self._store(into, "", Value(), ())):
            self._findings.store(PlannedWrite(write, None, None))
        for number, name in enumerate(names, 1):
            self._write(into, name, self._expressions.value(ir.Parameter(number), scope))

    def _in_place(self, assignment: ir.Assignment, into: AssignmentTarget, scope: Scope) -> bool:
        """Handles an edit in place, and returns whether it was one. A masked value that stays put goes nowhere."""
        expression = only_value(assignment)
        if not isinstance(expression, ir.Call) or not assignment.columns:
            return False
        [name] = assignment.columns
        own, column = _attribute(into.relation, name), either(into.range.shape.named(name) or [Value()])
        edits = self._edits(expression, own, column, scope) if own and column.all_kinds else None
        if edits is None:
            return False
        for edit in edits:
            value = self._expressions.value(edit.value, scope)
            part = self._part(column, edit.keys)
            if edit.role == "fallback" and self._rewrites(value, column, edit.value, scope):
                self._findings.rewrite(value, column, f"{into.relation.object}.{name}")
            else:
                place = Value() if edit.role == "operand" else part
                self._findings.assign(value, place, into.relation.object, same=False)
            if edit.role != "operand":
                self._store(into, name, value if edit.role == "value" else replace(value, nulls=frozenset()), edit.keys)
            if edit.strict and value.nulls:
                whole = Write(f"{into.relation.object}.{name}", (), Column(kinds=column.all_kinds), how="wipe")
                self._findings.store(PlannedWrite(whole, nulls=value.nulls))
            for keys in edit.changes:
                self._findings.touches |= self._part(column, keys).all_kinds
        if expression.role == "erasure":
            self._findings.touches |= column.all_kinds
        return True

    def _edits(self, expression: ir.Expression, own: Attribute, column: Value, scope: Scope) -> list[_Edit] | None:
        """Returns None unless the expression is the column itself, with changes that do not depend on its value."""
        if isinstance(expression, ir.Reference):
            value = self._expressions.value(expression, scope)
            return [] if (value.origins, value.masking) == (column.origins, column.masking) else None
        if not isinstance(expression, ir.Call) or not self._expressions.routine(expression.callee, scope).builtin:
            return None
        arguments = expression.arguments
        if expression.role == "erasure":
            return self._edits(arguments[0], own, column, scope)
        if expression.role == "coalesce":
            inner = [self._edits(each, own, column, scope) for each in arguments]
            if all(edits is None for edits in inner):
                return None
            # What comes after the column can only fill it where it is NULL.
            last = next(index for index, edits in enumerate(inner) if edits is not None)
            return [
                edit
                for index, (each, edits) in enumerate(zip(arguments, inner, strict=True))
                for edit in (
                    [_Edit((), each, "fallback", ((),) * (index < last or own.form != "json"))]
                    if edits is None
                    else edits
                )
            ]
        # An edit can be made to fail for some documents, which would tell of one that is masked as a whole.
        if expression.edits is None or own.form != "json" or self._findings.limiting & column.kinds:
            return None
        if (edits := self._edits(arguments[0], own, column, scope)) is None:
            return None
        for edit in expression.edits:
            changes = (edit.keys,) if edit.within is None else tuple((key,) for key in edit.within)
            put = ir.Constant() if edit.value is None else arguments[edit.value]
            edits.append(_Edit(edit.keys, put, "operand" if edit.value is None else "value", changes, edit.strict))
            if edit.deep or edit.path is not None:
                self._keep_outside(edit, arguments[edit.path or edit.value or 0], own, column, scope)
        used = {0, *(edit.value for edit in expression.edits)}
        return edits + [_Edit((), each, "operand") for index, each in enumerate(arguments) if index not in used]

    def _keep_outside(self, edit: ir.Edit, given: ir.Expression, own: Attribute, column: Value, scope: Scope) -> None:
        """Refuses an edit that reaches inside a masked key. `given` is the edit's path, or its patch."""
        if not (kinds := self._findings.limited(column)):
            return
        masked, value = _masked_keys(column, self._findings.fields), self._expressions.value(given, scope)
        if edit.keys:
            if masked.enclose(edit.keys):
                self._findings.infer(kinds, REFUSAL.format(own.name))
        elif _is_as_written(given):
            filterable = kinds <= self._findings.fields.filterable
            pending = PendingEdit(own.name, masked, "patch" if edit.deep else "path", value.inputs, kinds, filterable)
            self._findings.pending_edits.append(pending)
        else:
            self._findings.infer(kinds, REFUSAL.format(own.name))

    def _part(self, column: Value, keys: Keys) -> Value:
        """How the part of a column under some keys is masked. With None it could be any part."""
        if keys is None:
            return computed([column])
        part = descend(column, keys, as_text=False) if keys else column
        for key in keys:
            part = keyed(self._findings.fields, part, key)
        return part

    def _write(self, into: AssignmentTarget, name: str, value: Value, keys: Keys = ()) -> None:
        if detecting := self._findings.detecting:
            if into.relation.columns is None:
                self._findings.meet([value, detecting.by_name(into.relation.object, name)])
            detecting.store(into.relation, name, value)
        elif write := self._store(into, name, value, keys):
            self._findings.touches.update(write.column.kinds, (kind for _, kind in write.column.paths))

    def _store(self, into: AssignmentTarget, name: str, value: Value, keys: Keys) -> Write | None:
        relation = into.relation
        if (place := (relation, into.how, into.replacing, name, keys)) not in self._places:
            self._places[place] = self._place(into, name, keys)
        if write := self._places[place]:
            others = (origin for origin in value.origins if origin[0] not in ("", relation.object))
            sources = frozenset((table.rpartition(".")[2], column) for table, column in others)
            unpacked = value.unpacked and bool(value.inputs)
            described = replace(write, sources=sources, unpacked=unpacked) if sources or unpacked else write
            self._findings.store(PlannedWrite(described, value.inputs, value.nulls))
        return write

    def _place(self, into: AssignmentTarget, name: str, keys: Keys) -> Write | None:
        """Returns the `Write` for one place, with no values yet, or None if the table has no such column."""
        relation, own = into.relation, _attribute(into.relation, name)
        if relation.columns and own is None:
            return None
        whole = either(into.range.shape.named(name) or [Value()])
        origins = frozenset(filter(None, (name, *(origin for _, origin in whole.origins), *(keys or ())[-1:])))
        itself = f"{self._quoted(into.range.name or relation.name)}.{self._quoted(name)}"
        in_a_set = f"write `{self._quoted(name)} = NULLIF({itself}, {itself})`, or set it to DEFAULT if it has none"
        return Write(
            ".".join((relation.object, name, *(keys or ()))) if name else f"a value for {relation.object}",
            (),
            replace(column_of(name, self._part(whole, keys)), origins=origins, form=own.form if own else "text"),
            how="update" if into.replacing is None or name in into.replacing else into.how,
            table=relation.name,
            resolved=own is not None,
            erasure={"update": in_a_set, "load": _IN_A_FILE}.get(into.how, _IN_A_LIST),
        )

    def _quoted(self, name: str) -> str:
        if re.fullmatch(r"[a-z_][a-z0-9_]*", name):
            return name
        quote = self._expressions.catalogue.quote
        return quote + name.replace(quote, quote * 2) + quote


def only_value(assignment: ir.Assignment) -> ir.Expression | None:
    """Returns the expression, if the assignment gives one expression to one column."""
    if assignment.value and len(assignment.columns or ()) == 1 and assignment.value == ir.Query(assignment.value.body):
        match assignment.value.body:
            case ir.Values(((value,),)):
                return value
            case ir.Select((item,)) as select if select == ir.Select((item,)):
                return item.value
    return None


def _is_as_written(expression: ir.Expression) -> bool:
    """Whether it is a literal or a parameter, or an array of them, which nothing but a cast to text has changed."""
    if not isinstance(expression, ir.Call):
        return isinstance(expression, ir.Constant | ir.Parameter)
    plain = expression.role in ("text", "list") and (expression.callee is None or expression.keeps_text)
    return plain and all(map(_is_as_written, expression.arguments))


def _attribute(relation: Relation, name: str) -> Attribute | None:
    return next((column for column in relation.columns or () if column.name == name), None)


def _masked_keys(column: Value, fields: FieldMasks) -> MaskedKeys:
    anywhere = (pattern[2:] for pattern, _ in fields.masked if pattern.startswith("*.") and "." not in pattern[2:])
    return MaskedKeys(tuple(sorted(path for path, _ in column.paths)), tuple(anywhere))
