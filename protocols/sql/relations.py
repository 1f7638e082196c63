from dataclasses import replace

from protocols.sql import extents, ir
from protocols.sql.expressions import ExpressionEvaluator
from protocols.sql.findings import Findings
from protocols.sql.schema import Relation
from protocols.sql.scope import Range, Scope, Shape, mix
from protocols.sql.values import Value, computed, stored


class RelationEvaluator:
    """The evaluator of a table's or view's columns, from its definition and the masks on it and its relatives."""

    def __init__(self, expressions: ExpressionEvaluator) -> None:
        self._expressions = expressions
        self._findings = expressions.findings

    def open(self, table: ir.Table, scope: Scope) -> tuple[Relation, Range]:
        """Notes that the scope's verbs are done to a table, and returns its columns."""
        findings = self._findings
        relation = self._expressions.catalogue.relation(table.name, scope.view)
        findings.add_doubt(relation.doubt)
        findings.opened[relation.object] += 1
        if relation.samples_data:
            findings.involved.update(kind for _, kind in findings.fields.masked)
            findings.add_leak(f"{relation.object} {relation.withheld_because}")
        for verb in scope.verbs:
            if verb in ("insert", "update", "delete"):
                findings.add_doubt(relation.write_doubt)
            if verb != "select" or relation.kind != "catalogue":
                via = [view.object for view in scope.views]
                no_where = not scope.filtered and verb != "insert"
                findings.effect(verb, relation, via, only=table.only, no_where=no_where)
        shape = self.shape(relation, scope)
        if table.stored:
            generated = {column.name for column in relation.columns or () if column.generated}
            shape = replace(shape, columns=tuple(column for column in shape.columns if column[0] not in generated))
        alias = table.alias
        schema = None if alias.name else relation.schema
        name = alias.name or table.name[-1]
        unlisted = {column.name for column in relation.columns or () if column.invisible}
        invisible = tuple(value for label, value in shape.columns if label in unlisted)
        shape = shape.renamed(alias.columns)
        return relation, Range(name, shape, schema, (relation.object,), relation.implicit, invisible=invisible)

    def shape(self, relation: Relation, scope: Scope) -> Shape:
        findings = self._findings
        detecting = findings.detecting
        if relation.columns is None and detecting:
            return detecting.unknown_columns(relation)
        if relation.columns is None:
            return Shape(rest=Value(origins=frozenset([(relation.object, "")])))
        findings.count_steps(len(relation.columns))
        family = ((relation.schema, relation.name), *relation.parents, *relation.children, *relation.kin)
        inside = Scope(views=(*scope.views, relation), verbs=scope.verbs, filtered=scope.filtered)
        defined = self._definition(relation, inside)
        everything = frozenset(kind for _, kind in findings.fields.masked)
        columns = []
        for index, column in enumerate(relation.columns):
            if detecting:
                value = detecting.column(relation, column)
            elif column.quotes or relation.samples_data:
                value = Value(everything, derived=bool(everything))
            elif relation.kind == "catalogue" and not _named(findings, relation):
                value = Value(scalar=column.scalar)
            else:
                value = stored(findings.fields, family, column)
            extent = extents.of_column(column, masked=bool(value.kinds)) if findings.limiting else None
            value = replace(value, origins=frozenset([(relation.object, column.name)]), attribute=column, extent=extent)
            if value.all_kinds:
                findings.listed[relation.object, column.name] = value.all_kinds
            if findings.fields.fakes and relation.kind in ("table", "snapshot") and not relation.samples_data:
                value = replace(value, stored=column.value_type)
            if defined and detecting and (source := defined.at(index)).all_kinds:
                # What a view makes of a detected column says more than the view's own name for it.
                value = replace(value, kinds=value.kinds if source.paths else frozenset(), paths=frozenset())
            columns.append((column.name, _both(value, defined.at(index)) if defined else value))
        stored_values = [value for _, value in columns]
        generated = [(index, column.generated) for index, column in enumerate(relation.columns) if column.generated]
        # One generated column can be built on another, so each round carries the masks one step further.
        for _ in generated if any(value.all_kinds for value in stored_values) else ():
            before = [value.all_kinds for _, value in columns]
            row = inside.inner([Range(relation.name, Shape(tuple(columns)), implicit=relation.implicit)])
            for index, expression in generated:
                columns[index] = columns[index][0], _both(stored_values[index], self._generated(expression, row))
            if before == [value.all_kinds for _, value in columns]:
                break
        findings.involved.update(kind for _, value in columns for kind in value.all_kinds)
        findings.masked_columns.update(name.lower() for name, value in columns if value.kinds)
        findings.masked_origins.update((relation.object, name) for name, value in columns if value.all_kinds)
        return Shape(tuple(columns))

    def _generated(self, expression: ir.Expression, row: Scope) -> Value:
        # The value is stored, so reading it calls nothing.
        findings = self._findings
        before = findings.doubt, findings.leak, findings.computes, findings.filters
        value = self._expressions.value(expression, row)
        findings.doubt, findings.leak, findings.computes, findings.filters = before
        return value

    def _definition(self, relation: Relation, inside: Scope) -> Shape | None:
        if relation.definition is None:
            return None
        if any(view.object == relation.object for view in inside.views[:-1]):
            self._findings.add_doubt(f"the view {relation.object} is defined by itself")
            return None
        outer, self._findings.view = self._findings.view, relation.object
        shape = self._expressions.query(relation.definition, inside)
        self._findings.view = outer
        return shape


def _named(findings: Findings, relation: Relation) -> bool:
    """Whether a mask names this relation. A glob such as `*.name` is not meant for the server's own tables."""
    return any(relation.name in pattern.split(".")[:2] for pattern, _ in findings.fields.masked)


def _both(own: Value, source: Value) -> Value:
    """The value of a column that has masks of its own and is also computed from `source`."""
    if own.all_kinds and source.all_kinds and (source.derived or bool(own.kinds) != bool(source.kinds)):
        return mix([own, source])
    return replace(
        computed([own, source]),
        kinds=own.kinds | source.kinds,
        paths=own.paths | source.paths,
        derived=source.derived,
        exact=source.exact,
        scalar=own.scalar,
        is_json=own.is_json,
        attribute=own.attribute,
        stored=own.stored or source.stored,
        extent=source.extent if source.all_kinds or not own.all_kinds else own.extent,
        own_nulls=source.own_nulls,
        folded=source.folded,
        joined=source.joined if source.joined and not source.joined.parameters else None,
    )
