"""PostgreSQL's statements that define, change or drop objects in the IR."""

import re
from collections.abc import Iterator

from protocols.postgres.analysis.queries import QueryTranslator
from protocols.postgres.analysis.tree import Node, literal, names, relation_name, unwrap
from protocols.sql import column_types, ir

Steps = Iterator[ir.Step]
Parts = Iterator[ir.Kept | ir.ForeignKey]

_RELATIONS = re.compile(r"OBJECT_(TABLE|VIEW|MATVIEW|FOREIGN_TABLE|SEQUENCE|INDEX)")
# The name of one of these is its table's name with one more part.
_PARTS = re.compile(r"OBJECT_(COLUMN|TABCONSTRAINT|TRIGGER|RULE|POLICY)")
_REPARENTING = re.compile(r"AT_(AddInherit|DropInherit|AttachPartition|DetachPartition\w*)")
_PLAIN_CHANGES = re.compile(
    r"AT_(DropColumn|(Set|Drop)NotNull|SetStatistics|(Set|Reset|Replace)(Rel)?Options|SetStorage"
    r"|SetCompression|(Alter|Validate|Drop)Constraint|ChangeOwner|ClusterOn|DropCluster|Set(Un)?Logged|DropOids"
    r"|SetAccessMethod|SetTableSpace|(Enable|Disable)\w*(Trig|Rule)\w*|ReplicaIdentity|\w+RowSecurity|\w+Identity)"
)
_USING = "a USING that does more than cast"
_RENAMED_TYPES = {
    "text": "varchar",
    "timestamp": "timestamp{} without time zone",
    "timestamptz": "timestamp{} with time zone",
}


def written_type(name: str, sizes: str, *, is_array: bool) -> str:
    """A type as `column_types` reads it, from its name in pg_type and its sizes in brackets."""
    template = _RENAMED_TYPES.get(name, "")
    return (template.format(sizes) if "{}" in template else (template or name) + sizes) + "[]" * is_array


def computes_column(script: ir.Script) -> bool:
    """Whether it fills a column from others, as a query would."""
    parts = (part for step in script.steps if isinstance(step, ir.Define) for part in step.parts)
    return any(isinstance(part, ir.Kept) and part.within == _USING for part in parts)


def new_name(variable: Node) -> ir.Name:
    return ("pg_temp", variable["relname"]) if variable.get("relpersistence") == "t" else relation_name(variable)


def object_name(node: Node) -> ir.Name:
    kind, body = unwrap(node)
    if kind == "RangeVar":
        return relation_name(body)
    return names(body.get("items") or body.get("objname") or body.get("names") or [node])


def effect(verb: str, object_type: str, name: ir.Name) -> ir.Effect:
    if _PARTS.fullmatch(object_type) and len(name) > 1:
        return ir.Effect("alter" if verb == "drop" else verb, name[:-1])
    return ir.Effect(verb, name, "relation" if _RELATIONS.fullmatch(object_type) else "plain")


