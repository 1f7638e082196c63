import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from protocols.postgres.analysis import edits, settings
from protocols.postgres.analysis.functions import LARGE_OBJECT_READS
from protocols.postgres.analysis.labels import label
from protocols.postgres.analysis.tree import Node, literal, names, unwrap
from protocols.sql import ir
from protocols.transport.copying import fast_replace

_FRAME_RANGE = 0x2
_LIKES = {"~~": "LIKE", "!~~": "NOT LIKE", "~~*": "ILIKE", "!~~*": "NOT ILIKE"}
# The parser's names for what is written otherwise.
_SPELLINGS = {
    ("AEXPR_IN", "="): "IN",
    ("AEXPR_IN", "<>"): "NOT IN",
    ("AEXPR_SIMILAR", "~"): "SIMILAR TO",
    ("AEXPR_SIMILAR", "!~"): "NOT SIMILAR TO",
    ("AEXPR_DISTINCT", "="): "IS DISTINCT FROM",
    ("AEXPR_NOT_DISTINCT", "="): "IS NOT DISTINCT FROM",
}
_TYPE_SPELLINGS = {
    "int2": "smallint",
    "int4": "integer",
    "int8": "bigint",
    "float4": "real",
    "float8": "double precision",
    "bool": "boolean",
    "bpchar": "char",
}
_CALL_SPELLINGS = {**dict.fromkeys(("btrim", "ltrim", "rtrim"), "trim()"), "timezone": "AT TIME ZONE"}
_CLOCKS = {
    "SVFOP_CURRENT_DATE": "current_date",
    **dict.fromkeys(("SVFOP_CURRENT_TIMESTAMP", "SVFOP_LOCALTIMESTAMP"), "current_timestamp"),
}
_ADVISORY = re.compile(r"pg_(try_)?advisory_(xact_)?lock(_shared)?")
_NAME_PART = re.compile(r'"((?:[^"]|"")+)"|([A-Za-z_][A-Za-z0-9_$]*)')
_PATH = re.compile(r"\{[\w-]+(, ?[\w-]+)*\}")
# These nodes compute a value from the expressions in them, and do nothing else.
_PLAIN = re.compile(r"MinMaxExpr|BooleanTest|CollateClause|NamedArgExpr|List")
# Older servers read these as calls of functions.
_JSON = re.compile(r"Json(\w+Constructor|\w+Agg|(Parse|Scalar|Serialize|Func)Expr|IsPredicate)|MergeSupportFunc")
_WRAPPERS = re.compile(r"Json(KeyValue|ValueExpr|Argument)|ResTarget|SortBy")


