"""The indices and the policy that these tests share."""

import json

KEYWORD = {"type": "keyword"}
TEXT = {"type": "text", "fields": {"keyword": KEYWORD}}
PROPERTIES = {
    "name": TEXT | {"copy_to": "everything", "fielddata": True},
    "everything": {"type": "text", "store": True, "fielddata": True, "index_prefixes": {}},
    "document": KEYWORD | {"store": True},
    "number": {"type": "alias", "path": "document"},
    "salary": {"type": "long"},
    "city": KEYWORD,
    "age": {"type": "long"},
    "notes": {"type": "text"},
    "contacts": {"type": "nested", "properties": {"phone": KEYWORD, "label": KEYWORD}},
}
# No detector would find any of these, so only the field masks hide them.
PEOPLE = {
    str(n): {
        "name": f"Zuleica{n} Quixada",
        "document": f"DOCXQW{n}",
        "salary": 7654320 + n,
        "city": "Recife" if n % 2 else "Natal",
        "age": 30 + n,
        "notes": "likes tea",
        "contacts": [{"phone": f"PHONEX{n}", "label": "home"}],
    }
    for n in range(1, 7)
}
SECRETS = ("zuleica", "quixada", "docxqw", "phonex", "765432")
FIELDS = {
    "people.name": "name",
    "people.document": "document",
    "people.salary": "salary",
    "people.contacts.phone": "phone",
}
USERS = {name: ["staff"] for name in ("ana", "bruno", "vera", "held", "adam", "fern")} | {"rita": ["security"]}
ON = {"targets": ["search"]}
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [
        {"id": "read", "groups": ["staff"], **ON, "objects": ["people", "pub*", "events"]},
        {"id": "write", "users": ["ana"], **ON, "verbs": ["write"], "objects": ["people", "pub*", "events"]},
        {"id": "all", "users": ["adam"], **ON, "verbs": ["read", "write", "admin", "opaque"]},
        {"id": "see", "users": ["vera"], **ON, "reveal": sorted(FIELDS.values())},
        {"id": "find", "users": ["fern"], **ON, "filter": sorted(FIELDS.values())},
    ],
    "rule": [
        {"id": "many", "users": ["held"], **ON, "when": {"returns": ["document"], "more_than": 4}}
        | {"then": "approve", "approvers": ["dba"]},
        {"id": "review", "users": ["held"], **ON, "when": {"objects": ["pub-held*"]}}
        | {"then": "approve", "approvers": ["dba"]},
    ],
    "mask": [{"id": "people", **ON, "fields": FIELDS, "detect": ["cpf"], "searchable": ["document", "name"]}],
}


def lines(*documents):
    return "".join(json.dumps(document) + "\n" for document in documents)


def secrets_in(text):
    return [secret for secret in SECRETS if secret in text.lower()]


def aggregation(kind, **options):
    return {"size": 0, "aggs": {"a": {kind: options}}}


def _contacts(**more):
    return {"nested": {"path": "contacts", "query": {"match_all": {}}, **more}}


_LEAST = {"min": {"field": "salary"}}
# Each would show a masked value under another key than its own.
SHOWING = [
    {"sort": ["document"]},
    {"sort": [{"number": "desc"}, "age"]},
    {"sort": [{"salary": {"order": "asc", "missing": "_first"}}]},
    {"sort": ["name.keyword", "everything"]},
    {"fields": ["*"]},
    {"docvalue_fields": ["number", "name.keyword", {"field": "sal*"}]},
    {"stored_fields": ["*"]},
    {"collapse": {"field": "number", "inner_hits": {"name": "a.b", "sort": ["salary"], "fields": ["number"]}}},
    {"query": {"term": {"number": "DOCXQW1"}}, "highlight": {"fields": {"*": {"no_match_size": 99}}}},
    {"query": _contacts(inner_hits={})},
    {"query": _contacts(inner_hits={"name": "x", "sort": ["contacts.phone"], "docvalue_fields": ["contacts.*"]})},
    aggregation("terms", field="number"),
    aggregation("terms", field="everything"),
    aggregation("rare_terms", field="salary"),
    aggregation("multi_terms", terms=[{"field": "city"}, {"field": "name.keyword"}]),
    aggregation("composite", sources=[{"x.y": {"terms": {"field": "number"}}}]),
    aggregation("composite", sources=[{"y\ud800": {"terms": {"field": "number"}}}]),
    aggregation("max", field="salary"),
    aggregation("percentiles", field="salary"),
    aggregation("top_hits", sort=["number"], fields=["number"]),
    {"aggs": {"n": {"nested": {"path": "contacts"}, "aggs": {"t": {"top_hits": {}}}}}},
    {"aggs": {"f": {"filters": {"filters": {"a." * 70: {"match_all": {}}}}, "aggs": {"m": _LEAST}}}},
    {"aggs": {"a": {"terms": {"field": "city"}, "aggs": {"doc_count": {"max": {"field": "salary"}}}}}},
    {"aggs": {"A": {"max": {"field": "salary"}}, "a": {"value_count": {"field": "city"}}}},
]

_DOCUMENTS = {"fields": ["*"], "highlight": {"fields": {"*": {}}}}
_BY_ONE = {"field": "salary", "interval": 1}
# Each needs `filter`, and would show a masked value.
FILTERING = [
    {"query": {"prefix": {"number": "DOC"}}, **_DOCUMENTS},
    {"query": {"match": {"name": "quixada"}}, **_DOCUMENTS},
    {"query": {"query_string": {"query": "zuleica*"}}, **_DOCUMENTS},
    {"query": {"range": {"salary": {"gt": 1}}}, "sort": ["salary"], "search_after": [5]},
    {"sort": [{"salary": {"missing": 0, "numeric_type": "long"}}]},
    {"docvalue_fields": [{"field": "salary", "format": "0"}]},
    aggregation("histogram", **_BY_ONE),
    aggregation("variable_width_histogram", field="salary", buckets=3),
    aggregation("terms", field="number", include="DOC.*"),
    aggregation("terms", field="salary", format="0", missing=1),
    aggregation("max", field="salary", missing=1),
    aggregation("weighted_avg", value={"field": "salary"}, weight={"field": "age"}),
    aggregation("matrix_stats", fields=["salary", "age"]),
    aggregation("composite", sources=[{"x": {"histogram": _BY_ONE}}], after={"x": 0}),
    {"query": {"term": {"city": "Natal"}}} | aggregation("significant_terms", field="number", min_doc_count=1),
]
# Each would put a masked value where no mask follows it.
EXPOSING = [
    {"query": {"function_score": {"field_value_factor": {"field": "salary"}}}},
    {"query": {"function_score": {"linear": {"salary": {"origin": 0, "scale": 9999999}}}}},
    {"query": {"rank_feature": {"field": "salary"}}},
    {"query": {"terms": {"city": {"index": "people", "id": "1", "path": "document"}}}},
    {"query": {"prefix": {"number": "DOC"}}, "explain": True},
    {"script_fields": {"x": {"script": "doc['salary']"}}},
    aggregation("histogram", keyed=True, **_BY_ONE),
    aggregation("string_stats", field="number", show_distribution=True),
    {"aggs": {"t": {"terms": {"field": "number"}}, "m": {"max_bucket": {"buckets_path": "t._count"}}}},
]
