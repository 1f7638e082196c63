"""The SQL and the types in a routine's body, in the IR."""

import re
from collections.abc import Iterator

from protocols.postgres.analysis import statements
from protocols.postgres.analysis.parsing import parse
from protocols.postgres.analysis.queries import QueryTranslator
from protocols.postgres.analysis.tree import Node, literal, names, unwrap
from protocols.sql import ir
from protocols.sql.programs import Declared, Instruction, Use, variable

# These decide what the names in the rest of the body mean.
NAMING_SETTINGS = ("search_path", "role", "session_authorization")
_PLAIN = re.compile(r"u?int[248]|numeric|float[48]|bool|date|time(stamp)?(tz)?|interval|uuid|bytea|void")
_WITH_EFFECTS = ("TruncateStmt", "NotifyStmt")


class Unreadable(Exception):
    """The reason why a body is not understood. It never quotes a literal."""


def parsed(text: str) -> Node:
    found = parse(text)
    if len(found) != 1 or found[0].error:
        raise Unreadable("it cannot be parsed")
    return found[0].tree


class _BodyTranslator(QueryTranslator):
    """A translator for which `$1` is a variable of the routine, and no parameter of the client's statement."""

    def expression(self, node: Node) -> ir.Expression:
        if "ParamRef" in node:
            return variable(f"${node['ParamRef'].get('number', 0)}")
        return super().expression(node)


def _translator(tree: Node) -> QueryTranslator:
    if any(name in NAMING_SETTINGS for name in _settings_in(tree)):
        raise Unreadable("it changes what names mean")
    translator = _BodyTranslator()
    translator.placed = False
    return translator


def _settings_in(node: object) -> Iterator[str]:
    if isinstance(node, dict) and names(node.get("funcname"))[-1:] == ("set_config",):
        yield (literal([*node.get("args", ()), None][0]) or NAMING_SETTINGS[0]).lower()
    if isinstance(node, dict | list):
        for each in node.values() if isinstance(node, dict) else node:
            yield from _settings_in(each)


def translated(node: Node) -> ir.Expression:
    return _translator(node).expression(node)


def expression(text: str) -> ir.Expression:
    return translated(parsed(f"SELECT {text}")["SelectStmt"]["targetList"][0]["ResTarget"]["val"])


def query_of(tree: Node) -> ir.Query:
    translator = _translator(tree)
    result = translator.query(tree)
    if translator.into:
        raise Unreadable("it changes definitions")
    return result


def query(text: str) -> ir.Query:
    return query_of(parsed(text))


def instruction(tree: Node) -> list[Instruction]:
    """A statement whose rows, if it has any, are dropped."""
    kind = unwrap(tree)[0]
    if kind in statements.QUERIES:
        return [Use("drop", query_of(tree))]
    steps = statements.script(tree).steps if kind in _WITH_EFFECTS else ()
    effects: list[Instruction] = [each for each in steps if isinstance(each, ir.Effect)]
    if not effects or len(effects) < len(steps):
        words = re.sub(r"(?<=.)(?=[A-Z])", " ", kind.removesuffix("Stmt")).upper()
        raise Unreadable(f"it has a {words} statement")
    return effects


def parsed_type(written: str) -> Node:
    cast = parsed(f"SELECT NULL::{written}")["SelectStmt"]["targetList"][0]["ResTarget"]["val"]
    if "TypeCast" not in cast:
        raise Unreadable("it cannot be parsed")
    found: Node = cast["TypeCast"]["typeName"]
    return found


def declared(type_name: Node) -> Declared:
    name = names(type_name["names"])
    own = name[-1] if name[:-1] in ((), ("pg_catalog",)) else ""
    if own == "refcursor":
        raise Unreadable("it takes or returns a cursor")
    if own in ("record", "any"):
        return Declared()
    if own.startswith("any"):
        return Declared("polymorphic")
    if own in ("text", "varchar", "bpchar"):
        if "arrayBounds" in type_name:
            return Declared("other") if "typmods" in type_name else Declared("widened")
        return Declared("bounded" if "typmods" in type_name or own == "bpchar" else "text")
    if own in ("json", "jsonb") and "arrayBounds" not in type_name:
        return Declared("json")
    if _PLAIN.fullmatch(own) or "arrayBounds" in type_name:
        return Declared("other", () if type_name.keys() & {"typmods", "arrayBounds"} else (own,))
    return Declared("named", name)
