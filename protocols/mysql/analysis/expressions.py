"""MySQL's expressions in the IR."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from protocols.mysql.analysis.cursor import spelling
from protocols.mysql.analysis.functions import UNIVERSAL
from protocols.mysql.analysis.tokens import Dialect, NotUnderstood, Token, value
from protocols.mysql.analysis.tree import TreeNode
from protocols.sql import ir
from protocols.sql.edits import object_keys, path_of

QUERIES = ("Select", "Union", "Intersect", "Except", "Subquery")
# This name stands for the warnings and errors that the session's last statement left.
DIAGNOSTICS = ("", "diagnostics")

_COMPARISONS = {
    "EQ": "=",
    "NEQ": "<>",
    "NullSafeEQ": "<=>",
    "LT": "<",
    "LTE": "<=",
    "GT": ">",
    "GTE": ">=",
    "Is": "is",
    "In": "=",
    "Between": "between",
    "Like": "like",
    "Escape": "like",
    "RegexpLike": "regexp",
}
_OPERATORS = {
    "And": "and",
    "Or": "or",
    "Not": "not",
    "Add": "+",
    "Sub": "-",
    "Mul": "*",
    "Div": "/",
    "Mod": "%",
    "Neg": "-",
    "BitwiseNot": "an operator",
    "BitwiseXor": "an operator",
}
# The ways to write each operator, which the normaliser has made one.
_WRITTEN = {
    "BitwiseXor": ("^", "|", "&", "<<", ">>", "||", "COLLATE", "AGAINST"),
    "BitwiseNot": ("~", "!", "BINARY"),
    "RegexpLike": ("REGEXP", "RLIKE", "SOUNDS", "MEMBER"),
    "Div": ("/", "DIV"),
    "NEQ": ("<>", "!="),
}
_PHRASES = {"SOUNDS": "SOUNDS LIKE", "MEMBER": "MEMBER OF", "AGAINST": "MATCH"}
_CLOCKS = ("CURRENT_DATE", "CURRENT_TIMESTAMP", "TRUE", "FALSE")
_WITH_KEYS = ("json_object", "json_extract", "json_value", "json_query")
_COUNTS = re.compile(r"@@.*(warning|error)_count.?", re.IGNORECASE)


@dataclass
class Notes:
    """The names and other facts that are gathered from all the parts of one statement."""

    dialect: Dialect
    # The number of the parameter at each place in the text.
    parameters: dict[int, int] = field(default_factory=dict)
    # Names as they are spelt: of columns, of sources, and of tables that could be common table expressions.
    columns: set[str] = field(default_factory=set)
    ranges: set[str] = field(default_factory=set)
    tables: set[str] = field(default_factory=set)
    common: list[str] = field(default_factory=list)
    # The aliases of sources, and the sources that a column names along with a database.
    aliases: set[str] = field(default_factory=set)
    placed: set[str] = field(default_factory=set)
    # It may have a WITH that is recursive, or that does not head all that follows it.
    tangled: bool = False
    into: bool = False
    # It has `:=` in an expression.
    assigns: bool = False
    # The places of the strings whose values went into the translation, as a JSON path does.
    read: set[int] = field(default_factory=set)
    # The known values of user variables, by their names in lower case.
    variables: dict[str, ir.Constant | ir.Parameter] = field(default_factory=dict)


def syntax(name: str) -> ir.Callee:
    return ir.Callee("syntax", (name,))


def select(*values: ir.Expression, sources: tuple[ir.Source, ...] = ()) -> ir.Query:
    return ir.Query(ir.Select(tuple(ir.Item(each) for each in values), sources))


def bare(node: TreeNode) -> TreeNode:
    while node.kind == "Paren":
        node = node["this"]
    return node


def literal(token: Token, notes: Notes) -> ir.Expression:
    if token.kind == "parameter":
        return ir.Parameter(notes.parameters.get(token.start, 0))
    if token.kind != "variable":
        return ir.Constant(token.start, string=token.kind == "string")
    if _COUNTS.fullmatch(token.text):
        return ir.Subquery(select(ir.Variable(), sources=(ir.Table(DIAGNOSTICS),)), "value")
    return ir.Variable(notes.variables.get(token.text.lower()))


class ExpressionTranslator:
    """The translator of expressions, from sqlglot's tree to the IR."""

    def __init__(self, tokens: Sequence[Token], notes: Notes, query: Callable[[TreeNode], ir.Query]) -> None:
        self._tokens = tokens
        self._notes = notes
        self._query = query
        self.seen: set[int] = set()
        self.windows: list[tuple[str, ir.Window]] = []
        # In ON DUPLICATE KEY UPDATE: the name of the row that was to be inserted, or "" if it has none.
        self.inserted: str | None = None

    def token(self, node: TreeNode | str) -> Token:
        text = node if isinstance(node, str) else node["this"]
        if not isinstance(text, str) or not text.removeprefix("n").isdigit():
            raise NotUnderstood("a keyword stands where a name should")
        place = int(text.removeprefix("n"))
        self.seen.add(place)
        return self._tokens[place]

    def name(self, node: TreeNode | str) -> str:
        return spelling(self.token(node), self._notes.dialect)

    def column(self, node: TreeNode) -> str:
        name = self.name(node).lower()
        # The server trims an alias, and cuts it short.
        if name != name.strip() or len(name.encode()) > 250:
            raise NotUnderstood("a column's name is very long, or begins or ends with a space")
        self._notes.columns.add(name)
        return name

    def table(self, *nodes: TreeNode | None) -> ir.Name:
        return self._notes.dialect.folded(self.name(node) for node in nodes if node)

    def each(self, nodes: Iterable[TreeNode | None]) -> tuple[ir.Expression, ...]:
        return tuple(self.read(node) for node in nodes if node)

    def read(self, node: TreeNode) -> ir.Expression:
        node = bare(node)
        match node.kind:
            case "Literal":
                return self._literal(node)
            case "Null" | "Boolean":
                return ir.Constant(null=True) if node.kind == "Null" else ir.Constant(text="true")
            case "Column":
                return self._reference(node)
            case "Tuple":
                return ir.Call(self.each(node.each("expressions")), role="row")
            case "Exists":
                return ir.Subquery(self._query(node["this"]), "exists")
            case "Any" | "All":
                return ir.Subquery(self._query(bare(node["this"])), "value")
            case "Case":
                return self._case(node)
            case "Anonymous" | "Dot":
                return self._call(node)
            case "Window":
                return self._windowed(node)
            case "PropertyEQ":
                self._notes.assigns = True
                # The server takes only the variable as its left side, whatever stands before that.
                return ir.Escape(self.each((node["this"], node["expression"])), "a user variable")
            case kind if kind in QUERIES:
                return ir.Subquery(self._query(node), "value")
            case kind if kind in _COMPARISONS:
                return self._comparison(node)
            case kind if kind in _OPERATORS:
                return self._operator(node)
        raise NotUnderstood(f"the bastion cannot follow a construct where it stands ({node.kind})")

    def _literal(self, node: TreeNode) -> ir.Expression:
        token = self.token(node)
        place = int(node["this"])
        if place and self._tokens[place - 1].key in ("DATE", "TIME", "TIMESTAMP"):
            return ir.Constant(
                token.start, text=token.text[1:-1] if re.fullmatch(r"'\d{4}-[-\d :]+'", token.text) else None
            )
        found = literal(token, self._notes)
        if not isinstance(found, ir.Constant) or len(token.text) > ir.LONGEST_TEXT:
            return found
        if token.kind == "string":
            # An introducer has the server read the bytes in another character set.
            text = self._text(node)
            return replace(
                found, text=text if (text or "").isascii() or self._tokens[place - 1].key[:1] != "_" else None
            )
        return replace(found, text=token.text.lower() if token.kind == "number" or token.key in _CLOCKS else None)

    @cached_property
    def _keys_used(self) -> set[str]:
        return {token.key for token in self._tokens}

    def _spelling(self, kind: str) -> str:
        return " or ".join(_PHRASES.get(key, key) for key in _WRITTEN.get(kind, ()) if key in self._keys_used)

    def json_table(self, node: TreeNode) -> ir.Function | None:
        """Reads what the normaliser makes of a JSON_TABLE: a subquery that selects one call."""
        call = next(iter(node["this"].each("expressions")), None) if node.kind == "Subquery" else None
        if call is None or call.kind != "Anonymous" or call["this"] != "x_table":
            return None
        document, *rest = call.each("expressions")
        columns = [self.column(each["this"]) for each in rest if each.kind == "Column"]
        paths = [each for each in rest if each.kind != "Column"]
        return ir.json_table(self.each([document, *paths]), tuple(map(self._string, paths)), columns)

    def _reference(self, node: TreeNode) -> ir.Expression:
        qualifier = self.table(node["db"], node["table"])
        self._notes.ranges.update(qualifier[-1:])
        self._notes.placed.update(qualifier[1:])
        if node["this"].kind == "Star":
            return ir.Reference(qualifier, star=True)
        name = self.column(node["this"])
        return ir.Variable() if qualifier == (self.inserted,) else ir.Reference((*qualifier, name), loose=True)

    def _operator(self, node: TreeNode) -> ir.Expression:
        kind, values = node.kind, self.each(_operands(node))
        if kind == "Neg" and isinstance(values[0], ir.Constant) and not values[0].string:
            return replace(values[0], text=values[0].text and f"-{values[0].text}")
        # DIV can overflow where `/` cannot, and the tree does not tell them apart.
        name = "div" if kind == "Div" and "DIV" in self._keys_used else _OPERATORS[kind]
        callee = ir.Callee("operator" if kind not in ("And", "Or") else "syntax", (name,))
        return ir.Call(values, callee, spelling=self._spelling(kind))

    def _comparison(self, node: TreeNode) -> ir.Expression:
        if node.kind == "Escape" and node["this"].kind in ("Like", "Not"):
            like, escape = self.read(node["this"]), self.read(node["expression"])
            if isinstance(like, ir.Call) and like.role == "like":
                return replace(like, arguments=(*like.arguments[:2], escape))
            return ir.Call((like, escape), syntax("like"))
        nodes = _operands(node)
        callee = ir.Callee("operator", (_COMPARISONS[node.kind],))
        if any(_unbracketed(each) for each in nodes[: 1 if node.kind == "In" else None]):
            # Parsers rank comparisons differently, so any operand could be compared with any other.
            return ir.Call(self._chain(node), ir.Callee("operator", ("a chain of comparisons",)))
        left, *right = self.each(nodes)
        if node.kind == "Is" and node["expression"].kind == "Null":
            return ir.Call((left,), role="presence", spelling="IS NOT NULL" if node["negate"] else "IS NULL")
        if node.kind == "Like":
            # In this mode a backslash may stand for itself.
            none = [ir.Constant(string=True, text="")] * ("NO_BACKSLASH_ESCAPES" in self._notes.dialect.modes)
            return ir.Call((left, *right, *none), callee, "like", spelling="NOT LIKE" if node["negate"] else "LIKE")
        if node.kind in ("EQ", "NEQ", "NullSafeEQ", "In"):
            return ir.Equal(left, tuple(right), callee, "IN" if node.kind == "In" else self._spelling(node.kind))
        return ir.Call((left, *right), callee, spelling=self._spelling(node.kind))

    def _chain(self, node: TreeNode) -> tuple[ir.Expression, ...]:
        if not _unbracketed(node):
            return (self.read(node),)
        return tuple(each for operand in _operands(node) for each in self._chain(operand))

    def _case(self, node: TreeNode) -> ir.Expression:
        subject = self.each([node["this"]])
        parts: list[ir.Expression] = []
        for branch in node.each("ifs"):
            test = self.read(branch["this"])
            test = ir.Equal(subject[0], (test,), syntax("=")) if subject else test
            parts += [ir.Test(test, "CASE", local=True), self.read(branch["true"])]
        # ELSE NULL is the default, and is not a value that a client means to write.
        otherwise = (each for each in self.each([node["default"]]) if each != ir.Constant(null=True))
        return ir.Call((*parts, *otherwise), syntax("case"))

    def _windowed(self, node: TreeNode) -> ir.Expression:
        call = self.read(node["this"])
        if not isinstance(call, ir.Call):
            raise NotUnderstood("OVER follows what is not a window function")
        window = self.window(node)
        # It is read again once the whole select list is known, since it may name any item.
        self.windows.append(("", window))
        return replace(call, window=window)

    def window(self, node: TreeNode) -> ir.Window:
        keys, order = self.each(node.each("partition_by")), self.ordering(node["order"])
        if any(is_position(each) for each in (*keys, *order)):
            raise NotUnderstood("a window is ordered or partitioned by a constant")
        spec = node["spec"]
        offsets = self.each(each for each in (spec["start"], spec["end"]) if isinstance(each, TreeNode)) if spec else ()
        measured = bool(offsets) and spec["kind"].lower() != "rows"
        return ir.Window(keys, order, offsets, measured, self.name(node["alias"]).lower() if node["alias"] else None)

    def ordering(self, order: TreeNode | None) -> tuple[ir.Expression, ...]:
        return self.each(each["this"] for each in order.each("expressions")) if order else ()

    def _call(self, node: TreeNode) -> ir.Expression:
        schema: ir.Name = ()
        if node.kind == "Dot":
            schema, node = self.table(node["this"]), node["expression"]
            if node.kind != "Anonymous":
                raise NotUnderstood("a name has too many parts")
        special = {"x_json": "json_extract", "x_text": "json_value", "x_interval": "interval"}.get(node["this"])
        name = special or self.name(node["this"]).lower()
        nodes = node.each("expressions")
        order = nodes[-1] if nodes and nodes[-1].kind == "Order" else None
        if order:
            nodes[-1] = order["this"]
        distinct = len(nodes) == 1 and nodes[0].kind == "Distinct"
        nodes = nodes[0].each("expressions") if distinct else nodes
        arguments = self.each(each for each in nodes if each.kind != "Star")
        keys = self.ordering(order)
        keys += arguments if any(is_position(each) for each in keys) else ()
        callee = ir.Callee("function", (*schema, name) if schema or special else self._unqualified(node, name))
        texts = tuple(map(self._string, nodes)) if name in _WITH_KEYS and len(nodes) == len(arguments) else ()
        call = ir.Call(arguments, callee, keys=keys, distinct=distinct, texts=texts)
        if not (schema or special) and self._is_new_value(self.token(node["this"]).key, arguments):
            return ir.Variable()
        return call if schema else self._built_in(name, call, nodes)

    def _is_new_value(self, word: str, arguments: Sequence[ir.Expression]) -> bool:
        """Whether a call gives what an upsert would have inserted in a column. MariaDB has two names for it."""
        is_named = word == "VALUES" or (word == "VALUE" and self._notes.dialect.mariadb)
        return is_named and self.inserted is not None and [*map(type, arguments)] == [ir.Reference]

    def _unqualified(self, node: TreeNode, name: str) -> ir.Name:
        """Returns a function's name, with an empty qualifier if it is surely the server's own."""
        word, bracket = self.token(node["this"]), self._tokens[int(node["this"].removeprefix("n")) + 1]
        return ("", name) if name in UNIVERSAL and word.key and word.end == bracket.start else (name,)

    def _built_in(self, name: str, call: ir.Call, nodes: Sequence[TreeNode]) -> ir.Expression:
        arguments = call.arguments
        match name, arguments:
            case "count" | "isnull", _:
                return replace(call, role="presence")
            case "coalesce" | "ifnull" | "nvl", _:
                return replace(call, role="coalesce")
            case "nullif", (ir.Reference() as column, other) if column == other:
                return replace(call, role="erasure")
            case "if", (test, *branches):
                return ir.Call((ir.Test(test, "IF", local=True), *branches), syntax("case"))
            case "get_lock", _:
                return ir.Escape((call,), name, (ir.Effect("lock", ("advisory",), "plain"),))
            case "last_insert_id" | "rand", (_,):
                return ir.Escape((call,), name)
            case "json_unquote", (ir.Key() as key,):
                return ir.Call((replace(key, as_text=True),), call.callee, "text")
            case "json_extract" | "json_value", (of, _) if keys := self._keys(nodes[1]):
                return ir.Key(of, keys, name == "json_value", call.callee)
            case "json_set" | "json_insert" | "json_replace" | "json_array_append" | "json_array_insert", _:
                edits = (ir.Edit(self._keys(nodes[at - 1]), at, at - 1) for at in range(2, len(arguments), 2))
                return replace(call, edits=tuple(edits))
            case "json_remove", _:
                edits = (ir.Edit(self._keys(nodes[at]), path=at) for at in range(1, len(nodes)))
                return replace(call, edits=tuple(edits))
            case "json_merge_patch" | "json_merge_preserve" | "json_merge", _:
                patches = enumerate(map(self._string, nodes[1 : len(arguments)]), 1)
                edits = (ir.Edit((), at, deep=True, within=object_keys(patch)) for at, patch in patches)
                return replace(call, edits=tuple(edits))
        return call

    def _string(self, node: TreeNode) -> str | None:
        if node.kind == "Literal":
            self._notes.read.add(self._tokens[int(node["this"])].start)
        return self._text(node)

    def _text(self, node: TreeNode) -> str | None:
        """Returns a node's text, if it is one string that the server reads as the bastion does."""
        if node.kind != "Literal":
            return None
        place = int(node["this"])
        token, *following = self._tokens[place : place + 2]
        if token.kind != "string" or any(each.kind == "string" for each in following):
            return None
        text = value(token, self._notes.dialect)
        return text if text.isascii() or (self._notes.dialect.utf8 and text.isprintable()) else None

    def _keys(self, node: TreeNode) -> tuple[str, ...] | None:
        """Returns the keys of a JSON path that names one place below the top."""
        path = self._string(node) or ""
        return path_of(path) if path.startswith("$") else None


def is_position(key: ir.Expression) -> bool:
    """Whether the server could take it for the number of an item, as it does `(1)`, `- -1` and `?`."""
    return isinstance(key, ir.Parameter) or (isinstance(key, ir.Constant) and not key.null and not key.string)


def _operands(node: TreeNode) -> list[TreeNode]:
    nodes = (node[part] for part in ("this", "expression", "low", "high", "query"))
    return [*(each for each in nodes if each), *node.each("expressions")]


def _unbracketed(node: TreeNode) -> bool:
    return node.kind in _COMPARISONS or node.kind == "Not"
