"""The parser's tree as it comes: a node is a dict whose one key is its type. Fields at their defaults are absent."""

from collections.abc import Iterator
from typing import Any

from protocols.sql.ir import Name

Node = dict[str, Any]


def unwrap(node: Node) -> tuple[str, Node]:
    return next(iter(node.items()), ("", {}))


def names(nodes: list[Node] | None) -> Name:
    return tuple(node["String"].get("sval", "") for node in nodes or () if "String" in node)


def relation_name(variable: Node) -> Name:
    return tuple(variable[part] for part in ("catalogname", "schemaname", "relname") if part in variable)


def literal(node: Node | None) -> str | None:
    """The text of a constant or of an option's value, if that is what the node is.

    It marks the constant as read. Nothing else reads a constant's value, so an unmarked one has decided nothing.
    """
    kind, body = unwrap(node or {})
    if kind == "A_Const":
        body["read"] = True
        body = next((body[key] or {key: 0} for key in ("sval", "ival", "fval", "boolval") if key in body), {})
    elif kind in ("Integer", "Boolean", "String"):
        body = body or {{"Integer": "ival", "Boolean": "boolval", "String": "sval"}[kind]: 0}
    elif kind != "Float":
        return None
    match body:
        case {"sval": text} | {"fval": text}:
            return str(text or "")
        case {"ival": number}:
            return str(number)
        case {"boolval": truth}:
            return "true" if truth else "false"
    return None


def options(nodes: list[Node] | None) -> dict[str, str]:
    """An option without a value is "true"."""
    pairs = ((node["DefElem"]["defname"], node["DefElem"].get("arg")) for node in nodes or ())
    return {name.lower(): "true" if value is None else literal(value) or "" for name, value in pairs}


def is_off(value: str) -> bool:
    return value.lower() in ("false", "off", "0")


def read_constants(tree: Node) -> set[int]:
    """The locations of the constants whose values `literal` has read."""
    return {each.get("location", 0) for each in _constants(tree) if "read" in each}


def unread_constants(tree: Node) -> set[int]:
    """The locations of the other constants. `SET (a, b) = ...` has a copy of its source for each column."""
    return {each.get("location", 0) for each in _constants(tree)} - read_constants(tree)


def _constants(node: object) -> Iterator[Node]:
    if isinstance(node, dict) and "A_Const" in node:
        yield node["A_Const"]
    elif isinstance(node, dict | list):
        for each in node.values() if isinstance(node, dict) else node:
            yield from _constants(each)
