"""The name that the server gives a column that has no alias. An outer query may refer to it by that name."""

from protocols.postgres.analysis.tree import Node, names, unwrap

_FIXED = {
    "A_ArrayExpr": "array",
    "RowExpr": "row",
    "CoalesceExpr": "coalesce",
    "GroupingFunc": "grouping",
    "MergeSupportFunc": "merge_action",
    "XmlSerialize": "xmlserialize",
    "JsonParseExpr": "json",
    "JsonScalarExpr": "json_scalar",
    "JsonSerializeExpr": "json_serialize",
    "JsonObjectConstructor": "json_object",
    "JsonArrayConstructor": "json_array",
    "JsonArrayQueryConstructor": "json_array",
    "JsonObjectAgg": "json_objectagg",
    "JsonArrayAgg": "json_arrayagg",
}


def label(node: Node) -> str | None:
    """Returns a column's name, or None if the name is taken from a `*` in a subquery."""
    return _label(node)[0]


def _label(node: Node) -> tuple[str | None, bool]:
    """Returns the name, and whether it is a strong one, which a cast or a CASE around it keeps."""
    kind, body = unwrap(node)
    match kind:
        case "ColumnRef" | "FuncCall" if found := names(body.get("fields") or body.get("funcname")):
            return found[-1], True
        case "A_Indirection":
            found = names(body["indirection"])
            return (found[-1], True) if found else _label(body["arg"])
        case "CollateClause":
            return _label(body["arg"])
        case "TypeCast" | "CaseExpr":
            inner = _label(body.get("arg" if kind == "TypeCast" else "defresult", {}))
            weak = names(body["typeName"]["names"])[-1] if kind == "TypeCast" else "case"
            return inner if inner[1] else (weak, False)
        case "A_Expr" if body["kind"] == "AEXPR_NULLIF":
            return "nullif", True
        case "SubLink" if body["subLinkType"] == "EXPR_SUBLINK":
            return _first(body["subselect"]["SelectStmt"]), True
        case "SubLink" if body["subLinkType"] in ("EXISTS_SUBLINK", "ARRAY_SUBLINK"):
            return body["subLinkType"].removesuffix("_SUBLINK").lower(), True
        case "MinMaxExpr" | "XmlExpr" if body["op"] != "IS_DOCUMENT":
            return body["op"].removeprefix("IS_").lower(), True
        case "SQLValueFunction":
            return body["op"].removeprefix("SVFOP_").removesuffix("_N").lower(), True
        case "JsonFuncExpr":
            return body["op"].removesuffix("_OP").lower(), True
    return (_FIXED[kind], True) if kind in _FIXED else ("?column?", False)


def _first(select: Node) -> str | None:
    while "larg" in select:
        select = select["larg"]
    if "targetList" not in select:
        return "column1"
    target = select["targetList"][0]["ResTarget"]
    body = unwrap(target["val"])[1]
    if any("A_Star" in part for part in body.get("fields") or body.get("indirection") or ()):
        return None
    return target.get("name") or label(target["val"])
