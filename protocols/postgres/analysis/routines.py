"""A function, procedure or aggregate as a program, from the definition that the server prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from protocols.postgres.analysis import bodies, settings
from protocols.postgres.analysis.bodies import Unreadable
from protocols.postgres.analysis.parsing import parse
from protocols.postgres.analysis.plpgsql import PlpgsqlReader
from protocols.postgres.analysis.tree import Node, is_off, literal, names, unwrap
from protocols.sql import ir
from protocols.sql.programs import RESULT, Assign, Declared, Formal, Program, ProgramBuilder, select, variable

_STATE = " state"


@dataclass(frozen=True)
class Naming:
    """What decides the meaning of the names in a body."""

    # Its own search path, if it sets one.
    path: tuple[str, ...] | None = None
    # The role as which it runs, if it is SECURITY DEFINER.
    definer: str | None = None
    # Its names were resolved when it was made, and the server prints them for the session's search path.
    resolved: bool = True
    # The types that its variables' declarations name with no schema. A session resolves them once, at the first call.
    types: frozenset[str] = frozenset()


def read(detail: Mapping[str, Any]) -> tuple[Program, Naming]:
    schema, name = detail["schema"], detail["name"]
    try:
        if detail["aggregate"]:
            return _aggregate(schema, name, detail["count"], detail["aggregate"]), Naming()
        tree = bodies.parsed(detail["definition"])["CreateFunctionStmt"]
        _qualify_types(tree, detail["types"] or {})
        return _function(schema, name, detail["owner"], tree)
    except (Unreadable, RecursionError) as error:
        why = str(error) if isinstance(error, Unreadable) else "it is too deeply nested to follow"
    if (detail["definition"] or "").startswith("CREATE OR REPLACE PROCEDURE"):
        # The server's count leaves out a procedure's OUT arguments, which a call gives too.
        return Program(schema, name, (Formal("", default=ir.Constant(), variadic=True),), doubt=why), Naming()
    count, optional = detail["count"], detail["optional"]
    defaults = [None] * (count - optional) + [ir.Constant()] * optional
    formals = tuple(Formal("", default=each, variadic=detail["variadic"]) for each in defaults)
    return Program(schema, name, formals, doubt=why), Naming()


def _qualify_types(tree: Node, schemas: Mapping[str, str]) -> None:
    """The types in a routine's heading are printed for the session's search path, and its body may have another."""
    arguments = (each["FunctionParameter"]["argType"] for each in tree.get("parameters", ()))
    for type_name in filter(None, (*arguments, tree.get("returnType"))):
        if len(name := names(type_name["names"])) == 1 and name[0] in schemas:
            type_name["names"].insert(0, {"String": {"sval": schemas[name[0]]}})


def _aggregate(schema: str, name: str, count: int, parts: Mapping[str, Any]) -> Program:
    if parts["kind"] != "n":
        raise Unreadable("it is an ordered-set aggregate")
    builder, given, state = ProgramBuilder(loops=True), [f"${n}" for n in range(1, count + 1)], variable(_STATE)
    for each in (*given, _STATE, RESULT):
        builder.declare(each, Declared())
    arguments = tuple(map(variable, given))

    def call(role: str, *more: ir.Expression) -> ir.Query:
        return select(ir.Call((state, *more), ir.Callee("function", tuple(parts[role]))))

    if parts["initial"] or parts["strict"]:
        # A strict transition function starts from the first value.
        builder.instructions.append(Assign((_STATE,), select(ir.Constant() if parts["initial"] else arguments[0])))
    for role in ("step", "moving_step", "inverse", "combine"):
        if parts[role]:
            builder.instructions.append(Assign((_STATE,), call(role, *([state] if role == "combine" else arguments))))
    for role in ("final", "moving_final") if parts["moving_step"] else ("final",):
        extra = [ir.Constant(null=True)] * count * parts[f"{role}_extra"]
        builder.instructions.append(Assign((RESULT,), call(role, *extra) if parts[role] else select(state)))
    return builder.build(schema, name, tuple(map(Formal, given)))


def _function(schema: str, name: str, owner: str, tree: Node) -> tuple[Program, Naming]:
    options = [each["DefElem"] for each in tree.get("options", ())]
    given = {each["defname"]: each.get("arg", {}) for each in options}
    language = literal(given.get("language"))
    if language not in ("sql", "plpgsql"):
        raise Unreadable(f"it is written in {language}")
    builder = ProgramBuilder(labels={name})
    formals, outputs = _parameters(tree, builder, is_sql=language == "sql")
    variables = tuple(each for _, each in outputs)
    if len(outputs) == 1 and not tree.get("is_procedure"):
        builder.variables[RESULT] = builder.variables[variables[0]]
        builder.instructions.append(Assign((RESULT,), select(variable(variables[0]))))
    elif not outputs and "returnType" in tree:
        builder.variables[RESULT] = bodies.declared(tree["returnType"])
    source = "" if "sql_body" in tree else literal(given["as"]["List"]["items"][0]) or ""
    types = frozenset[str]()
    if language == "plpgsql":
        reader = PlpgsqlReader(source, builder, variables)
        reader.read()
        types = frozenset(reader.types)
    else:
        _sql(tree.get("sql_body"), source, builder, variables or (RESULT,))
    strict, definer = (not is_off(literal(given.get(each)) or "off") for each in ("strict", "security"))
    path = _path([each["arg"]["VariableSetStmt"] for each in options if each["defname"] == "set"])
    naming = Naming(path, owner if definer else None, "sql_body" in tree, types)
    return builder.build(schema, name, formals, outputs, strict=strict), naming


def _parameters(
    tree: Node, builder: ProgramBuilder, *, is_sql: bool
) -> tuple[tuple[Formal, ...], tuple[tuple[str, str], ...]]:
    formals, outputs, inputs = [], list[tuple[str, str]](), 0
    for place, each in enumerate((each["FunctionParameter"] for each in tree.get("parameters", ())), 1):
        mode, name = each["mode"].removeprefix("FUNC_PARAM_"), each.get("name", "")
        is_in, is_out = mode not in ("OUT", "TABLE"), mode in ("OUT", "INOUT", "TABLE")
        own, declared = f"parameter {place}", bodies.declared(each["argType"])
        inputs += is_in
        builder.declare(own, declared)
        # SQL sees only the inputs, and numbers only those.
        if is_in or not is_sql:
            for alias in filter(None, (name, f"${inputs if is_sql else place}")):
                builder.alias(alias, own)
        if is_out:
            outputs.append((name or f"column{len(outputs) + 1}", own))
        if is_in or tree.get("is_procedure"):
            default = bodies.translated(each["defexpr"]) if "defexpr" in each else None
            # An argument is only ever cast implicitly, which changes nothing unless it is to a domain.
            passed = declared if declared.kind in ("named", "text") else Declared("widened")
            formals.append(Formal(own, is_in, is_out, passed, default, mode == "VARIADIC"))
    return tuple(formals), tuple(outputs)


def _sql(atomic: Node | None, source: str, builder: ProgramBuilder, results: tuple[str, ...]) -> None:
    if atomic and "ReturnStmt" in atomic:
        trees = [atomic]
    elif atomic:
        trees = [each for part in atomic["List"]["items"] if part for each in part["List"].get("items", ())]
    else:
        found = parse(source)
        if any(each.error for each in found):
            raise Unreadable("it cannot be parsed")
        trees = [each.tree for each in found]
    for tree in trees:
        kind, body = unwrap(tree)
        if kind == "ReturnStmt":
            builder.instructions.append(Assign(results, select(bodies.translated(body["returnval"]))))
        elif tree is trees[-1] and (kind == "SelectStmt" or "returningList" in body):
            builder.instructions.append(Assign(results, bodies.query_of(tree), as_row=True, or_whole=True))
        else:
            builder.instructions += bodies.instruction(tree)


def _path(clauses: Sequence[Node]) -> tuple[str, ...] | None:
    path = None
    for clause in clauses:
        values = tuple(literal(each) or "" for each in clause.get("args", ()))
        if clause["name"].lower() == "search_path":
            path = values
        elif clause["name"].lower() in bodies.NAMING_SETTINGS or settings.changing(clause["name"], values[0]):
            raise Unreadable(f"it sets {clause['name']}")
    return path
