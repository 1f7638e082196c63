"""What the indexes, constraints, types and names that a statement defines do to masked columns."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from protocols.contract.tables import TableRename
from protocols.sql import column_types, constraints, ir
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.schema import Attribute, Relation
from protocols.sql.scope import Range, Scope, Shape, mix
from protocols.sql.values import Value, computed

_INDEXES = "An index may be on the column itself, or on lower, upper or trim of it"
_CHECKS = (
    "A condition may test it for NULL, compare it with 0 or '', or limit its length to "
    f"{column_types.FEWEST_CHARACTERS} or more"
)
_TYPES = (
    f"It may be widened, or narrowed to no fewer than {column_types.FEWEST_CHARACTERS} characters or "
    f"{column_types.FEWEST_DIGITS} digits"
)


class DefinitionEvaluator:
    """The evaluator of one statement's definitions. `shape` gives a relation's columns, with their masks."""

    def __init__(
        self, expressions: ExpressionEvaluator, shape: Callable[[Relation], Shape], steps: Sequence[ir.Step]
    ) -> None:
        self._expressions = expressions
        self._catalogue = expressions.catalogue
        self._findings = expressions.findings
        self._shape = shape
        self._moves = [step for step in steps if isinstance(step, ir.Move) and step.table and step.is_rename]
        # A statement defines the columns of one table, and any of its clauses may name them.
        self._added = [name for step in steps if isinstance(step, ir.Define) for name in step.columns]

    def define(self, define: ir.Define) -> None:
        relation = self._catalogue.created(define.table) if define.new else self._catalogue.relation(define.table, None)
        parents = [self._catalogue.relation(name, None) for name in define.parents]
        columns = [column for each in (relation, *parents) for column in each.columns or ()]
        taken = {column.name for column in columns} | {move.name for move in self._moves if move.column}
        # A column that is added to a parent, or to a child, may be merged with one that has values.
        empty = set() if relation.children or parents else set(self._added) - taken
        columns += [
            Attribute(name, "json", primary=name in define.primary)
            for name in dict.fromkeys((*self._added, *define.columns))
        ]
        family = [name for each in parents for name in ((each.schema, each.name), *each.parents)]
        relation = replace(relation, columns=tuple(columns), parents=(*relation.parents, *family))
        scope = self._scope(relation)
        for part in define.parts:
            if isinstance(part, ir.ForeignKey):
                is_own = define.new and self._catalogue.created(part.table).object == relation.object
                self._foreign_key(part, scope, relation if is_own else self._catalogue.relation(part.table, None))
            elif part.role == "value":
                value = self._expressions.value(part.of, scope)
                self._findings.escape(value, part.within)
            elif part.role == "key":
                self._key(part, scope)
            else:
                self._check(part, scope, empty)

    def _scope(self, relation: Relation) -> Scope:
        """In a statement that renames a column, its new name may mean either that column or the name's last holder."""
        shape = self._shape(relation)
        columns = dict(shape.columns) | {
            name: mix(same) for name in dict(shape.columns) if _clash(same := shape.named(name))
        }
        for move in self._moves:
            for value in shape.named(move.column) if move.column and move.name else ():
                other = columns.get(move.name or "", Value())
                if value.all_kinds:
                    columns[move.name or ""] = (
                        mix([value, other]) if _clash([value, other]) and other.all_kinds else value
                    )
        shape = replace(shape, columns=tuple(columns.items()))
        return Scope((Range(relation.name, shape, relation.schema, implicit=relation.implicit),))

    def _understand(self, expression: ir.Expression, scope: Scope) -> None:
        """Checks that what it calls is harmless, as if no column were masked."""
        (table,) = scope.ranges
        plain = Shape(tuple((name, Value(scalar=True)) for name, _ in table.shape.columns), table.shape.rest)
        self._expressions.value(expression, Scope((replace(table, shape=plain),)))

    def _infer(self, value: Value, what: str, instead: str) -> None:
        self._findings.read(value)
        if kinds := self._findings.limited(value):
            self._findings.infer(kinds, f"{what} could be used to find out {self._findings.named(value)}. {instead}")

    def _refuse(self, value: Value, what: str, instead: str) -> None:
        if kinds := self._findings.limited(value):
            self._findings.add_leak(f"{what} {self._findings.named(value)}. {instead}", kinds)

    def _key(self, key: ir.Kept, scope: Scope) -> None:
        if isinstance(key.of, ir.Reference) and not scope.ranges[0].shape.named(key.of.name[-1]):
            # The server says best that there is no such column.
            return
        if (column := constraints.folded_column(key.of)) and not (value := self._value(column, scope)).derived:
            self._findings.read(value)
            self._understand(key.of, scope)
        else:
            self._judge(key, key.of, scope, _INDEXES)

    def _check(self, check: ir.Kept, scope: Scope, empty: set[str]) -> None:
        def harmless(test: ir.Expression, column: ir.Reference) -> ir.Expression:
            value = self._value(column, scope)
            if not value.kinds or value.derived or (value.attribute and value.attribute.type == "boolean"):
                return test
            self._understand(test, scope)
            return ir.Call((column,), role="presence")

        if (sole := constraints.sole_column(check.of)) and sole.name[-1] in empty:
            # Every value that the column will ever hold has passed it, so trying it again tells nothing.
            self._understand(check.of, scope)
        else:
            self._judge(check, constraints.without_plain_tests(check.of, harmless), scope, _CHECKS)

    def _judge(self, part: ir.Kept, expression: ir.Expression, scope: Scope, instead: str) -> None:
        earlier, value = self._findings.leak, self._value(expression, scope)
        if self._findings.limited(value) - self._findings.fields.filterable:
            # This is refused in any case, and for a reason that says more than one about a part of the expression.
            self._findings.leak = earlier
        self._infer(value, part.within, instead)

    def _value(self, expression: ir.Expression, scope: Scope) -> Value:
        return self._expressions.value(expression, scope)

    def _foreign_key(self, key: ir.ForeignKey, scope: Scope, other: Relation) -> None:
        """Values can be guessed from either side, by inserting into the one or deleting from the other."""
        names = key.keys or tuple(column.name for column in other.columns or () if column.primary)
        other_scope = self._scope(other)
        own = [self._value(ir.Reference((name,)), scope) for name in key.columns]
        theirs = [self._value(ir.Reference((name,)), other_scope) for name in names]
        # The catalogue does not give the order of a primary key's columns.
        in_turn = len(own) == len(theirs) and (key.keys or len(own) == 1)
        pairs = zip(own, theirs, strict=True) if in_turn else [(computed(own), computed(theirs))]
        instead = "List the columns on both sides in the mask's fields, with one kind"
        for child, parent in pairs:
            if child.masking == parent.masking and not child.derived:
                continue
            if not parent.all_kinds <= child.kinds:
                self._refuse(parent, "a foreign key would fill a column that lacks its mask with values of", instead)
            self._infer(computed([child, parent]), f"a foreign key to {other.name}", instead)

    def retype(self, retype: ir.Retype) -> None:
        relation = self._catalogue.relation(retype.table, None)
        routine = self._expressions.routine(retype.callee, Scope())
        stored = self._shape(relation).named(retype.column)
        value = stored[0] if stored else mix(self._scope(relation).ranges[0].shape.named(retype.column))
        column, what = value.attribute or Attribute(retype.column), f"the type {retype.type}"
        self._findings.read(value)
        if column.form == "json" and not (column_types.is_json(retype.type) or value.kinds):
            anywhere = {
                kind for field, kind in self._findings.fields.masked if field.count(".") == 1 and field[:2] == "*."
            }
            keys = replace(value, kinds=frozenset(anywhere))
            self._refuse(keys, f"{what} would take the mask off keys in", "Keep it JSON")
        elif column.generated or not stored:
            self._refuse(value, f"{what} cannot be given to what is computed from", "Drop the column and add another")
        elif not (column.form == "json" and column_types.is_json(retype.type) and routine.builtin):
            change = column_types.change(column.declared, retype.type) if routine.builtin else "probes"
            if change == "loses" or routine.tests or (change != "keeps" and retype.cuts):
                self._refuse(value, f"{what} could cut or round, with no error,", retype.cuts or _TYPES)
            elif change == "probes":
                self._infer(value, f"whether every value fits {what}", _TYPES)

    def move(self, move: ir.Move) -> None:
        findings = self._findings
        if not move.table:
            names = [(name or "").lower() for name in (move.column, move.name)]
            patterns = [(pattern.split("."), kind) for pattern, kind in findings.fields.masked]
            kinds = {
                kind for parts, kind in patterns for name in names if len(parts) > 2 and fnmatchcase(name, parts[0])
            }
            instead = "Move its tables one by one, with SET SCHEMA"
            self._refuse(Value(frozenset(kinds)), "renaming the schema would change the name of", instead)
            return
        relation = self._catalogue.relation(move.table, None)
        # A view's columns are followed to their tables under any name, so only its own masks matter.
        shape = self._shape(replace(relation, definition=None))
        values = shape.named(move.column) if move.column else shape.values
        if not move.is_rename:
            instead = "Ask someone to whom its kind is revealed"
            self._refuse(mix(values), f"this change to {relation.name} could uncover or sort", instead)
        elif not values:
            moved = self._scope(relation).ranges[0].shape.named(move.column or "")
            self._refuse(mix(moved), "one statement cannot rename twice", "Use a statement for each")
        elif move not in self._moves or not self._is_followed(relation):
            self._refuse(
                mix(values), f"{relation.name} cannot be renamed, since no mask would follow", "Drop it instead"
            )
        else:
            self._follow(relation, is_masked=any(value.all_kinds for value in values))

    def _follow(self, relation: Relation, *, is_masked: bool) -> None:
        rename = self._rename(relation)
        if is_masked:
            self._findings.renames[rename] = None
        names = dict(rename.columns)
        feeding = (each for each in relation.columns or () if each.feeds_default)
        for column in feeding:
            after = Relation(*rename.new, (replace(column, name=names.get(column.name, column.name), generated=None),))
            if not self._shape(relation).named(column.name)[0].all_kinds:
                value = mix(self._shape(after).values)
                self._refuse(value, "another column's default would then copy", "Drop that default first")

    def _is_followed(self, relation: Relation) -> bool:
        is_own = relation.kind in ("table", "view", "snapshot") and not relation.samples_data
        return is_own and self._findings.fields.follow_renames is not None

    def _rename(self, relation: Relation) -> TableRename:
        """All that the statement renames in one table."""
        schema, name, columns = relation.schema, relation.name, []
        for move in self._moves:
            if self._catalogue.relation(move.table, None).object != relation.object:
                continue
            if move.column:
                columns.append((move.column, move.name or move.column))
            else:
                name = move.name or name
                schema = schema if move.schema is None else move.schema or self._catalogue.created((name,)).schema
        return TableRename((relation.schema, relation.name), (schema, name), tuple(columns))


def _clash(values: Sequence[Value]) -> bool:
    return len({value.masking for value in values}) > 1
