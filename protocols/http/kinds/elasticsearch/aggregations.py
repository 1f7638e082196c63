import re
from collections.abc import Callable
from typing import Any

from protocols.http.kinds.elasticsearch.parts import FieldUse, Path, RequestPart, listed, path_of, slots, words
from protocols.http.kinds.elasticsearch.queries import QueryParser
from protocols.http.strict_json import JsonObject

_GROUPING = words("terms rare_terms multi_terms")
# Any other option, such as `include` or `missing`, compares the values with something.
_AS_IT_STANDS = words(
    "field terms size shard_size order min_doc_count shard_min_doc_count max_doc_count show_term_doc_count_error "
    "collect_mode execution_hint missing_bucket missing_order precision precision_threshold percents keyed"
)
_COUNTING = words("value_count cardinality missing")
_COMPUTING = words("min max avg sum stats extended_stats percentiles median_absolute_deviation")
_PROBING = words(
    "histogram date_histogram auto_date_histogram variable_width_histogram range date_range ip_range ip_prefix "
    "geo_distance geohash_grid geotile_grid geohex_grid geo_bounds geo_centroid percentile_ranks weighted_avg "
    "matrix_stats boxplot string_stats rate diversified_sampler significant_terms significant_text"
)
# Of the probing ones, these show a field's values only as their buckets' keys, and these only the request's own bounds.
_BUCKETING = words(
    "histogram date_histogram auto_date_histogram ip_prefix geohash_grid geotile_grid geohex_grid significant_terms "
    "significant_text"
)
_BOUNDED = words("range date_range ip_range geo_distance diversified_sampler")
_FIELDLESS = words("global sampler random_sampler nested reverse_nested children parent bucket_sort")
_PIPELINES = words(
    "avg_bucket max_bucket min_bucket sum_bucket stats_bucket extended_stats_bucket percentiles_bucket derivative "
    "cumulative_sum serial_diff moving_avg moving_fn bucket_script bucket_selector"
)
_COUNTS = ("doc_count", "doc_count_error_upper_bound", "sum_other_doc_count")
_RESERVED = frozenset({*_COUNTS, "buckets", "value"})
_LONGEST_NAME = 16


