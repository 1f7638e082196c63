"""The query language: which fields each clause uses, and how."""

import re
from collections.abc import Callable
from typing import Any

from protocols.http.kinds.elasticsearch.parts import DocumentLookup, RequestPart, Slot, listed, slots, words
from protocols.http.strict_json import JsonObject

_COMMON = words("boost _name")
# The compound queries, each with the keys that contain other queries, and its other keys.
_COMPOUND = {
    "bool": ("must should filter must_not", "minimum_should_match adjust_pure_negative"),
    "boosting": ("positive negative", "negative_boost"),
    "constant_score": ("filter", ""),
    "dis_max": ("queries", "tie_breaker"),
    "hybrid": ("queries filter", "pagination_depth"),
    "nested": ("query", "path score_mode ignore_unmapped inner_hits"),
    "has_child": ("query", "type score_mode min_children max_children ignore_unmapped inner_hits"),
    "has_parent": ("query", "parent_type score ignore_unmapped inner_hits"),
    "span_near": ("clauses", "slop in_order"),
    "span_or": ("clauses", ""),
    "span_not": ("include exclude", "pre post dist"),
    "span_first": ("match", "end"),
    "span_multi": ("match", ""),
    "span_containing": ("big little", ""),
    "span_within": ("big little", ""),
    "field_masking_span": ("query", "field"),
    "span_field_masking": ("query", "field"),
    "script_score": ("query", "script min_score"),
    "script": ("", "script"),
    "match_all": ("", ""),
    "match_none": ("", ""),
    "exists": ("", "field"),
    "parent_id": ("", "type id ignore_unmapped"),
}
_EQUALITY = words("term terms match match_phrase")
_OF_EQUALITY = _COMMON | words("value query case_insensitive operator")
# The keys of these queries are fields. An option among them is taken for one too, which errs on the safe side.
_BY_KEY = words(
    "prefix wildcard regexp fuzzy range terms_set match_phrase_prefix match_bool_prefix common span_term span_gap "
    "intervals geo_distance geo_bounding_box geo_polygon geo_shape geo_grid shape xy_shape neural neural_sparse"
)
_BY_FIELD = words("rank_feature distance_feature sparse_vector semantic")
_OVER_FIELDS = words("multi_match combined_fields simple_query_string query_string more_like_this")
_FUNCTIONS = words("filter weight script_score random_score field_value_factor gauss linear exp")
_OF_FUNCTION_SCORE = _FUNCTIONS | _COMMON | words("query functions score_mode boost_mode max_boost min_score")
# The part of Lucene's syntax in which it is plain what each term is compared with.
_CLAUSE = re.compile(
    r" +|[()]|(?:AND|OR|NOT)(?= )|[-+]?(?:(?P<field>[\w@][\w.@-]*):)?"
    r'(?:(?P<term>"[^"\\]*"|[\[{][\w.:*+-]+ TO [\w.:*+-]+[\]}]|[\w.@*?<>=][\w.@*?<>=-]*)(?:[~^][0-9.]*)?(?=[ )]|\Z)'
    r"|\((?P<group>[\w.@*? -]*)\)|(?<=[-+])(?=\())",
    re.ASCII,
)


def fields_in(text: str) -> list[str | None] | None:
    """The fields that a query string names, with None for the default one. Returns None if they cannot be told."""
    found: list[str | None] = []
    at = 0
    while at < len(text):
        if not (clause := _CLAUSE.match(text, at)) or clause.end() == at:
            return None
        if (clause["term"] or clause["group"] is not None) and clause["field"] != "_exists_":
            found.append(clause["field"])
        at = clause.end()
    return found


def query_string(part: RequestPart, slot: Slot, defaults: list[Any]) -> None:
    text = part.name(slot[0][slot[1]])
    named = [] if text.strip() in ("*", "*:*") else fields_in(text)
    for field in ["*"] if named is None else named:
        for name in [field] if field else defaults:
            part.use(name, "probed", "a query string", slot)


