"""PostgreSQL's SELECT, INSERT, UPDATE, DELETE and MERGE in the IR."""

from collections.abc import Iterator
from dataclasses import replace

from protocols.postgres.analysis.edits import subscripts
from protocols.postgres.analysis.expressions import ExpressionTranslator
from protocols.postgres.analysis.labels import label
from protocols.postgres.analysis.tree import Node, literal, names, relation_name, unwrap
from protocols.sql import ir
from protocols.sql.ir import json_table


def row_of(*values: ir.Expression) -> ir.Query:
    return ir.Query(ir.Values((values,)))


def _alias(body: Node) -> ir.Alias:
    alias = body.get("alias", {})
    return ir.Alias(alias.get("aliasname"), names(alias.get("colnames")))


def table(variable: Node) -> ir.Table:
    return ir.Table(relation_name(variable), _alias(variable), only=not variable.get("inh"))


class QueryTranslator(ExpressionTranslator):
    """The translator of queries and of statements that change rows."""

    def __init__(self) -> None:
        super().__init__()
        # The targets of SELECT INTO.
        self.into: list[Node] = []

    def query(self, node: Node) -> ir.Query:
        kind, body = unwrap(node)
        self._pinned = {}
        if kind == "SelectStmt":
            query = self._select(body)
        elif kind == "InsertStmt":
            query = ir.Query(self._insert(body))
        elif kind in ("UpdateStmt", "DeleteStmt"):
            query = ir.Query(self._change(body))
        elif kind == "MergeStmt":
            query = ir.Query(self._merge(body))
        else:
            return row_of(ir.Doubt(f"it uses syntax that the bastion cannot follow ({kind})"))
        clause = body.get("withClause", {})
        common = tuple(self._common(each["CommonTableExpr"]) for each in clause.get("ctes", ()))
        return replace(query, common=common, recursive=clause.get("recursive", False))

    def _common(self, body: Node) -> ir.Common:
        search, cycle = body.get("search_clause", {}), body.get("cycle_clause", {})
        added = (search.get("search_seq_column"), cycle.get("cycle_mark_column"), cycle.get("cycle_path_column"))
        return ir.Common(
            ir.Alias(body["ctename"], names(body.get("aliascolnames"))),
            self.query(body["ctequery"]),
            names(search.get("search_col_list")) + names(cycle.get("cycle_col_list")),
            tuple(name for name in added if name),
        )

    def _select(self, body: Node) -> ir.Query:
        if "intoClause" in body:
            self.into.append(body["intoClause"]["rel"])
        order = [self._key(node) for node in body.get("distinctClause", ()) if node]
        distinct_on = len(order)
        for node in body.get("sortClause", ()):
            key, using = self.sorted_by(node)
            order += [self._key(key), *using]
        limits = self.parts(body, "limitOffset", "limitCount")
        return ir.Query(self._body(body), order=tuple(order), limits=limits, distinct_on=distinct_on)

    def _body(self, body: Node) -> ir.Select | ir.Values | ir.Combination:
        if "valuesLists" in body:
            return ir.Values(tuple(self.each(row["List"]["items"]) for row in body["valuesLists"]))
        if "larg" in body:
            left, right = self.query({"SelectStmt": body["larg"]}), self.query({"SelectStmt": body["rarg"]})
            if body["op"] == "SETOP_UNION":
                return ir.Combination(left, right, "UNION ALL" if body.get("all") else "UNION")
            return ir.Combination(left, right, "EXCEPT" if body["op"] == "SETOP_EXCEPT" else "INTERSECT")
        self._pinned = _pinned(body)
        items = self._items(body.get("targetList"))
        self._pinned = {}
        clauses = [each["LockingClause"].get("lockedRels", ()) for each in body.get("lockingClause", ())]
        locked = tuple(each["RangeVar"]["relname"] for clause in clauses for each in clause)
        return ir.Select(
            items,
            self._sources(body.get("fromClause")),
            self.optional(body.get("whereClause")),
            tuple(self._grouped(body.get("groupClause", []))),
            self.optional(body.get("havingClause")),
            body.get("distinctClause") == [{}],
            tuple((each["WindowDef"]["name"], self.window(each["WindowDef"])) for each in body.get("windowClause", ())),
            (locked if all(clauses) else ()) if clauses else None,
        )

    def _key(self, node: Node) -> ir.Expression | int:
        return int(literal(node) or 0) if "ival" in node.get("A_Const", ()) else self.expression(node)

    def _grouped(self, nodes: list[Node]) -> Iterator[ir.Expression | int]:
        for node in nodes:
            kind, body = unwrap(node)
            if kind == "GroupingSet" or body.get("row_format") == "COERCE_IMPLICIT_CAST":
                yield from self._grouped(body.get("content") or body.get("args") or [])
            else:
                yield self._key(node)

    def _items(self, targets: list[Node] | None) -> tuple[ir.Item, ...]:
        items = []
        for target in (each["ResTarget"] for each in targets or ()):
            value, name = self.expression(target["val"]), target.get("name") or label(target["val"])
            if name is None:
                value = ir.Call((value, ir.Doubt("a subquery that selects * as one value needs an alias")))
            items.append(ir.Item(value, name or ""))
        return tuple(items)

    def _sources(self, nodes: list[Node] | None) -> tuple[ir.Source, ...]:
        return tuple(self._source(node) for node in nodes or ())

    def _source(self, node: Node) -> ir.Source:
        kind, body = unwrap(node)
        match kind:
            case "RangeVar":
                return table(body)
            case "RangeTableSample":
                method = ir.Call(self.each(body["args"]), ir.Callee("function", names(body["method"])))
                return replace(table(body["relation"]["RangeVar"]), sample=(method, *self.parts(body, "repeatable")))
            case "RangeSubselect":
                return ir.Derived(self.query(body["subquery"]), _alias(body), body.get("lateral", False))
            case "RangeFunction":
                functions = tuple(f for each in body["functions"] for f in self._functions(each["List"]["items"], body))
                return ir.Functions(functions, _alias(body), body.get("ordinality", False))
            case "JsonTable":
                given = tuple(self.inside([body["context_item"], body.get("passing"), body.get("on_error")]))
                columns = list(_json_columns(body["columns"]))
                # Each column has a type, and may have defaults.
                parts = [
                    {key: each.get(key) for key in ("typeName", "on_empty", "on_error") if key in each}
                    for each in columns
                ]
                paths = tuple(
                    literal(each["pathspec"]["string"]) if "pathspec" in each else each["name"]
                    for each in (body, *columns)
                )
                function = json_table(
                    (*given, *self.inside(parts)), paths, [each["name"] for each in columns if "name" in each]
                )
                return ir.Functions((function,), _alias(body))
            case "JoinExpr":
                return ir.Join(
                    self._source(body["larg"]),
                    self._source(body["rarg"]),
                    self.optional(body.get("quals")),
                    names(body.get("usingClause")),
                    body.get("isNatural", False),
                    _alias(body),
                    body.get("join_using_alias", {}).get("aliasname"),
                )
        doubt = ir.Doubt(f"it uses syntax that the bastion cannot follow ({kind})")
        return ir.Functions((ir.Function(doubt, ""),), _alias(body))

    def _functions(self, items: list[Node], source: Node) -> Iterator[ir.Function]:
        node, name = items[0], label(items[0]) or ""
        defined = [each["ColumnDef"] for each in source.get("coldeflist") or items[1].get("List", {}).get("items", ())]
        call = self.expression(node)
        if defined:
            casts = (self.cast(ir.Constant(), each["typeName"]) for each in defined)
            yield ir.Function(ir.Call((call, *casts)), name, tuple(each["colname"] for each in defined))
        elif isinstance(call, ir.Call) and call.callee == ir.Callee("function", ("unnest",)) and call.arguments:
            # In FROM, unnest(a, b) stands for unnest(a) beside unnest(b).
            yield from (ir.Function(replace(call, arguments=(each,)), name) for each in call.arguments)
        else:
            yield ir.Function(call, name)

    def _places(self, targets: list[Node]) -> tuple[ir.Expression, ...]:
        steps = (step for target in targets for step in target.get("indirection", ()))
        return tuple(ir.Call(self.parts(step.get("A_Indices", {}), "lidx", "uidx")) for step in steps)

    def _inserted(self, columns: list[Node] | None, rows: ir.Query) -> tuple[ir.Assignment, ...]:
        targets = [each["ResTarget"] for each in columns or ()]
        named = tuple(each["name"] for each in targets) or None
        if isinstance(rows.body, ir.Values) and rows == ir.Query(rows.body):
            # Each value goes to its column without being ranked against the other rows.
            return tuple(ir.Assignment(named, row_of(*row), self._places(targets)) for row in rows.body.rows)
        return (ir.Assignment(named, rows, self._places(targets)),)

    def _assignments(self, nodes: list[Node] | None) -> tuple[ir.Assignment, ...]:
        targets = [each["ResTarget"] for each in nodes or ()]
        assignments, at = [], 0
        while at < len(targets):
            several = targets[at]["val"].get("MultiAssignRef")
            group = targets[at : at + (several["ncolumns"] if several else 1)]
            kind, source = unwrap(several["source"]) if several else ("", {})
            if kind == "SubLink":
                value = self.query(source["subselect"])
            elif kind == "RowExpr":
                value = row_of(*self.each(source.get("args")))
            else:
                value = row_of(self.expression(targets[at]["val"]))
            columns, keys = tuple(each["name"] for each in group), subscripts(group[0].get("indirection", []))
            assignments.append(ir.Assignment(columns, value, self._places(group), None if several else keys))
            at += len(group)
        return tuple(assignments)

    def _insert(self, body: Node) -> ir.Write:
        rows = self._inserted(body.get("cols"), self.query(body["selectStmt"])) if "selectStmt" in body else ()
        changes = [ir.Change("insert", rows, sees="sources")]
        clause = body.get("onConflictClause", {})
        if clause.get("action") == "ONCONFLICT_UPDATE":
            where = self.optional(clause.get("whereClause"))
            changes.append(ir.Change("update", self._assignments(clause["targetList"]), where, "conflict"))
        infer = clause.get("infer", {})
        conflict = (*self.elements(infer.get("indexElems")), *self.parts(infer, "whereClause"))
        returning = self._items(body.get("returningList"))
        return ir.Write(table(body["relation"]), tuple(changes), conflict=conflict, returning=returning)

    def elements(self, nodes: list[Node] | None) -> tuple[ir.Expression, ...]:
        """The columns and expressions of an index or a partition key."""
        bodies = (unwrap(node)[1] for node in nodes or ())
        return tuple(self.optional(each.get("expr")) or ir.Reference((each["name"],)) for each in bodies)

    def _change(self, body: Node) -> ir.Write:
        assignments = self._assignments(body.get("targetList"))
        return ir.Write(
            table(body["relation"]),
            (ir.Change("update" if assignments else "delete", assignments),),
            self._sources(body.get("fromClause") or body.get("usingClause")),
            self.optional(body.get("whereClause")),
            returning=self._items(body.get("returningList")),
        )

    def _merge(self, body: Node) -> ir.Write:
        changes = []
        for clause in (each["MergeWhenClause"] for each in body["mergeWhenClauses"]):
            change = ir.Change(None, where=self.optional(clause.get("condition")))
            if clause["matchKind"] != "MERGE_WHEN_MATCHED":
                change = replace(change, sees="target" if clause["matchKind"].endswith("SOURCE") else "sources")
            if clause["commandType"] == "CMD_INSERT":
                rows = self._inserted(clause.get("targetList"), row_of(*self.each(clause.get("values"))))
                change = replace(change, verb="insert", assignments=rows)
            elif clause["commandType"] == "CMD_UPDATE":
                change = replace(change, verb="update", assignments=self._assignments(clause["targetList"]))
            elif clause["commandType"] == "CMD_DELETE":
                change = replace(change, verb="delete")
            changes.append(change)
        return ir.Write(
            table(body["relation"]),
            tuple(changes),
            (self._source(body["sourceRelation"]),),
            self.expression(body["joinCondition"]),
            returning=self._items(body.get("returningList")),
            target_last=True,
        )


def _json_columns(nodes: list[Node]) -> Iterator[Node]:
    """The columns of a JSON_TABLE in their order, in which nested ones come last, and each NESTED clause."""
    columns = [node["JsonTableColumn"] for node in nodes]
    yield from (each for each in columns if "columns" not in each)
    for nested in (each for each in columns if "columns" in each):
        yield {"pathspec": nested["pathspec"]}
        yield from _json_columns(nested["columns"])


def _pinned(select: Node) -> dict[ir.Name, str]:
    """Finds the name that a WHERE on pg_settings pins. That view compares names just as they are written."""
    sources = [relation_name(each.get("RangeVar", {})) for each in select.get("fromClause", ())]
    where = select.get("whereClause", {}).get("A_Expr", {})
    if sources not in ([("pg_settings",)], [("pg_catalog", "pg_settings")]) or where.get("kind") != "AEXPR_OP":
        return {}
    column, value = names(where.get("lexpr", {}).get("ColumnRef", {}).get("fields")), literal(where.get("rexpr"))
    return {column: value} if names(where["name"]) == ("=",) and column == ("name",) and value else {}
