"""A real bastion, in front of a stand-in that gives answers in OpenSearch's shapes."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.harness.people import decide, waiting
from tests.protocols.http.kinds.elasticsearch.stand_in import INDICES, StandIn
from tests.protocols.http.kinds.elasticsearch.support import ON, PEOPLE, POLICY, lines, secrets_in


@pytest.fixture(scope="module")
def cluster():
    with closing(StandIn()) as made:
        yield made


@pytest.fixture(scope="module")
def at(cluster, in_front_of):
    with in_front_of(cluster.url) as setting:
        yield setting


def hits(*found):
    return {"hits": {"hits": list(found)}}


def test_masked_values_reach_neither_the_client_nor_the_log(at, cluster):
    body = {
        "query": {"nested": {"path": "contacts", "query": {"term": {"number": "DOCXQW1"}}, "inner_hits": {}}},
        "sort": ["number"],
        "fields": ["*"],
        "highlight": {"fields": {"everything": {}}},
        "aggs": {"document": {"terms": {"field": "number"}}, "b": {"terms": {"field": "salary"}}},
    }
    hit = {"_source": PEOPLE["1"], "sort": ["DOCXQW1"], "fields": {"number": ["DOCXQW1"]}}
    hit |= {
        "highlight": {"everything": ["Zuleica1"]},
        "inner_hits": {"contacts": hits({"_source": {"phone": "PHONEX1"}})},
    }
    groups = {
        "document": {"buckets": [{"key": "DOCXQW1", "doc_count": 3}]},
        "lterms#b": {"buckets": [{"key": 7654321}]},
    }
    cluster.status, cluster.answer = 200, hits(hit) | {"aggregations": groups}
    answer = at["ana"].post("/clients/_search", content=lines(body))
    assert "Recife" in answer.text and '"doc_count": 3' in answer.text and not secrets_in(answer.text)
    assert "DOCXQW1" in cluster.asked[-1]
    assert '"number":"********"' in at.bastion.event("action", text="POST /clients/_search")["arguments"][0]

    cluster.answer = {"took": 1, "responses": [hits({"sort": ["kept"]}), cluster.answer]}
    answer = at["ana"].post("/_msearch", content=lines({"index": "public"}, {}, {"index": "people"}, body))
    assert "kept" in answer.text and "Recife" in answer.text and not secrets_in(answer.text)

    cluster.answer = {"aggregations": {"b\ud800": {"value": 7654321}}}
    odd = lines({"aggs": {"b\ud800": {"max": {"field": "salary"}}}})
    assert at["ana"].post("/people/_search", content=odd).json()["aggregations"] == {"b\ud800": {"value": None}}

    cluster.status, cluster.answer = 400, {"error": {"type": "some_exception", "caused_by": {"reason": "DOCXQW1"}}}
    answer = at["ana"].get("/people/_search")
    assert "some_exception" in answer.text and not secrets_in(answer.text)

    cluster.status, cluster.answer = 200, {"rows": [["DOCXQW1"]]}
    assert at["adam"].get("/_some_plugin").json() == {"rows": [["********"]]}
    assert "must be json" in at["ana"].get("/people/_search?format=yaml").text
    assert not [path for path, data in at.bastion.stored().items() if b"DOCXQW" in data]


def test_an_approval_does_not_cover_an_index_that_came_meanwhile(at, cluster, monkeypatch):
    asked = len(cluster.asked)
    with ThreadPoolExecutor(1) as pool:
        searching = pool.submit(at["held"].get, "/pub-held*/_search")
        waiting(at.approver)
        monkeypatch.setitem(INDICES, "vault", {"aliases": {"pub-held-2": {}}})
        decide(at.approver)
        assert "changed while this waited" in searching.result().text and len(cluster.asked) == asked


def test_a_scroll_is_its_openers_and_is_one_result(at, cluster):
    cluster.status, cluster.answer = 200, {"_scroll_id": "theirs"} | hits(*({"sort": [f"DOCXQW{n}"]} for n in range(3)))
    more = {"scroll_id": at["held"].get("/people/_search?scroll=1m&sort=number").json()["_scroll_id"]}
    for user, body in (("ana", more), ("held", {"scroll_id": "theirs"})):
        answer = at[user].post("/_search/scroll", json=body)
        assert answer.status_code == 403 and "not one that you opened" in answer.json()["error"]["reason"]
    with ThreadPoolExecutor(1) as pool:
        fetching = pool.submit(at["held"].post, "/_search/scroll", json=more)
        decide(at.approver)
        assert fetching.result().status_code == 200 and not secrets_in(fetching.result().text)
    assert cluster.asked[-1] == '{"scroll_id":"theirs"}'


def reason(answer):
    return answer.json()["error"]["reason"]


def test_an_answer_of_another_shape_is_not_passed(at, cluster, monkeypatch):
    cluster.status, cluster.answer = 200, hits({"sort": ["DOCXQW1"]})
    searches = lines({"index": "people"}, {"sort": ["number"]})
    assert "not a list of responses" in reason(at["ana"].post("/_msearch", content=searches))
    monkeypatch.setattr(cluster, "media", "text/plain")
    assert "masked only in JSON" in reason(at["ana"].get("/people/_search?sort=number"))


@pytest.mark.parametrize(
    ("description", "status", "why"),
    [
        ((200, ["people"]), 502, "description of its indices cannot be read"),
        ((200, {"people": {"aliases": 1}}), 502, "description of its indices cannot be read"),
        ((400, {}), 400, "does not take 'people'"),
        ((403, {}), 502, "answered 403 when asked about 'people'; the bastion's account"),
        ((503, {}), 502, "answered 503"),
    ],
)
def test_nothing_is_sent_while_its_indices_are_not_known(at, cluster, monkeypatch, description, status, why):
    monkeypatch.setattr(cluster, "describe", lambda expression: description)
    asked, answer = len(cluster.asked), at["ana"].get("/people/_search")
    assert answer.status_code == status and why in reason(answer) and len(cluster.asked) == asked


def test_a_websocket_is_refused(at):
    assert "no WebSockets" in reason(at["ana"].get("/", headers={"connection": "Upgrade", "upgrade": "websocket"}))


def test_scrolls_and_points_in_time_cannot_be_mixed(at, cluster):
    ana = at["ana"]
    cluster.status, cluster.answer = 200, {"_scroll_id": "theirs"}
    scrolls = [ana.get(f"/{index}/_search?scroll=1m").json()["_scroll_id"] for index in ("public", "people")]
    cluster.answer = {"pit_id": "theirs"}
    points = [ana.post(f"/{index}/_search/point_in_time").json()["pit_id"] for index in ("public", "people")]
    asked = len(cluster.asked)
    for ids in (scrolls, points[0]):
        assert "the id of one scroll" in reason(ana.post("/_search/scroll", json={"scroll_id": ids}))
    assert "not of a point in time" in reason(ana.post("/_search", json={"pit": {"id": scrolls[0]}}))
    both = lines({}, {"pit": {"id": points[0]}}, {}, {"pit": {"id": points[1]}})
    assert "only one point in time" in reason(ana.post("/_msearch", content=both))
    assert len(cluster.asked) == asked


def test_a_scroll_does_not_outlive_the_masks_that_it_was_opened_under(at, cluster):
    cluster.status, cluster.answer = 200, {"_scroll_id": "theirs"} | hits({"sort": ["Recife"]})
    more = {"scroll_id": at["ana"].get("/people/_search?scroll=1m&sort=city").json()["_scroll_id"]}
    assert "Recife" in at["ana"].post("/_search/scroll", json=more).text
    cities = {"id": "cities", **ON, "fields": {"people.city": "city"}}
    at.bastion.reload(policy=POLICY | {"mask": [*POLICY["mask"], cities]})
    try:
        assert "the masks have changed" in reason(at["ana"].post("/_search/scroll", json=more))
    finally:
        at.bastion.reload(policy=POLICY)