class QueryParser:
    """A parser of queries, which notes what it finds in the part. `inner_hits` parses a search inside a clause."""

    def __init__(self, part: RequestPart, inner_hits: Callable[[Any], None]) -> None:
        self._part = part
        self._inner_hits = inner_hits

    def read(self, queries: Any) -> None:
        part = self._part
        for query in (part.object(each, "a query") for each in listed(queries)):
            for kind, value in query.items():
                body, what = part.object(value, f"`{kind}`"), f"`{kind}`"
                if kind in _COMPOUND:
                    self._compound(kind, body)
                elif kind in _EQUALITY:
                    self._equality(kind, body)
                elif kind == "ids":
                    part.use("_id", "equal", what, (query, kind))
                elif kind == "knn":
                    self.nearest(body)
                elif kind in _BY_KEY:
                    self._by_key(kind, body)
                elif kind in _BY_FIELD:
                    # The score of a feature is computed from the field's value alone.
                    part.use(body.get("field"), "exposed" if "feature" in kind else "probed", what, (query, kind))
                elif kind in _OVER_FIELDS:
                    self._over_fields(kind, body, (query, kind))
                elif kind == "function_score":
                    self._functions(body)
                elif kind == "percolate":
                    part.could_read_all("`percolate`", (query, kind))
                    part.lookups += [DocumentLookup(part.name(body["index"]), "*")] if "index" in body else []
                else:
                    part.doubt(f"the query `{kind}`", (query, kind))

    def _compound(self, kind: str, body: JsonObject) -> None:
        inner, others = map(words, _COMPOUND[kind])
        self._part.object(body, f"`{kind}`", inner | others | _COMMON)
        for key in sorted(inner & body.keys()):
            self.read(body[key])
        if "script" in body:
            self._part.could_read_all("a script", (body, "script"))
        if "inner_hits" in body:
            self._inner_hits(body["inner_hits"])
            self._part.nested.update([self._part.name(body.get("path"))] if kind == "nested" else [])

    def _equality(self, kind: str, body: JsonObject) -> None:
        part = self._part
        for name, value in body.items():
            options = value if isinstance(value, dict) else {}
            if kind == "terms" and name in _COMMON and not isinstance(value, dict | list):
                continue
            if kind == "terms" and isinstance(value, dict):
                part.object(value, "a terms lookup", words("index id path routing store"))
                part.lookups.append(DocumentLookup(part.name(value.get("index")), part.name(value.get("path")), name))
                part.use(name, "equal", "`terms`")
            elif more := sorted(options.keys() - _OF_EQUALITY):
                part.use(name, "probed", f"`{kind}` with `{more[0][:40]}`", (body, name))
            else:
                part.use(name, "equal", f"`{kind}`", (body, name))

    def _by_key(self, kind: str, body: JsonObject) -> None:
        part = self._part
        for name in [name for name, value in body.items() if name not in _COMMON or isinstance(value, dict)]:
            part.use(name, "probed", f"`{kind}`", (body, name))
            part.scripts_in(body[name])
            for parent, key in slots(body[name]):
                if key == "use_field":
                    part.use(parent[key], "probed", f"`{kind}`", (body, name))
                elif key == "indexed_shape":
                    shape = part.object(parent[key], "`indexed_shape`")
                    index, path = shape.get("index", "shapes"), shape.get("path", "shape")
                    part.lookups.append(DocumentLookup(part.name(index), part.name(path)))
            if kind.startswith("neural") or kind == "knn":
                self.read(part.object(body[name], f"`{kind}`").get("filter"))

    def nearest(self, body: JsonObject) -> None:
        """Elasticsearch names the field in a value, and OpenSearch in a key."""
        if not isinstance(body.get("field"), str):
            self._by_key("knn", body)
            return
        self._part.use(body["field"], "probed", "`knn`")
        self.read(body.get("filter"))
        if "inner_hits" in body:
            self._inner_hits(body["inner_hits"])
            self._part.nested.add(body["field"].rpartition(".")[0])

    def _over_fields(self, kind: str, body: JsonObject, slot: Slot) -> None:
        part = self._part
        given = [*listed(body.get("fields")), *listed(body.get("default_field"))]
        # The index's own default may be narrower, but is not looked up.
        names = [part.name(name).partition("^")[0] for name in given] or ["*"]
        if "quote_field_suffix" in body:
            names = ["*"]
        if kind == "query_string" and "query" in body and "quote_field_suffix" not in body:
            query_string(part, (body, "query"), names)
            return
        for name in names:
            part.use(name, "probed", f"`{kind}`", (body, "query") if "query" in body else slot)
        for like in (*listed(body.get("like")), *listed(body.get("unlike"))):
            if isinstance(like, dict):
                for name in [*names, *listed(like.get("fields"))]:
                    part.use(name, "probed", f"`{kind}`", slot)
                    if "_index" in like:
                        part.lookups.append(DocumentLookup(part.name(like["_index"]), part.name(name)))

    def _functions(self, body: JsonObject) -> None:
        part = self._part
        self.read(part.object(body, "`function_score`", _OF_FUNCTION_SCORE).get("query"))
        functions = [part.object(each, "a function", _FUNCTIONS) for each in listed(body.get("functions"))]
        for function in (body, *functions):
            self.read(function.get("filter"))
            if "script_score" in function:
                part.could_read_all("a script", (function, "script_score"))
            for kind in sorted(function.keys() & words("random_score field_value_factor gauss linear exp")):
                options = part.object(function[kind], f"`{kind}`")
                decays = kind in ("gauss", "linear", "exp")
                for name in list(options) if decays else listed(options.get("field")):
                    part.use(name, "exposed", f"`{kind}`", (function, kind))