class DefinitionTranslator:
    """The translator of CREATE, ALTER and DROP."""

    def __init__(self, translator: QueryTranslator) -> None:
        self._translator = translator

    def create_table(self, body: Node) -> Steps:
        name = new_name(body["relation"])
        yield ir.Effect("create", name, "new")
        parents = tuple(relation_name(each["RangeVar"]) for each in body.get("inhRelations", ()))
        yield from (ir.Effect("alter", parent) for parent in parents)
        keys = self._translator.elements(body.get("partspec", {}).get("partParams"))
        parts: list[ir.Kept | ir.ForeignKey] = [ir.Kept(each, "value", "a partition key") for each in keys]
        columns, models, primary = list[str](), [], list[str]()
        for kind, element in map(unwrap, body.get("tableElts", ())):
            if kind == "TableLikeClause":
                models.append(relation_name(element["relation"]))
                continue
            own = (element["colname"],) if kind == "ColumnDef" else ()
            columns += own
            for constraint in _constraints(kind, element):
                parts += self._constraint(constraint, own)
                primary += own or names(constraint.get("keys")) if constraint["contype"] == "CONSTR_PRIMARY" else ()
        parts += self._bounds(body.get("partbound", {}))
        yield ir.Define(name, tuple(parts), True, tuple(columns), (*parents, *models), tuple(primary))

    def _bounds(self, bound: Node) -> tuple[ir.Kept, ...]:
        nodes = (node for key in ("listdatums", "lowerdatums", "upperdatums") for node in bound.get(key, ()))
        bounds = self._translator.each(node for node in nodes if "ColumnRef" not in node)
        return tuple(ir.Kept(each, "value", "a partition's bound") for each in bounds)

    def _constraint(self, constraint: Node, column: ir.Name = ()) -> Parts:
        """`column` is the one in whose definition it stands, if any."""
        translator = self._translator
        for each in translator.parts(constraint, "raw_expr", "where_clause"):
            if constraint["contype"] in ("CONSTR_CHECK", "CONSTR_EXCLUSION"):
                yield ir.Kept(each, "check", "this CHECK" if "raw_expr" in constraint else "this constraint's WHERE")
            else:
                yield ir.Kept(each, "value", "a default or a generated column")
        for name in (*names(constraint.get("keys")), *names(constraint.get("including"))):
            yield ir.Kept(ir.Reference((name,)), "key", "this constraint")
        for element, operator in (each["List"]["items"] for each in constraint.get("exclusions", ())):
            compared = ir.Call(translator.elements([element]), ir.Callee("operator", object_name(operator)))
            yield ir.Kept(compared, "key", "this EXCLUDE constraint")
        if "pktable" in constraint:
            own, keys = names(constraint.get("fk_attrs")) or column, names(constraint.get("pk_attrs"))
            yield ir.ForeignKey(own, relation_name(constraint["pktable"]), keys)

    def alter_table(self, body: Node) -> Steps:
        name = relation_name(body["relation"])
        yield ir.Effect("alter", name)
        for command in (each["AlterTableCmd"] for each in body["cmds"]):
            if command.get("behavior") == "DROP_CASCADE":
                yield ir.Cascade("drop", name)
            yield from self._command(name, command)

    def _command(self, name: ir.Name, command: Node) -> Steps:
        translator, subtype = self._translator, command["subtype"]
        kind, definition = unwrap(command.get("def", {}))
        if subtype in ("AT_AddColumn", "AT_AddConstraint"):
            own = (definition["colname"],) if kind == "ColumnDef" else ()
            parts = (part for each in _constraints(kind, definition) for part in self._constraint(each, own))
            yield ir.Define(name, tuple(parts), columns=own)
        elif subtype == "AT_AlterColumnType":
            yield from self._retype(name, command["name"], definition)
        elif subtype in ("AT_ColumnDefault", "AT_SetExpression"):
            kept = (
                ir.Kept(each, "value", "a default or a generated column") for each in translator.parts(command, "def")
            )
            yield ir.Define(name, tuple(kept))
        elif subtype == "AT_DropExpression":
            yield ir.Move(name, command["name"])
        elif _REPARENTING.fullmatch(subtype):
            other = relation_name(definition.get("name", definition))
            bounds = self._bounds(definition.get("bound", {}))
            yield from (ir.Effect("alter", other), ir.Move(name), ir.Move(other), ir.Define(name, bounds))
        elif not _PLAIN_CHANGES.fullmatch(subtype):
            yield ir.Doubt(f"the bastion cannot follow this change to a table ({subtype.removeprefix('AT_')})")

    def _retype(self, name: ir.Name, column: str, definition: Node) -> Steps:
        """A USING that only casts the column, to its new type or to text, adds nothing but silence about a cut."""
        type_name, using, cuts = definition["typeName"], definition.get("raw_default", {}), ""
        written, cast = _type(type_name), using.get("TypeCast")
        if (
            cast
            and _type(cast["typeName"]) == written
            and names(cast["typeName"]["names"]) == names(type_name["names"])
        ):
            using = cast["arg"]
            cuts = "Leave USING out, so that a value that is too long is an error" * column_types.is_text(written)
        if written.removesuffix("[]") in ("char", "name"):
            cuts = "Use varchar"
        own = ir.Reference((column,))
        source = self._translator.expression(using) if using else own
        if isinstance(source, ir.Call) and (source.role, source.arguments) == ("text", (own,)):
            yield ir.Retype(name, column, "varchar", source.callee)
            source = own
        if source == own:
            yield ir.Retype(name, column, written, ir.Callee("type", names(type_name["names"])), cuts)
        else:
            values = (self._translator.cast(source, type_name), own)
            yield ir.Define(name, tuple(ir.Kept(each, "value", _USING) for each in values))

    def create_index(self, body: Node) -> Steps:
        name, translator = relation_name(body["relation"]), self._translator
        elements = translator.elements([*body["indexParams"], *body.get("indexIncludingParams", ())])
        keys = (ir.Kept(each, "key", "an index on this expression") for each in elements)
        where = (ir.Kept(each, "check", "this index's WHERE") for each in translator.parts(body, "whereClause"))
        yield ir.Effect("create", name)
        yield ir.Define(name, (*keys, *where))

    def create_view(self, body: Node) -> Steps:
        yield ir.Effect("create", new_name(body["view"]), "new")
        if body.get("replace"):
            yield ir.Effect("alter", new_name(body["view"]), "new")
            yield ir.Replace(new_name(body["view"]))
        yield ir.Sink(self._translator.query(body["query"]), None)

    def create_domain(self, body: Node) -> Steps:
        name = names(body["domainname"])
        yield ir.Effect("create", name, "plain")
        checks = (each for node in body.get("constraints", ()) for each in self._constraint(node["Constraint"]))
        yield ir.Define(name, tuple(checks), new=True)

    def rename(self, body: Node) -> Steps:
        kind = body.get("renameType") or body["objectType"]
        if "relation" in body:
            name = relation_name(body["relation"])
            yield ir.Effect("alter", name)
            if kind in ("OBJECT_COLUMN", "OBJECT_ATTRIBUTE"):
                yield ir.Move(name, body["subname"], body["newname"])
            elif _RELATIONS.fullmatch(kind):
                yield ir.Move(name, None, body.get("newname"), body.get("newschema"))
            if kind == "OBJECT_ATTRIBUTE":
                yield ir.Doubt("renaming a type's attribute may rename columns of tables")
            return
        yield ir.Effect("alter", object_name(body.get("object", {})) or (body.get("subname", ""),), "plain")
        if kind == "OBJECT_SCHEMA":
            yield ir.Move((), body["subname"], body["newname"])
        elif kind not in ("OBJECT_TYPE", "OBJECT_DOMAIN", "OBJECT_ROLE", "OBJECT_DATABASE"):
            yield ir.Doubt("functions and the like are known by their names, which it changes")

    def drop(self, body: Node) -> Steps:
        kind = body["removeType"]
        for name in map(object_name, body["objects"]):
            yield effect("drop", kind, name)
            if body.get("behavior") != "DROP_CASCADE" or _PARTS.fullmatch(kind):
                continue
            if _RELATIONS.fullmatch(kind) or kind == "OBJECT_SCHEMA":
                yield ir.Cascade("drop", name, schema=kind == "OBJECT_SCHEMA")
            else:
                yield ir.Doubt("what CASCADE would drop with it cannot be worked out; drop those objects by name")


def _constraints(kind: str, element: Node) -> list[Node]:
    return [each["Constraint"] for each in element.get("constraints", ())] if kind == "ColumnDef" else [element]


def _type(type_name: Node) -> str:
    sizes = ",".join(literal(each) or "?" for each in type_name.get("typmods", ()))
    return written_type(names(type_name["names"])[-1], sizes and f"({sizes})", is_array="arrayBounds" in type_name)
