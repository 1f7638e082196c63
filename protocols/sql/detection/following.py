"""The pass that follows detected columns through one statement."""

import re
from collections.abc import Sequence
from dataclasses import replace

from protocols.contract import ANY_DEPTH, Column, ColumnJudge
from protocols.sql import ir
from protocols.sql.detection.result import Detection, computed_from
from protocols.sql.detection.rules import DetectedRules
from protocols.sql.findings import TooComplex
from protocols.sql.queries import QueryEvaluator
from protocols.sql.schema import Catalogue
from protocols.sql.scope import Scope, Shape, mix, side_by_side
from protocols.sql.values import Value, column_of
from protocols.transport.scanning import finditer

_WORD = re.compile(r"[^\W\d]\w*")
_MOST_WORDS = 2000


def moves_values(script: ir.Script) -> bool:
    """Whether there is anything to follow: a result, a write, a copy, or a name that is given or changed."""
    return script.query is not None or any(
        isinstance(step, ir.Sink | ir.Move) or _is_new(step) for step in script.steps
    )


def follow_detected(script: ir.Script, catalogue: Catalogue, rules: DetectedRules) -> Detection | None:
    """Returns None if the statement is too large to follow."""
    findings = rules.findings
    queries = QueryEvaluator(catalogue, findings, lambda step, scope: None)
    try:
        copied = [value for step in script.steps for value in _step(step, script, catalogue, queries, rules)]
        shape = queries.query(script.query, Scope()) if script.query else Shape(rest=Value())
        if sets := list(findings.result_sets.values()):
            shape = side_by_side([*sets, shape])
        if given := [queries.expressions.value(each, Scope()) for each in script.arguments]:
            findings.give_arguments(given)
            if any(each.all_kinds for each in given):
                # A routine's result is among them, and which columns it goes into is not followed.
                shape = Shape(rest=mix([*shape.values, *given]))
    except (TooComplex, RecursionError):
        return None
    shown = {origin for value in (*shape.values, *copied) for origin in value.origins}
    shape = Shape((("QUERY PLAN", Value()),)) if script.explain else shape
    rest = None
    if shape.rest:
        rest = replace(_column("", shape.rest, rules), judged_by="content", table="", origins=frozenset())
    return Detection(
        tuple(_column(name, value, rules) for name, value in shape.columns),
        rest,
        frozenset(findings.hidden),
        frozenset(findings.sought),
        frozenset() if rest else findings.confined_columns(shape.values),
        frozenset(findings.masked_columns),
        () if script.explain == "plan" else tuple(rules.copies),
        tuple((table, [column for name, column in shown if name == own]) for own, table in rules.tables.items()),
        unresolved=rules.unresolved,
        escaped=frozenset(rules.escaped),
        settings=rules.settings,
    )


def by_words(text: str, judge: ColumnJudge, columns: Sequence[Column] = ()) -> Detection:
    """For a statement that cannot be followed: what it computes may come of any personal column that it names.

    `columns` are those of the tables that it seems to use.
    """
    words: dict[str, None] = {}
    for found in finditer(_WORD, text):
        if len(words) == _MOST_WORDS:
            break
        words[found[0]] = None
    # Any word may be the name of a table about people.
    owners = [word for word in words if judge.key((word,), "name")][:1]
    labelled = {word: judge.key(owners, word) for word in words}
    # MariaDB's PROCEDURE ANALYSE quotes every column.
    named = {each.name for each in columns} if "analyse" in text.lower() else set(map(str.lower, words))
    for column in columns:
        if (own := column.kinds.union(kind for _, kind in column.paths)) and column.name in named:
            labelled[column.name] = min(own)
    kinds = frozenset(filter(None, labelled.values()))
    involved = frozenset(word for word, kind in labelled.items() if kind)
    return Detection(rest=computed_from(kinds), hidden=None if kinds else frozenset(), involved=involved, escaped=kinds)


def _is_new(step: ir.Step) -> bool:
    return isinstance(step, ir.Effect) and (step.verb, step.on) == ("create", "new")


def _step(
    step: ir.Step, script: ir.Script, catalogue: Catalogue, queries: QueryEvaluator, rules: DetectedRules
) -> list[Value]:
    """Notes the columns that a step fills or renames. Returns the values that it copies."""
    columns: list[tuple[str, Value]] = []
    table = None
    match step:
        case ir.Effect(name=name) if _is_new(step):
            if table := _new_table(name, catalogue):
                rules.copies[table, None, ""] = None
        case ir.Sink(query, table=name, columns=names):
            columns = list(queries.query(query, Scope()).renamed(names).columns)
            rules.escaped.update(kind for _, value in columns for kind in value.all_kinds)
            created = [each.name for each in script.steps if isinstance(each, ir.Effect) and _is_new(each)]
            table = _new_table(created[0], catalogue) if name and created else None
        case ir.Move(old, column, name, schema) if old and (name or schema):
            relation = catalogue.relation(old, None)
            columns = list(queries.relations.shape(replace(relation, definition=None), Scope(verbs=())).columns)
            if column is None:
                table = _new_table((schema or relation.schema, name or relation.name), catalogue)
            elif name and name not in dict(columns):
                table, columns = relation.object, [(name, value) for own, value in columns if own == column]
    for own, value in columns:
        if table and value.kinds:
            rules.copies[table, own, min(value.kinds)] = None
    return [value for _, value in columns]


def _new_table(name: ir.Name, catalogue: Catalogue) -> str | None:
    """None if the name is taken, so that the statement will fail."""
    new, present = catalogue.created(name), catalogue.relation(name, None)
    return None if present.columns is not None and present.object == new.object else new.object


def _column(name: str, value: Value, rules: DetectedRules) -> Column:
    paths = tuple(sorted({(path[1:] if path[0] == ANY_DEPTH else path, kind) for path, kind in value.paths}))
    column = replace(column_of(name, value), paths=paths, detected=bool(value.kinds or paths), judged_by=None)
    column = replace(column, type=value.attribute.type if value.attribute else "text")
    if paths and not value.is_json:
        column = replace(column, form="text")
    if value.kinds or (value.origins and all(table in rules.catalogues for table, _ in value.origins)):
        return column
    if value.opaque or any(table not in rules.tables for table, _ in value.origins):
        return replace(column, judged_by="content")
    if value.attribute is None or len(value.origins) != 1:
        if any(rules.tables[table].sizes.get(own) == 0 for table, own in value.origins):
            return replace(column, judged_by="content")
        return replace(column, judged_by="name" if value.origins or value.written else None)
    ((own, stored),) = value.origins
    table = rules.tables[own]
    if table.sizes.get(stored) == 0:
        return replace(column, judged_by="content", table=table.relation.name)
    if value.attribute.type == "number" and table.is_well_sampled(stored):
        # COPY gives no types, and one id in a hundred would pass as a CPF.
        column = replace(column, form="other")
    return column if name == stored else replace(column, judged_by="name")
