"""The policy in docs/protocols/chroma.md, with Chroma's own server and client."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.harness.chroma import COLLECTIONS
from tests.harness.https import by_listener, https_listener, tunnel_url, url_of
from tests.harness.people import People, decide, waiting
from tests.harness.postgres import listener_ca, token
from tests.harness.waiting import DEADLINE

pytestmark = pytest.mark.heavy

PAGE = Path(__file__).parents[2] / "docs/protocols/chroma.md"
USERS = {"ana": ["engineering"], "ivo": ["indexers"], "rita": ["security"]}
CPF = "529.982.247-25"
# Prints what each expression gives, or its error.
SCRIPT = """
import json, os, sys, chromadb
settings = chromadb.Settings(anonymized_telemetry=False, chroma_server_ssl_verify=os.environ["CA"])
client = chromadb.HttpClient(os.environ["URL"], headers={"X-Chroma-Token": os.environ["TOKEN"]}, settings=settings)
notes = client.get_collection("notes", embedding_function=None)
for expression in sys.argv[1:]:
    try:
        print(json.dumps(eval(expression)))
    except Exception as error:
        print(json.dumps(str(error)))
"""


def cpf(number):
    digits = [int(digit) for digit in f"{123456700 + number}"]
    for _ in range(2):
        digits.append(sum(digit * weight for weight, digit in enumerate(reversed(digits), 2)) * 10 % 11 % 10)
    return "{}{}{}.{}{}{}.{}{}{}-{}{}".format(*digits)


@pytest.fixture(scope="module")
def ids(chroma):
    notes = {
        "ids": [f"n{number}" for number in range(12)],
        "embeddings": [[number, 0.5] for number in range(12)],
        "documents": [f"Call {CPF} at ana@example.com", *(f"Call {cpf(number)}" for number in range(11))],
        "metadatas": [{"customer": "Ana Lima", "year": 2020 + number} for number in range(12)],
    }
    salaries = {"ids": ["s"], "embeddings": [[1, 0]], "documents": ["a secret"]}
    return {"notes": chroma.collection("notes", **notes), "salaries": chroma.collection("salaries", **salaries)}


@pytest.fixture(scope="module")
def bastion(start_module_bastion, chroma, ids, tmp_path_factory):
    people = People(tmp_path_factory.mktemp("people"), {"dora": ["dpo"]})
    recipes = re.findall(r"```toml\n(\[\[.*?)```", PAGE.read_text(), re.DOTALL)
    policy = 'version = 1\nroles = { auditor = ["security"] }\n' + "".join(recipes).replace("NOTES_ID", ids["notes"])
    config = https_listener() | people.config | {"targets": {"search": chroma.target()}}
    made = start_module_bastion(config, policy, users=USERS)
    made.auditor, made.dora = made.user("rita"), people.client(made, "dora")
    return made


@pytest.fixture(scope="module")
def run(bastion, chroma):
    def evaluate(user, *expressions, tunnel=False):
        client = bastion.user(user)
        url = tunnel_url(client, "search") if tunnel else url_of(bastion, "search")
        env = {"URL": url, "TOKEN": "none" if tunnel else token(client, "search"), "CA": listener_ca(bastion)}
        return [json.loads(line) for line in chroma.python("-c", SCRIPT, *expressions, **env).splitlines()]

    return evaluate


@pytest.mark.parametrize("tunnel", [False, True])
def test_a_reader_searches_one_collection_and_sees_it_masked(bastion, run, tunnel):
    query, filtered, count, other, listed, added = run(
        "ana",
        "notes.query([[0, 0]], n_results=1)",
        "notes.get(where={'year': 2021})['ids']",
        "notes.count()",
        "client.get_collection('salaries')",
        "client.list_collections()",
        "notes.add(['x'], [[1, 1]])",
        tunnel=tunnel,
    )
    assert query["documents"] == [[f"Call {'*' * 14} at {'*' * 15}"]] and query["distances"] == [[0.25]]
    assert query["metadatas"] == [[{"customer": "***", "year": 2020}]]
    assert (filtered, count) == (["n1"], 12)
    assert all("bastion: no grant allows" in refusal for refusal in (other, listed, added))
    assert [path for path, data in bastion.stored().items() if CPF.encode() in data or b"Ana Lima" in data] == []


def test_a_masked_value_cannot_be_guessed_at(run):
    *guesses, vectors = run(
        "ana",
        "notes.get(where_document={'$contains': '529'})",
        "notes.query([[0, 0]], where_document={'$regex': '^Call 5'})",
        "notes.get(where={'$and': [{'year': 2020}, {'customer': 'Ana Lima'}]})",
        "notes.get(where={'#document': {'$contains': '529'}})",
        "notes.peek(1)",
    )
    assert all("refused by rule no-guessing" in guess for guess in guesses) and "no-vectors" in vectors


def test_other_spellings_get_no_further(bastion, chroma, ids):
    notes, salaries = (f"{COLLECTIONS}/{ids[name]}" for name in ("notes", "salaries"))
    elsewhere = f"/api/v2/tenants/any/databases/other/collections/{ids['salaries'].replace('-', '')}/get"
    assert "a secret" in chroma.http.post(elsewhere, json={}).text
    with by_listener(bastion, bastion.user("ana"), "search") as http:
        for path in (elsewhere, f"{salaries}/get", f"{notes}/../{ids['salaries']}/get", f"{notes}/search"):
            assert http.post(path, json={}).status_code == 403
        assert http.post(f"{salaries}/get/collections/{ids['notes']}/get", json={}).status_code == 404
        for body in (
            '{"where_documen\\u0074"\n:\n{"$contains": "529"}}',
            '{"where": {"cus\\u0074omer": "Ana Lima"}}',
            '{"include": [{"embeddings": null}]}',
        ):
            assert "refused by rule" in http.post(f"{notes}/get", content=body).text


@pytest.mark.parametrize("expression", ["notes.get()", "notes.query([[0, 0]], n_results=12)"])
def test_a_bulk_read_is_held(bastion, run, expression):
    with ThreadPoolExecutor(1) as pool:
        reading = pool.submit(run, "ana", expression)
        decide(bastion.dora, "deny")
        assert "bastion: " in reading.result(DEADLINE)[0]


def test_an_indexer_writes_but_cannot_read_and_a_delete_waits(bastion, chroma, ids, run):
    def count():
        return chroma.http.get(f"{COLLECTIONS}/{ids['notes']}/count").json()

    steps = (
        "notes.add(['x'], [[99, 1]], documents=['word ' * 300_000])",
        "notes.get()",
        "notes.delete(['x']) and None",
    )
    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(run, "ivo", *steps)
        waiting(bastion.dora)
        assert count() == 13
        decide(bastion.dora)
        added, read, deleted = writing.result(DEADLINE)
    assert added is deleted is None and "no grant allows" in read and count() == 12
