from typing import Any

from protocols.http.kinds.elasticsearch.aggregations import AggregationParser
from protocols.http.kinds.elasticsearch.parts import FieldUse, RequestPart, listed, slots, words
from protocols.http.kinds.elasticsearch.queries import QueryParser, query_string
from protocols.http.strict_json import JsonObject

_HARMLESS = words(
    "from size _source track_total_hits track_scores timeout terminate_after min_score version seq_no_primary_term "
    "stats indices_boost pit name ignore_unmapped max_docs conflicts include_named_queries_score"
)
_READ = words(
    "query post_filter index_filter aggs aggregations sort search_after highlight fields docvalue_fields "
    "stored_fields collapse rescore slice knn explain profile"
)
_BLIND = {
    "script": "a script",
    "script_fields": "a script",
    "derived": "a derived field",
    "suggest": "a suggester",
    "runtime_mappings": "a runtime field",
}
_OF_SORT = words("order mode missing unmapped_type nested nested_path nested_filter numeric_type format")
_SORT_VALUES = (("**", "hits", "sort"),)
_FIELDS = (("**", "fields"),)


class SearchParser:
    """A parser of one search's body and parameters, which notes what it finds in the part."""

    def __init__(self, part: RequestPart) -> None:
        self._part = part
        self.queries = QueryParser(part, self._hits)
        self._sorted: list[str] = []

    def parameters(self, given: JsonObject) -> None:
        """Call it before `read`, whose `search_after` goes with this sort too."""
        part = self._part
        if "q" in given:
            query_string(part, (given, "q"), [given.get("df", "*")])
        for name in filter(None, given.get("sort", "").split(",")):
            self._sort(name.rpartition(":")[0] or name)
        for key in ("docvalue_fields", "stored_fields"):
            self._fetch([name.strip() for name in given.get(key, "").split(",") if name])
        for key in ("explain", "rewrite"):
            if given.get(key, "false") != "false":
                part.could_read_all(f"`{key}`")
        if "suggest_field" in given:
            part.could_read_all("a suggester", (given, "suggest_text") if "suggest_text" in given else None)

    def read(self, value: Any) -> None:
        """Inner hits and top hits have the same keys, or fewer."""
        part = self._part
        body = part.object(value, "a search", _HARMLESS | _READ | _BLIND.keys())
        for key in ("query", "post_filter", "index_filter"):
            self.queries.read(body.get(key))
        for key in sorted(body.keys() & _BLIND.keys()):
            if body[key]:
                part.could_read_all(_BLIND[key], (body, key))
        if any(key == "target_index" for _, key in slots(body.get("runtime_mappings"))):
            part.doubt("a runtime field that looks up another index")
        for key in ("explain", "profile"):
            if body.get(key, False) not in (False, "false"):
                part.could_read_all(f"`{key}`")
        for key in ("fields", "docvalue_fields", "stored_fields"):
            self._fetch(listed(body.get(key)))
        for each in listed(body.get("sort")):
            self._sort(each)
        for name in self._sorted if "search_after" in body else ():
            part.use(name, "probed", "`search_after` with a sort", (body, "search_after"))
        for each in listed(body.get("knn")):
            self.queries.nearest(part.object(each, "`knn`"))
        for each in listed(body.get("rescore")):
            rescore = part.object(each, "`rescore`", words("window_size query"))
            self.queries.read(part.object(rescore.get("query", {}), "`rescore`").get("rescore_query"))
        if "field" in part.object(body.get("slice", {}), "`slice`"):
            part.use(body["slice"]["field"], "probed", "`slice`")
        if "collapse" in body:
            collapse = part.object(body["collapse"], "`collapse`")
            self._fetch([collapse.get("field")])
            for inner in listed(collapse.get("inner_hits")):
                self._hits(inner)
        if "highlight" in body:
            self._highlight(part.object(body["highlight"], "`highlight`"))
        AggregationParser(part, self.queries, self._hits).read(body)

    def _hits(self, value: Any) -> None:
        self._part.sources = True
        self.read(value)

    def _fetch(self, fields: list[Any]) -> None:
        for each in fields:
            options = each if isinstance(each, dict) else {"field": each}
            name = self._part.name(options.get("field"))
            if "format" in options:
                self._part.use(name, "probed", "a `format`")
            self._part.uses.append(FieldUse(name, "fetched", paths=_FIELDS, altered="format" in options))

    def _sort(self, value: Any) -> None:
        part = self._part
        for name, given in ({value: {}} if isinstance(value, str) else part.object(value, "a sort")).items():
            options = given if isinstance(given, dict) else {}
            if name == "_script":
                part.could_read_all("a script", (value, name) if isinstance(value, dict) else None)
            elif name in ("_geo_distance", "_geoDistance"):
                for field in sorted(options.keys() - _OF_SORT):
                    part.use(field, "probed", "a sort by distance", (options, field))
                    part.uses.append(FieldUse(field, "shown", paths=_SORT_VALUES, altered=True))
            elif not isinstance(given, dict | str):
                part.doubt("a sort that is not an order or an object")
            else:
                part.object(options, "a sort", _OF_SORT)
                self._sorted.append(name)
                converts = "format" in options or "numeric_type" in options
                part.uses.append(FieldUse(name, "shown", paths=_SORT_VALUES, altered=converts))
                if converts or options.get("missing", "_last") not in ("_first", "_last"):
                    part.use(name, "probed", "a sort with a `missing` value or a conversion", (value, name))
            self.queries.read(options.get("nested_filter"))
            while "nested" in options:
                options = part.object(options["nested"], "a nested sort")
                self.queries.read(options.get("filter"))

    def _highlight(self, body: JsonObject) -> None:
        part = self._part
        self.queries.read(body.get("highlight_query"))
        for name, value in part.members(body.get("fields"), "`fields`"):
            own = part.object(value, "a highlighted field")
            options = body | own
            self.queries.read(own.get("highlight_query"))
            part.uses.append(FieldUse(name, "fetched", paths=(("**", "highlight"),), altered=True))
            # Whether there is a highlight at all would tell if a query on some other field fits this one.
            if options.get("require_field_match", True) not in (True, "true") or "matched_fields" in options:
                for field in (name, *listed(options.get("matched_fields"))):
                    part.use(field, "probed", "a highlight of what other fields match")