class ExpressionTranslator(ABC):
    """The translator of PostgreSQL's expressions, from the parser's tree to the IR."""

    def __init__(self) -> None:
        # It is False while a prepared statement's tree is read, whose locations are in another text.
        self.placed = True
        # Columns that a WHERE pins to one string, as in `set_config(name, ...) FROM pg_settings WHERE name = '...'`.
        self._pinned: dict[ir.Name, str] = {}

    @abstractmethod
    def query(self, node: Node) -> ir.Query: ...

    def each(self, nodes: Iterable[Node] | None) -> tuple[ir.Expression, ...]:
        # `map` costs no stack frame, of which deep nesting has few to spare.
        return tuple(map(self.expression, filter(None, nodes or ())))

    def optional(self, node: Node | None) -> ir.Expression | None:
        return self.expression(node) if node else None

    def parts(self, body: Node, *keys: str) -> tuple[ir.Expression, ...]:
        return tuple(map(self.expression, filter(None, map(body.get, keys))))

    def expression(self, node: Node) -> ir.Expression:
        kind, body = unwrap(node)
        match kind:
            case "A_Const":
                place = body.get("location", 0) if not body.keys() & {"isnull", "boolval"} else -1
                place = place if place >= 0 and self.placed else None
                return ir.Constant(place, "isnull" in body, "sval" in body, _text(body))
            case "ParamRef":
                return ir.Parameter(body.get("number", 0))
            case "SetToDefault" | "SQLValueFunction":
                return ir.Constant(text=_CLOCKS.get(body.get("op", "")))
            case "CurrentOfExpr":
                return ir.Reference(("ctid",))
            case "ColumnRef":
                return ir.Reference(names(body["fields"]), "A_Star" in body["fields"][-1])
            case "A_Indirection":
                return self._indirection(body)
            case "A_Expr":
                return self._operation(body)
            case "BoolExpr":
                word = body["boolop"].removesuffix("_EXPR").lower()
                return ir.Call(self.each(body["args"]), ir.Callee("syntax", (word,)))
            case "NullTest":
                spelling = "IS NULL" if body["nulltesttype"] == "IS_NULL" else "IS NOT NULL"
                return ir.Call(self.parts(body, "arg"), role="presence", spelling=spelling)
            case "GroupingFunc":
                return ir.Call(self.each(body["args"]), role="presence")
            case "TypeCast":
                return self.cast(self.expression(body["arg"]), body["typeName"])
            case "A_ArrayExpr":
                return ir.Call(self.each(body.get("elements")), role="list")
            case "RowExpr":
                return ir.Call(self.each(body.get("args")), role="row")
            case "CoalesceExpr":
                return ir.Call(self.each(body["args"]), role="coalesce")
            case "CaseExpr":
                return self._case(body)
            case "FuncCall":
                return self._function(body)
            case "SubLink":
                return self._sublink(body)
            case "SelectStmt":
                return ir.Subquery(self.query(node), "array")
        if kind in ("XmlExpr", "XmlSerialize"):
            return ir.Call(tuple(self.inside(body)), ir.Callee("syntax", ("XML",)))
        if _PLAIN.fullmatch(kind):
            spelling = {"CollateClause": "COLLATE", "MinMaxExpr": f"{label(node)}()"}.get(kind, "")
            return ir.Call(tuple(self.inside(body)), spelling=spelling)
        if _JSON.fullmatch(kind):
            return ir.Call(tuple(self.inside(body)), ir.Callee("notation", (label(node) or "",)))
        return ir.Doubt(f"it uses syntax that the bastion cannot follow ({kind})")

    def inside(self, part: Any) -> Iterator[ir.Expression]:
        """The expressions in a node's fields, however they are wrapped."""
        if isinstance(part, list):
            for each in part:
                yield from self.inside(each)
        elif isinstance(part, dict):
            for key, each in part.items():
                if key == "typeName":
                    yield self.cast(ir.Constant(), each)
                elif key == "agg_filter":
                    yield ir.Test(self.expression(each), "FILTER")
                elif key == "over":
                    yield ir.Call((), window=self.window(each))
                elif not key[0].isupper() or _WRAPPERS.fullmatch(key):
                    yield from self.inside(each)
                elif key != "String":
                    yield self.expression({key: each})

    def cast(self, value: ir.Expression, type_name: Node) -> ir.Expression:
        name = names(type_name["names"])
        whole = name[-1] in ("text", "varchar") and not type_name.keys() & {"typmods", "arrayBounds"}
        same = name[-1] in ("json", "jsonb") and "arrayBounds" not in type_name
        callee, keeps = ir.Callee("type", name), edits.keeps_text(type_name)
        call = ir.Call((value,), callee, "text" if whole else "list", edits=() if same else None, keeps_text=keeps)
        spelling = f"a cast to {_TYPE_SPELLINGS.get(name[-1], name[-1])}"
        return fast_replace(call, digits=_digits(type_name), spelling=spelling)

    def sorted_by(self, node: Node) -> tuple[Node, tuple[ir.Expression, ...]]:
        """A sort key, and a use of the operator that it names, if any."""
        body = node["SortBy"]
        using = (ir.Call((), ir.Callee("operator", names(body["useOp"]))),) if "useOp" in body else ()
        return body["node"], using

    def order(self, nodes: list[Node] | None) -> tuple[ir.Expression, ...]:
        keys = (self.sorted_by(node) for node in nodes or ())
        return tuple(each for key, using in keys for each in (self.expression(key), *using))

    def window(self, body: Node) -> ir.Window:
        offsets = self.parts(body, "startOffset", "endOffset")
        measured = bool(offsets and body.get("frameOptions", 0) & _FRAME_RANGE)
        keys = self.each(body.get("partitionClause"))
        return ir.Window(keys, self.order(body.get("orderClause")), offsets, measured, body.get("refname"))

    def _indirection(self, body: Node) -> ir.Expression:
        value = self.expression(body["arg"])
        for part in body["indirection"]:
            kind, step = unwrap(part)
            if kind != "A_Indices":
                value = ir.Field(value, step.get("sval"))
            elif not step.get("is_slice") and (key := _key(step["uidx"])) is not None:
                value = ir.Key(value, (key,), cast=_cast_of(step["uidx"]))
            else:
                value = ir.Call((value, *self.parts(step, "lidx", "uidx")), ir.Callee("syntax", ("a subscript",)))
        return value

    def _operation(self, body: Node) -> ir.Expression:
        kind, name = body["kind"], names(body["name"])
        operator = ir.Callee("operator", name)
        sides = self.parts(body, "lexpr", "rexpr")
        binary = len(sides) == 2
        if "BETWEEN" in kind:
            comparisons = (ir.Call((), ir.Callee("operator", (sign,))) for sign in ("<", "<=", ">", ">="))
            return ir.Call((*sides, *comparisons), spelling="NOT BETWEEN" if "NOT" in kind else "BETWEEN")
        quantifier = {"AEXPR_OP_ANY": " ANY", "AEXPR_OP_ALL": " ALL"}.get(kind, "")
        spelling = _SPELLINGS.get((kind, name[-1])) or _LIKES.get(name[-1], name[-1]) + quantifier
        if name[-1] in _LIKES and binary and not quantifier:
            pattern = sides[1]
            if (
                isinstance(pattern, ir.Call)
                and pattern.callee == ir.Callee("function", ("pg_catalog", "like_escape"))
                and len(pattern.arguments) == 2
                and not (pattern.keys or pattern.window)
            ):
                sides = (sides[0], *pattern.arguments)
            return ir.Call(sides, operator, "like", spelling=spelling)
        if kind == "AEXPR_NULLIF" and isinstance(sides[0], ir.Reference) and sides[0] == sides[1]:
            return ir.Call(sides, operator, "erasure")
        if kind == "AEXPR_NULLIF":
            return ir.Call((ir.Test(ir.Call(sides, operator), "NULLIF", local=True),))
        equal = {"=": ("AEXPR_OP_ANY", "AEXPR_NOT_DISTINCT"), "<>": ("AEXPR_OP_ALL",)}
        if name[-1] in equal and binary and kind in ("AEXPR_OP", "AEXPR_IN", *equal[name[-1]]):
            listed = sides[1].arguments if kind == "AEXPR_IN" and isinstance(sides[1], ir.Call) else sides[1:]
            return ir.Equal(sides[0], listed, operator, spelling)
        if kind == "AEXPR_OP" and binary and (keys := _keys(name[-1], body["rexpr"])):
            return ir.Key(sides[0], keys, name[-1].endswith(">>"), operator, _cast_of(body["rexpr"]))
        if name[-1] in ("/", "%") and binary:
            return ir.Call((sides[0], ir.Test(sides[1], "a divisor", local=True)), operator)
        changes = edits.by_operator(name[-1], body["rexpr"]) if binary else None
        return ir.Call(sides, operator, edits=changes, spelling=spelling)

    def _case(self, body: Node) -> ir.Expression:
        whens = [when["CaseWhen"] for when in body["args"]]
        tests = self.each(when["expr"] for when in whens)
        if "arg" in body:
            tests = (ir.Equal(self.expression(body["arg"]), tests, ir.Callee("operator", ("=",))),)
        # ELSE NULL is the default, and is not a value that a client means to write.
        otherwise = (each for each in self.parts(body, "defresult") if each != ir.Constant(null=True))
        results = (*self.each(when["result"] for when in whens), *otherwise)
        return ir.Call((*(ir.Test(test, "CASE", local=True) for test in tests), *results))

    def _sublink(self, body: Node) -> ir.Expression:
        kind, query = body["subLinkType"], self.query(body["subselect"])
        if kind in ("EXISTS_SUBLINK", "ARRAY_SUBLINK"):
            return ir.Subquery(query, "exists" if kind == "EXISTS_SUBLINK" else "array")
        rows = ir.Subquery(query, "value")
        if "testexpr" not in body:
            return rows
        operator = ir.Callee("operator", names(body.get("operName")) or ("=",))
        if kind == "ANY_SUBLINK" and operator.name[-1] == "=":
            return ir.Equal(
                self.expression(body["testexpr"]), (rows,), operator, "= ANY" if "operName" in body else "IN"
            )
        return ir.Call((self.expression(body["testexpr"]), rows), operator)

    def _function(self, body: Node) -> ir.Expression:
        callee = ir.Callee("function", names(body["funcname"]))
        arguments, keys = self.each(body.get("args")), self.order(body.get("agg_order"))
        if (effects := self._effects(callee.name[-1], body.get("args", []))) is not None:
            return ir.Call((ir.Escape(arguments, callee.name[-1], effects),), callee)
        if body.get("agg_within_group"):
            arguments, keys = (*arguments, *keys), ()
        if "agg_filter" in body:
            keys += (ir.Test(self.expression(body["agg_filter"]), "FILTER"),)
        window = self.window(body["over"]) if "over" in body else None
        counts = callee.name in (("count",), ("pg_catalog", "count"))
        distinct = bool(body.get("agg_distinct"))
        changes = edits.by_function(callee.name[-1], body.get("args", []))
        role: Literal["presence", "compute"] = "presence" if counts else "compute"
        texts = _texts(callee.name[-1], body.get("args", []))
        spelling = _CALL_SPELLINGS.get(callee.name[-1], "") if body.get("funcformat") == "COERCE_SQL_SYNTAX" else ""
        return ir.Call(arguments, callee, role, keys, window, distinct, changes, texts=texts, spelling=spelling)

    def _effects(self, function: str, arguments: list[Node]) -> tuple[ir.Step, ...] | None:
        """The effects of a built-in function that changes something or reads a large object. Otherwise None."""
        given_names = arguments if function in ("set_config", "pg_notify") else []
        first, second = (self._string(node) for node in [*given_names, {}, {}][:2])
        if function in ("nextval", "setval"):
            given = [*arguments, {}][0]
            if (cast := _cast_of(given)) and cast.name[-1] == "regclass":
                given = given["TypeCast"]["arg"]
            if name := _regclass(literal(given) or ""):
                return (ir.Effect("update", name),)
            return (ir.Doubt(f"{function} is not given its sequence as a constant"),)
        if function == "set_config":
            if first is None:
                return (ir.Doubt("set_config is not given the setting's name as a constant", leaks=True),)
            return settings.changing(first, second)
        if f"pg_catalog.{function}" in LARGE_OBJECT_READS:
            return (ir.Effect("select", ("pg_catalog", "pg_largeobject"), "plain"),)
        if function == "pg_notify":
            return (ir.Effect("notify", (first or "",), "plain"),)
        return (ir.Effect("lock", ("pg_advisory",), "plain"),) if _ADVISORY.fullmatch(function) else None

    def _string(self, node: Node) -> str | None:
        kind, body = unwrap(node)
        return self._pinned.get(names(body["fields"])) if kind == "ColumnRef" else literal(node)


