"""sqlglot's tree of a normalised query, as nodes in which nothing can be overlooked."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from protocols.mysql.analysis.tokens import NotUnderstood

_STEPS_A_PIECE = 40
_FEW_PIECES = 300
# The nodes that are understood, each with the arguments that it may have.
_MODIFIERS = "with_ order limit offset"
_ALLOWED = {
    "Select": f"expressions distinct from_ joins where group having windows {_MODIFIERS}",
    **dict.fromkeys(("Union", "Intersect", "Except"), f"this expression distinct {_MODIFIERS}"),
    "Subquery": f"this alias joins {_MODIFIERS}",
    "With": "expressions recursive",
    **dict.fromkeys(("CTE", "Alias", "Lateral"), "this alias"),
    "Table": "this db alias joins",
    "TableAlias": "this columns",
    "Join": "this kind side method on using",
    "Group": "expressions rollup",
    **dict.fromkeys(("Order", "Anonymous"), "this expressions"),
    "Ordered": "this desc nulls_first",
    **dict.fromkeys(("Limit", "Offset"), "expression"),
    **dict.fromkeys(("Distinct", "Tuple"), "expressions"),
    "Window": "this alias partition_by order spec over",
    "WindowSpec": "kind start start_side end end_side",
    "Column": "this table db",
    "Identifier": "this quoted",
    "Literal": "this is_string",
    "Case": "this ifs default",
    "If": "this true",
    "In": "this expressions query",
    "Between": "this low high",
    **dict.fromkeys(("Star", "Null", "Rollup"), ""),
    **dict.fromkeys(("From", "Where", "Having", "Paren", "Not", "Neg", "BitwiseNot", "Boolean"), "this"),
    **dict.fromkeys(("Exists", "Any", "All"), "this"),
    **dict.fromkeys(("And", "Or", "EQ", "NEQ", "NullSafeEQ", "LT", "LTE", "GT", "GTE"), "this expression"),
    **dict.fromkeys(("Add", "Sub", "Mul", "Mod", "BitwiseXor", "Escape", "Dot", "PropertyEQ"), "this expression"),
    **dict.fromkeys(("Is", "Like", "RegexpLike"), "this expression negate"),
    "Div": "this expression typed safe",
}


@dataclass(frozen=True)
class TreeNode:
    """A node of sqlglot's tree, which has only the arguments that are understood."""

    kind: str
    parts: dict[str, Any]

    def __getitem__(self, name: str) -> Any:
        return self.parts.get(name)

    def each(self, name: str) -> list[Any]:
        return list(self.parts.get(name, ()))

    def contains(self, kind: str) -> bool:
        inside = (each for part in self.parts.values() for each in (part if isinstance(part, list) else [part]))
        return self.kind == kind or any(isinstance(each, TreeNode) and each.contains(kind) for each in inside)


@cache
def _parser() -> Any:
    from sqlglot.parsers.mysql import MySQLParser

    class Bounded(MySQLParser):
        """A parser with a limit on its steps, since its backtracking can take exponential time."""

        steps = 0

        def _advance(self, times: int = 1) -> None:
            self.steps -= 1
            if self.steps < 0:
                raise NotUnderstood("it is too intricate to follow")
            super()._advance(times)

    return Bounded


def is_loaded() -> bool:
    """Whether the first parse is over. It imports sqlglot, which takes too long for the loop."""
    return _remembered.cache_info().currsize > 0


def parse(pieces: list[str]) -> TreeNode:
    """Parses through a cache. A normalised query has none of the user's values, so most have been seen before."""
    return _remembered(tuple(pieces)) if len(pieces) <= _FEW_PIECES else _parsed(pieces)


def _parsed(pieces: Sequence[str]) -> TreeNode:
    from sqlglot.dialects.mysql import MySQL

    text, dialect = " ".join(pieces), MySQL()
    parser = _parser()(dialect=dialect)
    parser.steps = _STEPS_A_PIECE * len(pieces) + 1000
    try:
        (tree,) = parser.parse(dialect.tokenize(text), text)
    except (NotUnderstood, RecursionError):
        raise
    except Exception as error:
        # sqlglot raises more than its own errors for text that makes no sense.
        raise NotUnderstood("it cannot be parsed") from error
    node: TreeNode = _node(tree)
    return node


_remembered = lru_cache(256)(_parsed)


def _node(tree: Any) -> Any:
    if isinstance(tree, list):
        return [_node(each) for each in tree]
    if isinstance(tree, str | bool):
        return tree
    kind = type(tree).__name__
    if kind not in _ALLOWED:
        raise NotUnderstood(f"the bastion cannot follow a construct in it ({kind})")
    if kind in ("And", "Or"):
        # A long chain is a deep tree.
        return TreeNode(kind, {"expressions": _node(list(tree.flatten(unnest=False)))})
    parts = {name: _node(part) for name, part in tree.args.items() if part is not None and part is not False}
    parts = {name: part for name, part in parts.items() if part != []}
    if extra := parts.keys() - _ALLOWED[kind].split():
        raise NotUnderstood(f"the bastion cannot follow a construct in it ({kind} with {min(extra)})")
    return TreeNode(kind, parts)
