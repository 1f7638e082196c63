"""What is decided of a request, given what the target says of its indices."""

import json
import random
from dataclasses import replace

import pytest

from protocols.contract import FieldMasks, Refused
from protocols.http.kinds.elasticsearch import requests
from protocols.http.kinds.elasticsearch.endpoints import endpoint_of
from protocols.http.kinds.elasticsearch.queries import fields_in
from protocols.http.kinds.elasticsearch.requests import ParsedRequest
from protocols.http.model import Request
from protocols.http.strict_json import dump
from tests.protocols.http.kinds.elasticsearch.planning import MASKS, plan
from tests.protocols.http.kinds.elasticsearch.support import EXPOSING, FIELDS, FILTERING, SHOWING, aggregation, lines

SCRIPT = {"source": "doc['document']"}
PREFIX = {"prefix": {"number": "D"}}


QUERIES = [
    PREFIX,
    {"range": {"salary": {"gt": 1}}},
    {"wildcard": {"name.keyword": "Z*"}},
    {"regexp": {"EVERYTHING": "z.*"}},
    {"term": {"salary": 1}},
    {"term": {"name": "z"}},
    {"term": {"everything": "z"}},
    {"term": {"name._2gram": "z"}},
    {"multi_match": {"query": "zu", "fields": ["*._index_prefix"]}},
    {"match": {"document": {"query": "D", "fuzziness": 2}}},
    {"query_string": {"query": "D*"}},
    {"query_string": {"query": "number:D*", "fields": ["city"]}},
    {"query_string": {"query": 'city:"x"num\\u0062er:D*', "fields": ["city"]}},
    {"simple_query_string": {"query": "D*", "fields": ["city", "n*r^2"]}},
    {"multi_match": {"query": "D", "type": "phrase_prefix"}},
    {"more_like_this": {"fields": ["notes"], "like": [{"_id": "1", "fields": ["name"]}]}},
    {"intervals": {"notes": {"prefix": {"prefix": "z", "use_field": "name"}}}},
    {"span_near": {"clauses": [{"span_multi": {"match": PREFIX}}]}},
    {"bool": {"must_not": [{"nested": {"path": "contacts", "query": {"prefix": {"contacts.phone": "P"}}}}]}},
    {"function_score": {"functions": [{"field_value_factor": {"field": "salary"}}]}},
    {"function_score": {"gauss": {"salary": {"origin": 1, "scale": 1}}}},
    {"function_score": {"script_score": {"script": SCRIPT}}},
    {"script": {"script": SCRIPT}},
    {"knn": {"vector": {"vector": [1], "filter": PREFIX}}},
    {"terms": {"city": {"index": "people", "id": "1", "path": "contacts"}}},
    {"wrapper": {"query": "e30="}},
]
BODIES = [
    *({"query": query} for query in QUERIES),
    *({key: {"x": {"script": SCRIPT}}} for key in ("script_fields", "runtime_mappings", "derived", "suggest", "ext")),
    {"post_filter": PREFIX},
    {"explain": True},
    {"profile": "true"},
    {"rescore": [{"query": {"rescore_query": PREFIX}}]},
    {"sort": ["number"], "search_after": ["D"]},
    {"sort": {"salary": {"missing": 5}}},
    {"sort": {"_script": {"script": SCRIPT}}},
    {"sort": {"age": {"nested": {"nested": {"filter": PREFIX}}}}},
    {"slice": {"field": "salary"}},
    {"docvalue_fields": [{"field": "salary", "format": "0"}]},
    {"highlight": {"require_field_match": False, "fields": {"name": {}}}},
    {"highlight": {"fields": [{"notes": {"highlight_query": PREFIX}}]}},
    {"collapse": {"field": "city", "inner_hits": [{"script_fields": {"x": SCRIPT}}]}},
    aggregation("terms", field="number", include="D.*"),
    aggregation("terms", field="city", script=SCRIPT),
    aggregation("cardinality", field="salary", missing=5),
    aggregation("histogram", field="salary", interval=1),
    aggregation("filter", **PREFIX),
    aggregation("filters", filters={"a": PREFIX}),
    aggregation("significant_text", field="notes", source_fields=["contacts"]),
    aggregation("composite", sources=[{"x": {"terms": {"field": "number"}}}], after={"x": "D"}),
    {"aggs": {"a": {"terms": {"field": "number"}}, "b": {"max_bucket": {"buckets_path": "a>_count"}}}},
]
LEAKS = [
    *(("POST /clients/_search", body) for body in BODIES),
    ("GET /people/_search?q=D*", ""),
    ("GET /people/_search?q=D*&df=number", ""),
    ("GET /people/_search?suggest_field=name&suggest_text=z", ""),
    ("GET /people/_search?source={}", ""),
    ("POST /people/_search?sort=number:asc", {"search_after": ["D"]}),
    ("GET /people/_termvectors/1", ""),
    ("GET /people/_validate/query?rewrite=true", ""),
    ("POST /_mtermvectors", {"docs": [{"_index": "people", "_id": "1"}]}),
    ("POST /people/_explain/1", {"query": {"match_all": {}}}),
    ("POST /people/_field_caps", {"index_filter": PREFIX}),
    ("POST /people/_delete_by_query", {"query": PREFIX}),
    ("POST /people/_update/1", {"script": SCRIPT}),
    ("POST /_bulk", lines({"update": {"_index": "people"}}, {"script": SCRIPT})),
    ("POST /_msearch", lines({"index": "people"}, {"query": PREFIX})),
    ("POST /_reindex", {"source": {"index": "people"}, "dest": {"index": "public"}}),
    ("POST /people/_clone/public-2", ""),
    ("PUT /people/_mapping", {"properties": {"document": {"copy_to": "x"}}}),
    ("PUT /people/_alias/x", {"filter": PREFIX}),
    ("POST /_aliases", {"actions": [{"remove": {"index": "people", "alias": "*"}}]}),
    ("POST /public/_search", {"query": {"terms": {"x": {"index": "clients", "id": "1", "path": "salary"}}}}),
    ("POST /flat/_search", {"query": {"prefix": {"extra": "D"}}}),
    ("POST /other:people/_search", ""),
    *((f"POST {path}", "") for path in ("/_sql", "/_plugins/_ppl", "/_query", "/public/_search/template")),
]