def _text(constant: Node) -> str | None:
    """As `ir.Constant.text`. It does not mark the constant as read, since `Lineage.consulted` says if it mattered."""
    text = literal({"A_Const": dict(constant)})
    return text if text is None or len(text) <= ir.LONGEST_TEXT else None if "sval" in constant else "long"


def _digits(type_name: Node) -> int | None:
    if "arrayBounds" in type_name:
        return ir.ARRAY
    if "typmods" not in type_name:
        return None
    precision, scale, *_ = [*(literal(each) or "" for each in type_name["typmods"]), "0"]
    return int(precision) - int(scale) if re.fullmatch(r"\d{1,3} \d{1,3}", f"{precision} {scale}") else 0


def _regclass(text: str) -> ir.Name:
    parts = list(_NAME_PART.finditer(text))
    if ".".join(part[0] for part in parts) != text:
        return ()
    return tuple(part[1].replace('""', '"') if part[1] else part[2].lower() for part in parts)


def _key(node: Node) -> str | None:
    """Returns a constant JSON key. A view's definition spells out the cast of each key."""
    cast = _cast_of(node)
    if cast and cast.name[-1] == "text" and not node["TypeCast"]["typeName"].keys() & {"typmods", "arrayBounds"}:
        node = node["TypeCast"]["arg"]
    return literal(node)


def _texts(function: str, arguments: list[Node]) -> tuple[str | None, ...]:
    """As `ir.Call.texts`. Other constants are left unread, so that statements that differ in them share a template."""
    if function.endswith("_build_object"):
        return tuple(None if place % 2 else _key(each) for place, each in enumerate(arguments))
    return (None, *map(_key, arguments[1:])) if "_path" in function and function.startswith("json") else ()


def _cast_of(node: Node) -> ir.Callee | None:
    return ir.Callee("type", names(node["TypeCast"]["typeName"]["names"])) if "TypeCast" in node else None


def _keys(operator: str, node: Node) -> tuple[str, ...]:
    key = _key(node) if operator in ("->", "->>", "#>", "#>>") else None
    if key is not None and operator in ("->", "->>"):
        return (key,)
    if key is not None and operator in ("#>", "#>>") and _PATH.fullmatch(key):
        return tuple(part.strip() for part in key[1:-1].split(","))
    return ()
