"""An agent reads by one tool and writes by another."""

import asyncio
import json
import secrets
import sqlite3
from contextlib import closing

import pytest

from tests.harness.https import by_listener, https_listener, trusting
from tests.harness.mcp_client import call, last, post, sdk, text_of
from tests.harness.mcp_server import CPF, NAME

STYLES = ("redact", "partial", "token")
FIELDS = {f"{tool}.{kind}": kind for tool in ("read_file", "sql") for kind in ("name", "salary")}
RECORD = {"name": NAME, "salary": 8100, "note": f"cpf {CPF}", "city": "Recife"}
POLICY = {
    "grant": [{"id": "all", "groups": ["engineering"], "targets": ["*"]}],
    "rule": [{"id": "pay", "targets": ["ruled"], "when": {"touches": ["salary"]}, "then": "deny"}],
    "mask": [
        *({"id": style, "targets": [style], "detect": ["cpf"], "fields": FIELDS, "style": style} for style in STYLES),
        {"id": "detectors", "targets": ["detectors"], "detect": ["cpf"]},
        {"id": "ruled", "targets": ["ruled"], "fields": {"*.salary": "salary"}},
    ],
}
pytestmark = [pytest.mark.filterwarnings("ignore:.*deprecated"), pytest.mark.sample(4)]


@pytest.fixture(scope="module")
def guarded(bastions, mcp_server):
    with bastions() as start:
        targets = dict.fromkeys((*STYLES, "detectors", "ruled"), mcp_server.target())
        server = start({"targets": targets} | https_listener(), POLICY)
        yield server, server.user("ana")


@pytest.fixture
def file(mcp_server):
    return mcp_server.folder / secrets.token_hex(4)


def agent(guarded, target, work, way="http", mode="auto"):
    """Runs `work` with a function that calls a tool, and gives the text of its result and whether it is an error."""

    async def converse():
        async with sdk(way, guarded[1], http, trusting(guarded[0]), mode=mode) as client:

            async def tool(name, meta=None, **arguments):
                result = await client.call_tool(name, arguments, meta=meta)
                return "".join(block.text for block in result.content), result.is_error

            await work(tool)

    with by_listener(*guarded, target) as http:
        asyncio.run(converse())


@pytest.mark.parametrize(
    ("target", "way", "mode"),
    [
        ("redact", "stdio", "legacy"),
        ("partial", "http", "legacy"),
        ("token", "stdio", "auto"),
        ("detectors", "http", "auto"),
    ],
)
def test_a_mask_comes_back_by_no_tool(guarded, file, target, way, mode):
    database = file.with_suffix(".db")
    with closing(sqlite3.connect(database, isolation_level=None)) as direct:
        direct.execute("create table people (id integer primary key, name, salary, note, city)")
        direct.execute("insert into people values (1, ?, ?, ?, ?)", list(RECORD.values()))

    async def work(tool):
        async def refused(name, path, **arguments):
            said, failed = await tool(name, path=path.name, **arguments)
            assert failed and said.startswith("bastion: ") and "Write only what you changed" in said, arguments

        for content in (f"owner {CPF}\ncity Recife\n", CPF, json.dumps(RECORD)):
            file.write_text(content)
            shown, _ = await tool("read_file", path=file.name)
            await refused("write_file", file, content=shown.replace("Recife", "Olinda"))
            assert file.read_text() == content
        assert await tool("grep", path=file.name, text=shown) == ("false", False)
        row = json.loads((await tool("sql", path=database.name, query="select * from people"))[0])
        for key in (key for key in RECORD if row[key] != RECORD[key]):
            literal = "NULL" if row[key] is None else f"'{row[key]}'"
            await refused("update", file, changes={key: row[key]})
            await refused("sql", database, query=f"update people set {key} = {literal}, city = 'Olinda'")
            await refused("sql", database, query=f"replace into people (id, {key}) values (1, {literal})")
        assert (await tool("update", path=file.name, changes={"city": "**Olinda**"})) == ("written", False)
        assert not (await tool("sql", path=database.name, query="update people set id = id * 1, city = 'Olinda'"))[1]

    agent(guarded, target, work, way, mode)
    assert json.loads(file.read_text()) == RECORD | {"city": "**Olinda**"}
    with closing(sqlite3.connect(database)) as direct:
        assert direct.execute("select * from people").fetchall() == [(1, NAME, 8100, f"cpf {CPF}", "Olinda")]


def test_an_erasure_is_spelt_in_the_arguments_or_beside_them(guarded, file):
    erase = {"bastion/erase": ["salary"]}

    async def work(tool):
        for spelling in (erase, {"meta": erase}):
            file.write_text(json.dumps(RECORD))
            await tool("read_file", path=file.name)
            assert (
                '`"bastion/erase": ["salary"]`' in (await tool("update", path=file.name, changes={"salary": None}))[0]
            )
            assert "new_name in the arguments" in (await tool("update", path=file.name, changes={"new_name": "***"}))[0]
            await tool("update", path=file.name, changes={"salary": None}, **spelling)
            assert json.loads(file.read_text()) == RECORD | {"salary": None}

    agent(guarded, "redact", work)
    with by_listener(*guarded, "redact") as http:
        erasing = call("update", path=file.name, changes={"salary": None})
        assert text_of(last(post(http, erasing, bastion_erase="salary"))) == "written"
        assert "must be a list of the keys" in post(http, call("update", meta={"bastion/erase": 1})).text


def test_a_form_is_not_sent_back_with_its_masked_default(guarded, file):
    file.write_text(json.dumps(RECORD))
    with by_listener(*guarded, "redact") as http:
        post(http, call("read_file", path=file.name))
        again = call("confirm")
        again["params"]["inputResponses"] = {"a": {"action": "accept", "content": {"name": "***"}}}
        assert "holds a mask" in text_of(last(post(http, again)))


@pytest.mark.parametrize(
    "changes",
    [
        {"salary": 1},
        {"salary": None},
        {"field": "salary", "value": 1},
        '{"salary": null}',
        "UPDATE t SET a = 1, salary = 2",
        "insert into t (a, salary) values (1, 2)",
    ],
)
def test_writing_a_masked_field_touches_it(guarded, file, changes):
    with by_listener(*guarded, "ruled") as http:
        assert "refused by rule pay" in post(http, call("update", path=file.name, changes=changes)).text
        assert "refused by rule" not in post(http, call("update", path=file.name, changes={"city": None})).text