def test_what_could_spell_out_a_masked_field_is_refused_unless_it_is_revealed():
    revealed = FieldMasks(MASKS.masked, revealed=frozenset(FIELDS.values()))
    assert [case for case in LEAKS if not plan(*case).leak] == []
    assert [case for case in LEAKS if plan(*case, revealed).leak] == []
    assert "may be fetched, counted" in plan(*LEAKS[0]).leak


def test_the_rest_is_understood_and_allowed():
    queries = [{"term": {"number": "D"}}, {"exists": {"field": "salary"}}, {"range": {"age": {"gt": 1}}}]
    cases = [("POST /people/_search", body) for body in (*SHOWING, {"query": {"bool": {"must": queries}}})]
    cases += [("GET /people/_search?q=city:Natal AND NOT age:>3", ""), ("POST /public/_search", {"query": QUERIES[-4]})]
    assert [case for case in cases if plan(*case).leak or plan(*case).doubt] == []


@pytest.mark.parametrize(
    ("line", "body", "expected"),
    [
        ("GET /clients,missing/_search", "", "read missing, read people"),
        ("GET /_search", "", "read events, read flat, read people, read public, read vault"),
        ("GET /nothing*/_search", "", "read nothing*"),
        ("GET /people/_mapping", "", ""),
        ("DELETE /p*", "", "admin people, admin public"),
        ("POST /people/_update/1?_source=true", {"doc": {}}, "read people, write people"),
        ("POST /public/_mget", {"docs": [{"_id": 1}, {"_index": "vault"}]}, "read public, read vault"),
        ("POST /public/_msearch", lines({}, {}, {"indices": ["vault"]}, {}), "read public, read vault"),
        ("POST /public/_bulk", lines({"index": {}}, {"delete": {"_index": "x"}}), "write public"),
        ("POST /_bulk", lines({"delete": {"_index": "public"}}, {"delete": {"_index": "x"}}), "write public, write x"),
        ("POST /public/_count", {"query": {"geo_shape": {"x": {"indexed_shape": {}}}}}, "read public, read shapes"),
        ("POST /_reindex", {"source": {"index": "vault"}, "dest": {"index": "x"}}, "read vault, write x"),
    ],
)
def test_verbs_and_indices(line, body, expected):
    assert ", ".join(sorted(f"{pair.verb} {pair.object}" for pair in plan(line, body).pairs)) == expected


def test_what_is_not_on_the_list_is_not_understood():
    for line in ("GET /_tasks", "PUT /_ingest/pipeline/x", "POST /public/_doc?pipeline=x", "GET /<a-{now}>/_search"):
        assert plan(line, fields=FieldMasks()).doubt, line
    assert plan("POST /public/_doc/_bulk", fields=FieldMasks()).doubt


LOOKUP = {"x": {"type": "lookup", "target_index": "people"}}


@pytest.mark.parametrize(
    ("line", "body", "doubt"),
    [
        ("POST /public/_search", aggregation("some_plugin", field="x"), "the aggregation `some_plugin`"),
        ("POST /public/_search", {"aggs": {"a." * 16: {"max": {"field": "x"}}}}, "an aggregation with 16 dots"),
        ("POST /public/_search", aggregation("composite", sources=[{"a." * 16: {}}]), "a source with 16 dots"),
        ("POST /public/_search", aggregation("composite", sources=[{"a": {"odd": {}}}]), "the source `odd`"),
        ("POST /public/_search", {"runtime_mappings": LOOKUP}, "looks up another index"),
        ("POST /public/_search", {"sort": {"x": ["asc"]}}, "not an order or an object"),
        ("PUT /public/_mapping", {"runtime": LOOKUP}, "`target_index`, which can reach"),
        ("PUT /public/_settings", {"index.default_pipeline": "x"}, "`index.default_pipeline`, which can reach"),
        ("GET /-public/_search", "", "only leaves some out"),
    ],
)
def test_a_part_that_is_not_understood_is_named_and_refused_where_fields_are_masked(line, body, doubt):
    assert doubt in plan(line, body, FieldMasks()).doubt
    assert doubt in plan(line, body).leak


