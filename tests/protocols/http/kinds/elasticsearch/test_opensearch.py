"""opensearch-py and plain HTTP, through a bastion, against OpenSearch."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.harness.https import url_of
from tests.harness.people import decide, waiting
from tests.harness.postgres import listener_ca, token
from tests.protocols.http.kinds.elasticsearch.support import (
    FILTERING,
    KEYWORD,
    PEOPLE,
    PROPERTIES,
    SHOWING,
    aggregation,
    lines,
    secrets_in,
)

pytestmark = pytest.mark.heavy
JSON = {"content-type": "application/json"}
CPF = "529.982.247-25"


@pytest.fixture(scope="module")
def at(opensearch, in_front_of):
    opensearch.index("people", PEOPLE, PROPERTIES, aliases=["clients"])
    opensearch.index("public", {"1": {"text": f"call {CPF}", "cities": ["Natal"], "n": 2**63 - 1}})
    opensearch.index("vault", {"1": {"code": "Natal"}}, {"code": KEYWORD}, aliases=["pub-door"])
    template = {"index_patterns": ["events"], "data_stream": {}}
    opensearch.http.put("/_index_template/events", json=template).raise_for_status()
    with in_front_of(opensearch.url) as setting:
        yield setting


@pytest.fixture(scope="module")
def sdk(at):
    from opensearchpy import OpenSearch

    login, ca = ("ana", token(at.bastion.user("ana"), "search")), str(listener_ca(at.bastion))
    with OpenSearch(url_of(at.bastion, "search"), http_auth=login, ca_certs=ca, http_compress=True, timeout=60) as made:
        yield made


def test_the_sdk_reads_and_writes_and_shows_why_it_may_not(sdk):
    from opensearchpy import AuthorizationException, NotFoundError, helpers

    assert sdk.ping() and sdk.info()["version"]["distribution"] == "opensearch"
    assert helpers.bulk(sdk, ({"_index": "pub-new", "n": n} for n in range(25)), refresh=True) == (25, [])
    assert sorted(hit["_source"]["n"] for hit in helpers.scan(sdk, index="pub-new", size=10)) == list(range(25))
    assert sdk.get(index="public", id="1")["_source"] == {
        "text": "call " + "*" * 14,
        "cities": ["Natal"],
        "n": 2**63 - 1,
    }
    person = sdk.get(index="clients", id="1")["_source"]
    assert person["city"] == "Recife" and person["salary"] is None and not secrets_in(json.dumps(person))
    assert sdk.indices.get_mapping(index="people")["people"]["mappings"]["properties"]["salary"] == {"type": "long"}
    assert sdk.indices.get(index="people")["people"]["mappings"]["properties"]["salary"] == {"type": "long"}
    assert sdk.cat.count(index="people").split()[-1] == "6"
    assert sdk.count(index="people", q="city:Recife AND age:[30 TO 33]")["count"] == 2
    with pytest.raises(AuthorizationException, match="no grant allows admin of public"):
        sdk.indices.delete(index="public")
    with pytest.raises(NotFoundError, match="no such index"):
        sdk.search(index="pub-missing")


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/vault/_search", ""),
        ("/pub-door/_search", ""),
        ("/pub*/_search", ""),
        ("/_search", ""),
        ("/_all/_count", ""),
        ("/people%2Cvault/_search", ""),
        ("/people/_mget", lines({"docs": [{"_id": "1"}, {"_index": "vault", "_id": "1"}]})),
        ("/people/_msearch", lines({}, {}, {"index": ["public", "v*"]}, {})),
        ("/public/_bulk", lines({"index": {}}, {}, {"delete": {"_index": "pub-door", "_id": "1"}})),
        ("/people/_search", lines({"query": {"terms": {"city": {"index": "vault", "id": "1", "path": "code"}}}})),
    ],
)
def test_every_way_to_an_index_needs_its_grant(at, path, body):
    answer = at["ana"].post(path, content=body)
    assert answer.status_code == 403 and " of vault on search" in answer.json()["error"]["reason"]


def test_wildcards_lookups_and_data_streams_reach_what_is_granted(at):
    assert at["ana"].get("/peo*,v*,-vault/_count").json()["count"] == 6
    lookup = {"terms": {"city": {"index": "public", "id": "1", "path": "cities"}}}
    assert at["ana"].post("/people/_count", json={"query": lookup}).json()["count"] == 3
    for _ in range(2):
        assert at["ana"].post("/events/_doc?refresh=true", json={"@timestamp": "2024-01-01"}).status_code == 201
    assert at["ana"].get("/events/_count").json()["count"] == 2
    assert at.bastion.event("action", text="GET /events/_count")["pairs"][0]["object"] == "events"


@pytest.mark.parametrize("body", SHOWING, ids=range(len(SHOWING)))
def test_a_masked_field_stays_masked_wherever_it_comes_out(at, opensearch, body):
    body = body | {"_source": False}
    direct = opensearch.http.post("/people/_search", content=lines(body), headers=JSON)
    assert secrets_in(direct.text.replace("7.65432", "765432"))
    for path, content in (
        ("/clients/_search", lines(body)),
        ("/people/_search?typed_keys=true&pretty", lines(body)),
        ("/_msearch", lines({"index": "public"}, {}, {"index": "people"}, body)),
    ):
        answer = at["ana"].post(path, content=content)
        assert answer.status_code == 200 and '"error"' not in answer.text, answer.text
        assert not secrets_in(answer.text.replace("7.65432", "765432")), answer.text


def test_counts_and_other_fields_are_left_alone(at):
    body = {"sort": ["age"], "aggs": {"document": {"terms": {"field": "document"}}, "a": {"max": {"field": "age"}}}}
    answer = at["ana"].post("/people/_search", json=body).json()
    assert [bucket["doc_count"] for bucket in answer["aggregations"]["document"]["buckets"]] == [1] * 6
    assert answer["aggregations"]["a"]["value"] == 36 and answer["hits"]["hits"][0]["sort"] == [31]


def test_other_ways_to_a_document_are_masked(at):
    ana = at["ana"]
    for answer in (
        ana.get("/people/_source/1"),
        ana.get("/people/_doc/1?stored_fields=everything,number"),
        ana.post("/_mget", json={"docs": [{"_index": "clients", "_id": "1", "stored_fields": ["everything"]}]}),
        ana.post("/people/_update/1?_source=true", json={"doc": {"age": 31}}),
        ana.post("/_bulk", content=lines({"update": {"_index": "people", "_id": "1"}}, {"doc": {}, "_source": True})),
        ana.get("/people/_search?sort=number:desc&docvalue_fields=number", headers={"accept": "application/yaml"}),
    ):
        assert answer.status_code == 200 and "***" in answer.text and not secrets_in(answer.text), answer.text


def test_an_error_does_not_quote_a_masked_field(at, opensearch):
    body = {"query": {"terms": {"age": {"index": "people", "id": "1", "path": "document"}}}}
    assert secrets_in(opensearch.http.post("/people/_search", json=body).text)
    assert at["ana"].post("/people/_search", json=body).status_code == 403
    bad = {"salary": "DOCXQW9"}
    for answer in (
        at["ana"].put("/people/_doc/9", json=bad),
        at["ana"].post("/people/_bulk", content=lines({"index": {}}, bad)),
    ):
        assert "mapper_parsing_exception" in answer.text and not secrets_in(answer.text)


def test_a_searchable_field_is_compared_whole(at):
    for query in ({"term": {"number": "DOCXQW2"}}, {"terms": {"name.keyword": ["Zuleica2 Quixada"]}}):
        assert [
            hit["_id"] for hit in at["ana"].post("/people/_search", json={"query": query}).json()["hits"]["hits"]
        ] == ["2"]
    refused = at["ana"].post("/people/_search", json={"query": {"match": {"name": "Zuleica2"}}})
    assert "use name.keyword" in refused.json()["error"]["reason"]


def test_a_grant_that_reveals_allows_anything_and_opaque_is_masked_whole(at):
    script = {"script_fields": {"x": {"script": "doc['document'].value"}}, "query": {"prefix": {"number": "DOCXQW"}}}
    assert "DOCXQW1" in at["vera"].post("/people/_search", json=script).text
    assert "zuleica1" in at["vera"].get("/people/_termvectors/1?fields=name").text
    assert "DOCXQW1" in at["vera"].post("/people/_search", json=aggregation("terms", field="number")).text
    assert at["adam"].post("/people/_search", json=script).status_code == 403
    assert "not understood" in at["ana"].get("/_nodes/os").text
    assert set(at["adam"].get("/_nodes/os").json()["cluster_name"]) == {"*"}
    assert at["adam"].put("/made", json={"aliases": {"made-too": {}}}).is_success
    assert at["adam"].post("/_reindex", json={"source": {"index": "public"}, "dest": {"index": "made"}}).is_success
    assert at["adam"].delete("/made").is_success


def test_a_point_in_time_is_its_openers_and_stays_masked(at, sdk):
    point = sdk.create_pit(index="clients", keep_alive="1m")["pit_id"]
    body = {"pit": {"id": point}, "sort": ["number"], "size": 2}
    first = sdk.search(body=body)
    assert len(first["hits"]["hits"]) == 2 and not secrets_in(json.dumps(first))
    body = {"pit": {"id": first["pit_id"]}, "sort": ["age"], "search_after": [35]}
    assert [hit["_id"] for hit in sdk.msearch(body=[{}, body])["responses"][0]["hits"]["hits"]] == ["6"]
    assert "not one that you opened" in at["bruno"].post("/_search", json=body).text
    assert sdk.delete_pit(body={"pit_id": [point]})["pits"][0]["successful"]


def test_the_pages_of_a_scroll_are_one_result(at):
    page = at["held"].get("/people/_search?scroll=5m&size=3&sort=number").json()
    more = {"scroll": "5m", "scroll_id": page["_scroll_id"]}
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(at["held"].post, "/_search/scroll", json=more)
        decide(at.approver)
        answer = fetching.result()
    assert len(answer.json()["hits"]["hits"]) == 3 and not secrets_in(answer.text)


def test_an_approval_does_not_cover_an_index_that_came_meanwhile(at, opensearch):
    opensearch.index("pub-held-1", {})
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(at["held"].get, "/pub-held*/_search")
        waiting(at.approver)
        opensearch.index("vault-2", {"1": {"code": "x"}}, aliases=["pub-held-2"])
        decide(at.approver)
        assert "changed while this waited" in searching.result().text


def test_the_sdk_saves_no_document_that_it_read_masked(sdk, opensearch):
    from opensearchpy import AuthorizationException, helpers

    person, text = (sdk.get(index=index, id="1")["_source"] for index in ("people", "public"))
    script = {"script": {"source": "ctx._source.text = params.text", "params": text}}
    for save in (
        lambda: sdk.index(index="clients", id="1", body=person | {"city": "Olinda"}),
        lambda: sdk.index(index="public", id="1", body=text | {"n": 1}),
        lambda: sdk.update(index="people", id="1", body={"doc": {"salary": person["salary"]}}),
        lambda: sdk.update(index="people", id="77", body={"doc": {}, "upsert": person}),
        lambda: sdk.update(index="public", id="1", body=script),
        lambda: sdk.update_by_query(index="public", body=script),
        lambda: helpers.bulk(sdk, [{"_op_type": "update", "_index": "people", "_id": "1", "doc": person}]),
        lambda: helpers.reindex(sdk, "people", "pub-copy"),
    ):
        with pytest.raises(AuthorizationException, match="Write only what you changed"):
            save()
    assert opensearch.http.get("/people/_source/1").json() == PEOPLE["1"]
    assert opensearch.http.get("/public/_source/1").json()["text"] == f"call {CPF}"
    sdk.update(index="people", id="2", body={"doc": {"notes": "likes **tea**"}})
    sdk.update(index="people", id="2", body={"doc": {"salary": None}}, headers={"Bastion-Erase": "salary"})
    assert opensearch.http.get("/people/_source/2").json() == PEOPLE["2"] | {"notes": "likes **tea**", "salary": None}
    sdk.index(index="people", id="2", body=PEOPLE["2"], refresh=True)


def test_nothing_masked_was_stored(at):
    at["ana"].get("/people/_count?q=age:999")
    at.bastion.event("action", text="GET /people/_count?q=age:999")
    found = {path: secrets_in(data.decode("latin-1")) for path, data in at.bastion.stored().items()}
    assert {path: secrets for path, secrets in found.items() if set(secrets) - {"765432"}} == {}


@pytest.mark.parametrize("body", FILTERING, ids=range(len(FILTERING)))
def test_filter_allows_a_search_and_its_values_stay_masked(at, opensearch, body):
    direct = opensearch.http.post("/people/_search", content=lines(body | {"_source": False}), headers=JSON)
    assert secrets_in(direct.text.replace("7.65432", "765432")), direct.text
    assert at["ana"].post("/people/_search", json=body).status_code == 403
    for path in ("/people/_search", "/people/_search?typed_keys=true"):
        answer = at["fern"].post(path, json=body)
        assert answer.json()["hits"]["total"] == direct.json()["hits"]["total"], answer.text
        assert not secrets_in(answer.text.replace("7.65432", "765432")), answer.text


def test_filter_leaves_counts_readable_and_each_page_of_a_scroll_names_it(at):
    ranges = aggregation("range", field="salary", ranges=[{"to": 7654323}, {"from": 7654323}])
    buckets = at["fern"].post("/people/_search", json=ranges).json()["aggregations"]["a"]["buckets"]
    assert [bucket["doc_count"] for bucket in buckets] == [2, 4]
    search = {"size": 4, "query": {"prefix": {"contacts.phone": "P"}}}
    first = at["fern"].post("/people/_search?scroll=1m", json=search).json()
    assert at["fern"].post("/_search/scroll", json={"scroll_id": first["_scroll_id"]}).status_code == 200
    at.bastion.event("action", user="fern", text="POST /_search/scroll", filtered=["phone"])