class AggregationParser:
    """A parser of one search's aggregations, which notes in the part the fields that each uses and where they show."""

    def __init__(self, part: RequestPart, queries: QueryParser, top_hits: Callable[[Any], None]) -> None:
        self._part = part
        self._queries = queries
        self._top_hits = top_hits
        self._fields: list[str] = []
        self._pipelines: list[str] = []

    def read(self, parent: JsonObject) -> None:
        self._below(parent, ("aggregations",))
        # A pipeline gives the keys and the figures of other aggregations back under its own name.
        for name in self._fields if self._pipelines else ():
            self._part.use(name, "exposed", f"`{self._pipelines[0]}` in a search with an aggregation")

    def _below(self, parent: JsonObject, at: Path | None) -> None:
        """`at` is the path at which these aggregations come out, or None if a bucket's key is on the way there."""
        part = self._part
        named = [pair for key in ("aggs", "aggregations") for pair in part.object(parent.get(key, {}), key).items()]
        names = {name.lower() for name, _ in named}
        if len(names) < len(named) or names & _RESERVED or not all(re.fullmatch(r"[\w-]+", name) for name in names):
            part.counts = None
        for name, value in named:
            aggregation, inner = part.object(value, "an aggregation"), None
            if name.count(".") >= _LONGEST_NAME:
                part.doubt(f"an aggregation with {_LONGEST_NAME} dots in its name")
            for kind in [kind for kind in aggregation if kind not in ("aggs", "aggregations", "meta")]:
                self._one(name, kind, aggregation)
                inner = self._counts(kind, (*at, name.lower())) if at else None
            self._below(aggregation, inner)

    def _counts(self, kind: str, at: Path) -> Path | None:
        """Notes where counts come out. An aggregation is often named after its field, whose mask must spare them."""
        counts = self._part.counts if self._part.counts is not None else []
        if kind in _GROUPING or kind == "composite":
            counts += [(*at, *step, key) for step in ((), ("buckets",)) for key in _COUNTS]
            return (*at, "buckets")
        if kind in ("value_count", "cardinality"):
            counts.append((*at, "value"))
        elif kind in ("missing", "filter", "nested", "global"):
            counts.append((*at, "doc_count"))
            return at
        return None

    def _one(self, name: str, kind: str, aggregation: JsonObject) -> None:
        part = self._part
        body = part.object(aggregation[kind], f"`{kind}`")
        if kind == "filter":
            self._queries.read(body)
        elif kind in ("filters", "adjacency_matrix"):
            filters = part.object(body, f"`{kind}`", words("filters other_bucket other_bucket_key keyed separator"))
            given = filters.get("filters")
            self._queries.read(list(given.values()) if isinstance(given, dict) else given)
        elif kind == "top_hits":
            self._top_hits(body)
        elif kind == "composite":
            self._composite(name, body)
        elif kind in _GROUPING | _COUNTING | _COMPUTING | _PROBING:
            keys = [("buckets", "key"), ("buckets", "key_as_string")] if kind in _GROUPING | _BUCKETING else [()]
            self._over_fields(kind, aggregation, _paths(name, [] if kind in _COUNTING | _BOUNDED else keys))
        elif kind in _FIELDLESS:
            part.nested.update([part.name(body["path"])] if "path" in body else [])
        elif kind in _PIPELINES:
            # A pipeline's script sees only the figures of other aggregations.
            self._pipelines.append(kind)
        elif kind == "scripted_metric":
            part.could_read_all("a script", (aggregation, kind))
        else:
            part.doubt(f"the aggregation `{kind}`", (aggregation, kind))

    def _over_fields(self, kind: str, parent: JsonObject, paths: tuple[Path, ...]) -> None:
        part = self._part
        body = part.object(parent[kind], f"`{kind}`")
        self._queries.read(body.get("background_filter"))
        options = {key: value for key, value in body.items() if key not in ("background_filter", "order")}
        part.scripts_in(options)
        if any("script" in key for key in body):
            part.unreadable.append((parent, kind))
        part.from_source += map(part.name, listed(body.get("source_fields")))
        more = sorted({key for _, key in slots(options)} - _AS_IT_STANDS)
        naming = (inner[key] for inner, key in slots(options) if key in ("field", "fields"))
        for name in (part.name(name) for names in naming for name in listed(names)):
            self._fields.append(name)
            if kind in _PROBING or more:
                what = f"`{kind}`" if kind in _PROBING else f"`{kind}` with `{more[0][:40]}`"
                # These put values, or their characters, into the names of an object's members, which no mask covers.
                names_them = kind == "string_stats" or (kind in _BUCKETING and body.get("keyed") not in (None, False))
                part.use(name, "exposed" if names_them else "probed", what, (parent, kind))
            altered = bool(more) or kind not in ("terms", "rare_terms")
            part.uses.append(FieldUse(name, "shown", paths=paths, altered=altered))

    def _composite(self, name: str, body: JsonObject) -> None:
        part, before = self._part, len(self._fields)
        part.object(body, "`composite`", words("sources size after"))
        for label, value in part.members(body.get("sources"), "a source"):
            keys = [("buckets", "key", *path_of(label)), ("after_key", *path_of(label))]
            if label.count(".") >= _LONGEST_NAME:
                part.doubt(f"a source with {_LONGEST_NAME} dots in its name")
            for kind in (source := part.object(value, "a source")):
                if kind != "terms" and kind not in _PROBING:
                    part.doubt(f"the source `{kind}`", (source, kind))
                self._over_fields(kind, source, _paths(name, keys))
        for field in self._fields[before:] if "after" in body else ():
            part.use(field, "probed", "`composite` with `after`", (body, "after"))


def _paths(name: str, ends: list[Any]) -> tuple[Path, ...]:
    """With `typed_keys`, a name comes after its type and a `#`."""
    first, *rest = path_of(name)
    return tuple(("**", prefix + first, *rest, *end) for prefix in ("", "*#") for end in ends)