def test_a_search_touches_what_it_can_return():
    assert plan("GET /people/_search").touches == set(FIELDS.values())
    assert plan("POST /people/_search", aggregation("max", field="salary")).touches == {"salary"}
    assert plan("POST /people/_search", aggregation("top_hits")).touches == set(FIELDS.values())
    assert not plan("GET /people/_count").touches


@pytest.mark.parametrize(
    ("line", "body", "reason"),
    [
        ("POST /_search", '{"query":{},"quer\\u0079":{}}', "same key twice"),
        ("POST /_search", '{"a":' * 201 + "1" + "}" * 201, "more than 200 deep"),
        ("POST /_search", '{"a":' + "[" * 5000, "more than 200 deep"),
        ("POST /_search", "{/* */}", "not valid JSON"),
        ("GET /_search?q=a&q=b", "", "same parameter twice"),
        ("POST /_msearch", "\n{}\n{}\n", "a line for its header"),
        ("POST /_bulk", '{"index":{"_index":"a"}}\n\n{}\n', "must follow"),
        ("POST /_bulk", lines(*({"delete": {"_index": f"i{n}"}} for n in range(501))), "at most 500"),
        ("POST /_search", '{"size":NaN}', "it has NaN"),
        ("POST /_msearch", lines({"index": "public", "indices": "vault"}, {}), "both `index` and `indices`"),
        ("POST /public/_bulk", lines({"delete": {}, "index": {"_index": "vault"}}), "an object with one of"),
        ("POST /public/_bulk", lines({"upsert": {}}, {}), "an object with one of"),
        ("POST /_bulk", lines({"delete": {"_id": "1"}}), "names no index"),
        ("POST /public/_bulk", lines({"delete": {"_index": ["vault"]}}), "names no index"),
    ],
    ids=range(14),
)
def test_bad_input_is_named(line, body, reason):
    with pytest.raises(Refused, match=reason):
        plan(line, body)


def test_only_json_is_read_and_a_semicolon_starts_no_parameter():
    with pytest.raises(Refused, match="as JSON"):
        plan("POST /_search", "{}", media="application/yaml")
    request = Request("GET", "/people/_search", "size=1;q=D*")
    assert ";" not in ParsedRequest(None, request, endpoint_of(request)).serialise().query


@pytest.mark.slow
def test_json_is_written_as_it_was_read_and_no_shape_is_a_fault():
    assert (
        dump(requests.load(b'\xef\xbb\xbf{"a": [1.10, 1e400, "\\ud800"]}\r\n'), ensure_ascii=True).decode()
        == '{"a":[1.10,1e400,"\\ud800"]}'
    )
    chance = random.Random(7)

    def spoiled(value):
        if chance.random() < 0.15:
            return chance.choice([None, 1, "x", True, [], {}, [value], {"x": value}])
        if isinstance(value, dict):
            return {key: spoiled(item) for key, item in value.items()}
        return [spoiled(item) for item in value] if isinstance(value, list) else value

    read = 0
    for line, body in [case for case in LEAKS if isinstance(case[1], dict)] * 5:
        try:
            read += bool(plan(line, json.dumps(spoiled(body))).layouts)
        except Refused as refusal:
            assert refusal.code == "malformed"
    assert read > 200


def test_a_query_string_never_hides_a_field():
    chance = random.Random(7)
    pieces = ["city:", "salary:", "a", "*", " ", '"', "(", ")", "-", "\\", "/", "^2", "[1 TO 2]", " OR "]
    for _ in range(5000):
        text = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        if (named := fields_in(text)) is not None and "salary:" in "".join(text.split('"')[::2]):
            assert any(name and name.endswith("salary") for name in named), text


FILTERABLE = replace(MASKS, filterable=frozenset(FIELDS.values()))


@pytest.mark.parametrize("body", FILTERING, ids=range(len(FILTERING)))
def test_filter_lifts_a_refusal_for_its_own_kinds(body):
    refused, allowed = (plan("POST /people/_search", body, fields) for fields in (MASKS, FILTERABLE))
    assert refused.leak and not refused.exposes and not allowed.leak and allowed.filters == refused.filters
    others = replace(MASKS, filterable=FILTERABLE.filterable - {min(allowed.filters)})
    assert plan("POST /people/_search", body, others).leak


@pytest.mark.parametrize("body", EXPOSING, ids=range(len(EXPOSING)))
def test_filter_lets_no_value_out(body):
    planned = plan("POST /people/_search", body, FILTERABLE)
    assert planned.leak and planned.exposes
