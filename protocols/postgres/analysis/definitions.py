"""PostgreSQL's statements that define, change or drop objects in the IR."""

import re
from collections.abc import Iterator

from protocols.postgres.analysis.queries import QueryTranslator
from protocols.postgres.analysis.tree import Node, names, relation_name, unwrap
from protocols.sql import ir

Steps = Iterator[ir.Step]

_RELATIONS = re.compile(r"OBJECT_(TABLE|VIEW|MATVIEW|FOREIGN_TABLE|SEQUENCE|INDEX)")
# The name of one of these is its table's name with one more part.
_PARTS = re.compile(r"OBJECT_(COLUMN|TABCONSTRAINT|TRIGGER|RULE|POLICY)")
_REPARENTING = re.compile(r"AT_(AddInherit|DropInherit|AttachPartition|DetachPartition\w*)")
_PLAIN_CHANGES = re.compile(
    r"AT_(DropColumn|(Set|Drop)NotNull|SetStatistics|(Set|Reset|Replace)(Rel)?Options|SetStorage"
    r"|SetCompression|(Alter|Validate|Drop)Constraint|ChangeOwner|ClusterOn|DropCluster|Set(Un)?Logged|DropOids"
    r"|SetAccessMethod|SetTableSpace|(Enable|Disable)\w*(Trig|Rule)\w*|ReplicaIdentity|\w+RowSecurity|\w+Identity)"
)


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
        expressions = list(self._translator.elements(body.get("partspec", {}).get("partParams")))
        columns, models = [], []
        for kind, element in map(unwrap, body.get("tableElts", ())):
            if kind == "TableLikeClause":
                models.append(relation_name(element["relation"]))
                continue
            columns += [element["colname"]] if kind == "ColumnDef" else []
            for constraint in _constraints(kind, element):
                expressions += self._checked(constraint)
                yield from self._references(constraint)
        if "partbound" in body:
            expressions += self._bounds(body["partbound"])
        yield ir.Define(name, tuple(expressions), True, tuple(columns), (*parents, *models))

    def _bounds(self, bound: Node) -> tuple[ir.Expression, ...]:
        nodes = (node for key in ("listdatums", "lowerdatums", "upperdatums") for node in bound.get(key, ()))
        return self._translator.each(node for node in nodes if "ColumnRef" not in node)

    def _checked(self, constraint: Node) -> list[ir.Expression]:
        translator = self._translator
        expressions = list(translator.parts(constraint, "raw_expr", "where_clause"))
        for element, operator in (each["List"]["items"] for each in constraint.get("exclusions", ())):
            expressions.append(ir.Call(translator.elements([element]), ir.Callee("operator", object_name(operator))))
        return expressions

    def _references(self, constraint: Node) -> Steps:
        """A foreign key tests its values against the other table's."""
        if "pktable" in constraint:
            keys = tuple(ir.Reference((name,)) for name in names(constraint.get("pk_attrs")))
            yield ir.Define(relation_name(constraint["pktable"]), keys, primary=not keys)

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
            expressions: list[ir.Expression] = []
            for constraint in _constraints(kind, definition):
                keys = (key for part in ("keys", "including", "fk_attrs") for key in names(constraint.get(part)))
                expressions += [*self._checked(constraint), *(ir.Reference((key,)) for key in keys)]
                yield from self._references(constraint)
            yield ir.Define(name, tuple(expressions), columns=(definition["colname"],) if kind == "ColumnDef" else ())
        elif subtype == "AT_AlterColumnType":
            converted = translator.cast(ir.Reference((command["name"],)), definition["typeName"])
            yield ir.Define(name, (converted, *translator.parts(definition, "raw_default")))
        elif subtype in ("AT_ColumnDefault", "AT_SetExpression"):
            yield ir.Define(name, translator.parts(command, "def"))
        elif subtype == "AT_DropExpression":
            yield ir.Move(name, command["name"])
        elif _REPARENTING.fullmatch(subtype):
            other = relation_name(definition.get("name", definition))
            bounds = self._bounds(definition.get("bound", {}))
            yield from (ir.Effect("alter", other), ir.Move(name), ir.Move(other), ir.Define(name, bounds))
        elif not _PLAIN_CHANGES.fullmatch(subtype):
            yield ir.Doubt(f"the bastion cannot follow this change to a table ({subtype.removeprefix('AT_')})")

    def create_index(self, body: Node) -> Steps:
        name, translator = relation_name(body["relation"]), self._translator
        elements = translator.elements([*body["indexParams"], *body.get("indexIncludingParams", ())])
        yield ir.Effect("create", name)
        yield ir.Define(name, (*elements, *translator.parts(body, "whereClause")))

    def create_view(self, body: Node) -> Steps:
        yield ir.Effect("create", new_name(body["view"]), "new")
        if body.get("replace"):
            yield ir.Effect("alter", new_name(body["view"]), "new")
            yield ir.Replace(new_name(body["view"]))
        yield ir.Sink(self._translator.query(body["query"]), None)

    def create_domain(self, body: Node) -> Steps:
        name = names(body["domainname"])
        yield ir.Effect("create", name, "plain")
        checks = (each for node in body.get("constraints", ()) for each in self._checked(node["Constraint"]))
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
