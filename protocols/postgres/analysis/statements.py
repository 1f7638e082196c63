"""Any PostgreSQL statement in the IR. What is not listed here is not understood."""

import re
from dataclasses import replace

from protocols.postgres.analysis import settings
from protocols.postgres.analysis.definitions import DefinitionTranslator, Steps, effect, new_name, object_name
from protocols.postgres.analysis.queries import QueryTranslator, row_of, table
from protocols.postgres.analysis.tree import Node, is_off, literal, names, options, relation_name, unwrap
from protocols.sql import ir

QUERIES = ("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt")

_FREE = re.compile(r"(Listen|Unlisten|ClosePortal|Deallocate|Discard|ConstraintsSet|VariableShow)Stmt")
_ACCESS_SHARE = 1
# Statements that change one named thing, and read or run nothing: their verb, and the field that names it.
_SIMPLE = {
    "NotifyStmt": ("notify", "conditionname"),
    "CreateEnumStmt": ("create", "typeName"),
    "AlterEnumStmt": ("alter", "typeName"),
    "CreateRoleStmt": ("create", "role"),
    "AlterRoleStmt": ("alter", "role"),
    "DropRoleStmt": ("drop", "roles"),
    "CreatedbStmt": ("create", "dbname"),
    "DropdbStmt": ("drop", "dbname"),
    "CheckPointStmt": ("maintain", ""),
}
_UNFOLLOWED = {
    "DoStmt": "a DO block may do anything; send its statements one by one",
    "CreateFunctionStmt": "a function's body may do anything",
}


def script(tree: Node, prepared: Node | None = None) -> ir.Script:
    """`prepared` is the tree of the statement that an EXECUTE in it names, if that is known."""
    translator = QueryTranslator()
    result = _script(tree, translator, prepared)
    if not translator.into or result.query is None:
        return result
    return _stored(result, new_name(translator.into[0]))


def executed(tree: Node) -> str | None:
    """The name of the prepared statement that it runs."""
    kind, body = unwrap(tree)
    if kind in ("ExplainStmt", "CreateTableAsStmt"):
        return executed(body["query"])
    return str(body["name"]) if kind == "ExecuteStmt" else None


def _stored(source: ir.Script, name: ir.Name, columns: ir.Name = ()) -> ir.Script:
    store = (ir.Sink(source.query, f"the new table {name[-1]}", name[-1], columns),) if source.query else ()
    return replace(source, steps=(ir.Effect("create", name, "new"), *source.steps, *store), query=None)


def _script(tree: Node, translator: QueryTranslator, prepared: Node | None) -> ir.Script:
    kind, body = unwrap(tree)
    if kind in QUERIES:
        return ir.Script(query=translator.query(tree))
    match kind:
        case "DeclareCursorStmt" | "PrepareStmt":
            types = [translator.cast(ir.Constant(), each["TypeName"]) for each in body.get("argtypes", ())]
            steps = (ir.Sink(row_of(*types), None),) if types else ()
            return replace(_script(body["query"], translator, None), steps=steps)
        case "ExecuteStmt" if prepared is not None:
            arguments = translator.each(body.get("params"))
            translator.placed = False
            return replace(_script(prepared, translator, None), arguments=arguments)
        case "ExecuteStmt":
            return ir.Script((ir.Doubt(f"no prepared statement named {body['name']} is known"),))
        case "ExplainStmt":
            runs = not is_off(options(body.get("options")).get("analyze", "off"))
            return replace(_script(body["query"], translator, prepared), explain="run" if runs else "plan")
        case "CreateTableAsStmt":
            into = body["into"]
            return _stored(
                _script(body["query"], translator, prepared), new_name(into["rel"]), names(into.get("colNames"))
            )
        case "CopyStmt":
            return _copy(body, translator)
        case "CallStmt":
            call = translator.expression({"FuncCall": body["funccall"]})
            row = ir.Functions((ir.Function(call, ""),), ir.Alias())
            return ir.Script(query=ir.Query(ir.Select((ir.STAR,), (row,))))
    return ir.Script(tuple(_steps(kind, body, DefinitionTranslator(translator))))


def _copy(body: Node, translator: QueryTranslator) -> ir.Script:
    steps = (ir.Doubt("it reaches the server's files or programs; use \\copy", leaks=True),) * ("filename" in body)
    if "query" in body:
        return ir.Script(steps, translator.query(body["query"]))
    target = table(body["relation"])
    if body.get("is_from"):
        fields, where = ir.Assignment(names(body.get("attlist")) or None, None), body.get("whereClause")
        insert = ir.Change("insert", (fields,), translator.optional(where), loads=True)
        return ir.Script(steps, ir.Query(ir.Write(replace(target, stored=not (fields.columns or where)), (insert,))))
    items = tuple(ir.Item(ir.Reference((name,)), name) for name in names(body.get("attlist")))
    return ir.Script(steps, ir.Query(ir.Select(items or (ir.STAR,), (replace(target, stored=not items),))))


