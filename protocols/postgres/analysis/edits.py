"""The functions and operators that change some keys of a JSON document, and leave the rest where it is."""

from protocols.postgres.analysis.tree import Node, literal, names, unwrap
from protocols.sql.edits import object_keys, path_of
from protocols.sql.ir import Edit


def by_function(name: str, arguments: list[Node]) -> tuple[Edit, ...] | None:
    if any("NamedArgExpr" in each for each in arguments):
        return None
    if name in ("jsonb_set", "jsonb_set_lax", "jsonb_insert") and len(arguments) > 2:
        return (Edit(_path(arguments[1]), 2, path=1, strict=name != "jsonb_set_lax"),)
    return None


def by_operator(name: str, operand: Node) -> tuple[Edit, ...] | None:
    if name == "#-":
        return (Edit(_path(operand), path=1),)
    if name == "-":
        key = _string(operand)
        keys = _path(operand) if key is None or key.startswith("{") else (key,)
        return tuple(Edit((each,)) for each in keys) if keys else (Edit(None),)
    return (Edit((), 1, strict=True, within=_keys_of(operand)),) if name == "||" else None


def subscripts(steps: list[Node]) -> tuple[str, ...] | None:
    return _all([_string(step.get("A_Indices", {}).get("uidx", {})) for step in steps])


def keeps_text(type_name: Node) -> bool:
    return names(type_name["names"])[-1] in ("text", "varchar", "json", "jsonb") and "typmods" not in type_name


def _string(node: Node) -> str | None:
    kind, body = unwrap(node)
    # A cast to any other type could change the text.
    if kind == "TypeCast" and keeps_text(body["typeName"]):
        return _string(body["arg"])
    return literal(node) if "sval" in body and kind == "A_Const" else None


def _path(node: Node) -> tuple[str, ...] | None:
    kind, body = unwrap(node)
    if kind == "TypeCast" and "A_ArrayExpr" in body["arg"] and keeps_text(body["typeName"]):
        return _path(body["arg"])
    if kind == "A_ArrayExpr":
        return _all([_string(each) for each in body.get("elements", ())])
    text = _string(node) or ""
    return path_of(text) if text.startswith("{") else None


def _keys_of(node: Node) -> tuple[str, ...] | None:
    """Returns the keys of a JSON object that is written out."""
    kind, body = unwrap(node)
    if kind == "FuncCall" and body["funcname"][-1]["String"]["sval"] == "jsonb_build_object":
        return _all([_string(each) for each in body.get("args", [])[::2]])
    # Most uses of the operator join texts, whose values should decide nothing.
    return object_keys(_string(node)) if _starts_an_object(node) else None


def _starts_an_object(node: Node) -> bool:
    kind, body = unwrap(node)
    return _starts_an_object(body["arg"]) if kind == "TypeCast" else "{" in body.get("sval", {}).get("sval", "")


def _all(keys: list[str | None]) -> tuple[str, ...] | None:
    known = tuple(key for key in keys if key is not None)
    return known if known and len(known) == len(keys) else None
