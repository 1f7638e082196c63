"""Documents that were read masked, on their way back to a stand-in."""

import json
from contextlib import closing

import pytest

from tests.protocols.http.kinds.elasticsearch.planning import plan
from tests.protocols.http.kinds.elasticsearch.stand_in import StandIn
from tests.protocols.http.kinds.elasticsearch.support import PEOPLE, lines

pytestmark = pytest.mark.sample(3)

CPF = "529.982.247-25"
ERASE = {"Bastion-Erase": "salary"}


@pytest.fixture(scope="module")
def cluster():
    with closing(StandIn()) as server:
        yield server


@pytest.fixture(scope="module")
def at(cluster, in_front_of):
    with in_front_of(cluster.url) as setting:
        yield setting


@pytest.fixture
def shown(at, cluster):
    cluster.answer = {"_source": PEOPLE["1"] | {"notes": f"cpf {CPF}"}}
    document = at["ana"].get("/people/_doc/1").json()["_source"]
    cluster.answer, cluster.asked = {}, []
    return document


def action(verb, **options):
    return {verb: {"_index": "people", "_id": "1", **options}}


REPLACING = {
    "index": lambda doc: ("/clients/_doc/1", lines(doc)),
    "commented": lambda doc: ("/people/_doc/1", "/* saved */" + lines(doc)),
    "update": lambda doc: ("/people/_update/1", lines({"doc": doc})),
    "bulk": lambda doc: ("/_bulk", lines(action("index"), {}, action("index"), doc)),
    "bulk-update": lambda doc: ("/_bulk", lines(action("update"), {"doc": doc, "doc_as_upsert": True})),
    "recreated": lambda doc: ("/_bulk", lines(action("delete", _id="5"), action("create", _id="5"), doc)),
    "params": lambda doc: ("/public/_update/1", lines({"script": {"source": "x", "params": doc}})),
    "by-query": lambda doc: ("/public/_update_by_query", lines({"script": {"source": "x", "params": doc}})),
}
ADDING = {
    "post": lambda doc: ("/people/_doc", lines(doc)),
    "create": lambda doc: ("/people/_create/8", lines(doc)),
    "upsert": lambda doc: ("/people/_update/8", lines({"doc": {}, "upsert": doc})),
    "bulk-create": lambda doc: ("/_bulk", lines(action("create", _id="8"), doc)),
}


@pytest.mark.parametrize("way", [*REPLACING, *ADDING])
def test_no_way_of_writing_carries_a_mask_back(at, cluster, shown, way):
    def send(document, **options):
        path, body = (REPLACING | ADDING)[way](document)
        return at["ana"].post(path, content=body, **options)

    for key in ("name", "notes", "contacts"):
        assert "holds a mask" in send({key: shown[key]}).text, key
    if way in REPLACING:
        assert "send the header `Bastion-Erase: salary`" in send({"salary": shown["salary"]}).text
    assert cluster.asked == []
    assert send({"salary": None}, headers=ERASE if way in REPLACING else {}).is_success
    assert send({"name": "Ana Lima", "notes": "**tea**", "city": None}).is_success


def test_a_document_that_is_deleted_and_created_again_is_replaced(at, shown):
    assert at["ana"].delete("/people/_doc/3").is_success
    assert "would become NULL" in at["ana"].put("/people/_create/3", json={"salary": None}).text
    assert at["ana"].put("/people/_create/4", json={"salary": None}).is_success
    assert at["adam"].delete("/people").is_success
    assert "would become NULL" in at["adam"].put("/people/_create/4", json={"salary": None}).text


def test_a_script_is_read_and_a_search_is_no_write(at, shown):
    for source in ("ctx._source.salary = null", "ctx._source['name'] = '***'"):
        assert "in the script" in at["ana"].post("/public/_update/1", json={"script": source}).text
    assert at["ana"].post("/people/_search", json={"query": {"match": {"notes": shown["notes"]}}}).is_success


def test_what_is_not_understood_is_not_put_back_as_it_was_shown(at, cluster):
    cluster.answer = {"description": "lowers the case"}
    pipeline = at["adam"].get("/_ingest/pipeline/lower").json()
    assert "description in the body holds a mask" in at["adam"].put("/_ingest/pipeline/lower", json=pipeline).text
    assert at["adam"].put("/_ingest/pipeline/lower", json=cluster.answer).is_success


EVERY = {"name", "document", "salary", "phone"}


@pytest.mark.parametrize(
    ("line", "body", "kinds"),
    [
        ("POST /people/_update/1", {"doc": {"city": "x"}}, set()),
        ("POST /clients/_update/1", {"doc": {"name": "x", "salary": None}}, {"name", "salary"}),
        ("POST /people/_update/1", {"doc": {"contacts": []}}, {"phone"}),
        ("POST /people/_update/1", {"doc": {"contacts.phone": 1}, "upsert": {"document": 1}}, {"phone", "document"}),
        ("POST /people/_doc", {"city": "x", "name": "y"}, {"name"}),
        ("POST /people/_doc", '{/**/"name": "y"}', EVERY),
        ("PUT /people/_doc/1", {"city": "x"}, EVERY),
        ("PUT /people/_doc/1?op_type=create", {"city": "x"}, set()),
        ("PUT /public/_doc/1", {"name": "x"}, set()),
        (
            "POST /_bulk",
            lines(action("update"), {"doc": {"salary": 1}}, action("create"), {"name": 1}),
            {"salary", "name"},
        ),
        ("POST /_reindex", json.dumps({"source": {"index": "public"}, "dest": {"index": "people"}}), EVERY),
    ],
)
def test_a_write_touches_the_masked_fields_that_it_sets(line, body, kinds):
    assert plan(line, body).touches == kinds