def _steps(kind: str, body: Node, definitions: DefinitionTranslator) -> Steps:
    match kind:
        case "TransactionStmt":
            if body["kind"].endswith("_PREPARED"):
                yield ir.Doubt("it ends a prepared transaction, whose effects are not known")
        case "VariableSetStmt":
            if body["kind"] == "VAR_SET_VALUE":
                yield from settings.changing(body["name"], literal(body["args"][0]))
        case "CreateStmt":
            yield from definitions.create_table(body)
        case "AlterTableStmt":
            yield from definitions.alter_table(body)
        case "IndexStmt":
            yield from definitions.create_index(body)
        case "ViewStmt":
            yield from definitions.create_view(body)
        case "CreateDomainStmt":
            yield from definitions.create_domain(body)
        case "RenameStmt" | "AlterObjectSchemaStmt":
            yield from definitions.rename(body)
        case "DropStmt":
            yield from definitions.drop(body)
        case "CreateSeqStmt" | "CompositeTypeStmt":
            yield ir.Effect("create", new_name(body.get("sequence") or body["typevar"]), "new")
        case "AlterSeqStmt":
            yield ir.Effect("alter", relation_name(body["sequence"]))
        case "CreateSchemaStmt" if "schemaElts" not in body:
            yield ir.Effect("create", (body.get("schemaname", ""),), "plain")
        case "CommentStmt":
            yield effect("comment", body["objtype"], object_name(body["object"]))
        case "AlterOwnerStmt":
            yield ir.Effect("alter", object_name(body.get("object", {})), "plain")
        case "GrantStmt" | "GrantRoleStmt" | "AlterDefaultPrivilegesStmt":
            yield from _privileges(body.get("action", body))
        case "TruncateStmt" | "LockStmt" | "VacuumStmt" | "ClusterStmt" | "ReindexStmt" | "RefreshMatViewStmt":
            yield from _upkeep(kind, body)
        case _ if kind in _SIMPLE:
            verb, key = _SIMPLE[kind]
            yield from (ir.Effect(verb, name, "plain") for name in _named(body.get(key, "")))
        case _ if not _FREE.fullmatch(kind):
            words = re.sub(r"(?<=.)(?=[A-Z])", " ", kind.removesuffix("Stmt")).upper()
            if (verb := words.split()[0].lower()) in ("create", "alter", "drop"):
                yield ir.Effect(verb, ("",), "plain")
            yield ir.Doubt(_UNFOLLOWED.get(kind, f"the effects of a {words} statement cannot be worked out"))


def _named(field: str | Node | list[Node]) -> list[ir.Name]:
    if isinstance(field, str):
        return [(field,)]
    if isinstance(field, dict):
        return [(field.get("rolename", ""),)]
    return [names(field)] if names(field) else [(unwrap(each)[1].get("rolename", ""),) for each in field]


def _privileges(body: Node) -> Steps:
    verb = "grant" if body.get("is_grant") else "revoke"
    for role in body.get("granted_roles", ()):
        yield ir.Effect(verb, (role["AccessPriv"].get("priv_name", ""),), "plain")
    if body.get("targtype") == "ACL_TARGET_OBJECT":
        yield from (effect(verb, body["objtype"], object_name(each)) for each in body["objects"])
    elif "targtype" in body:
        schemas = names(body.get("objects")) or ("*",)
        yield from (ir.Effect(verb, (schema, "*"), "plain") for schema in schemas)


def _upkeep(kind: str, body: Node) -> Steps:
    variables = [each["RangeVar"] for each in body.get("relations", ())]
    variables += [each["VacuumRelation"]["relation"] for each in body.get("rels", ())]
    variables += [body["relation"]] if "relation" in body else []
    if not variables:
        yield ir.Effect("maintain", ("*",), "plain")
    for name in map(relation_name, variables):
        if kind == "TruncateStmt":
            yield ir.Effect("truncate", name, no_where=True)
            if body.get("behavior") == "DROP_CASCADE":
                yield ir.Cascade("truncate", name)
        elif kind != "LockStmt":
            yield ir.Effect("maintain", name)
        elif body["mode"] != _ACCESS_SHARE:
            yield ir.Effect("lock", name, "deep")
        if kind == "RefreshMatViewStmt":
            yield ir.Refresh(name)
