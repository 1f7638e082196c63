"""The same customers behind each protocol, and a client for each that notes what it was given."""

import json
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from urllib.parse import parse_qs, urlsplit

import psycopg
import pymysql

from tests.harness.people import listed
from tests.harness.samples import cpfs
from tests.harness.waiting import DEADLINE, until

CPFS = cpfs(1200)
SCHEMA = f"""
create table customers (id int primary key, cpf varchar(20), profile json);
create table marks (mark varchar(40), customer int, foreign key (customer) references customers (id){{}});
create table guarded (mark varchar(40), customer int);
insert into customers (id, cpf) values {", ".join(f"({n}, '{each}')" for n, each in enumerate(CPFS))};
"""
TARGETS = ["pg", "my", "web-1", "api"]
_ON = {"groups": ["engineering"], "targets": TARGETS}
_HOLD = {"then": "approve", "approvers": ["privacy"]}
POLICY = {
    "roles": {"auditor": ["security"]},
    "grant": [
        {"id": "data", **_ON, "targets": ["pg", "my", "bare"], "logins": ["app"], "verbs": ["read", "write"]},
        {"id": "hosts", **_ON, "targets": ["web-1"], "logins": ["deploy"]},
        {"id": "calls", **_ON, "targets": ["api"], "verbs": ["read", "write"]},
        {"id": "see", **_ON, "reveal": ["cpf"], "basis": "consent", "on_request": {"approvers": ["privacy"]}},
    ],
    "mask": [
        {"id": "personal", "targets": TARGETS, "detect": ["cpf"]}
        | {"fields": {"customers.cpf": "cpf", "customers.profile.mother": "name"}}
    ],
    "rule": [
        {"id": "tables", "targets": ["pg", "my"], "when": {"verbs": ["insert"], "objects": ["guarded"]}, **_HOLD},
        {"id": "files", "targets": ["web-1"], "when": {"matches": "guarded"}, **_HOLD},
        {"id": "paths", "targets": ["api"], "when": {"objects": ["/guarded"]}, **_HOLD},
        {"id": "bulk", "targets": ["pg", "my", "api"], "when": {"returns": ["cpf"], "more_than": 10}, **_HOLD},
    ],
}


@dataclass
class Given:
    outcome: str
    text: str = ""
    code: str = ""

    @property
    def masked(self):
        return len(re.findall(r"\*{3,}", self.text))

    @property
    def revealed(self):
        return len(re.findall(r"\d{3}\.\d{3}\.\d{3}-\d\d", self.text))


class Sql:
    def __init__(self, connection, database):
        self._connection, self._database = connection, database

    def _run(self, sql, parameters=None):
        cursor = self._connection.cursor()
        try:
            cursor.execute(sql, parameters)
        except (psycopg.Error, pymysql.Error) as error:
            is_ours = re.search("refused by rule|withdrawn", str(error))
            return Given("refused") if is_ours else Given("failed", code=getattr(error, "sqlstate", "") or "23000")
        return Given("ok", str(cursor.fetchall() if cursor.description else ""))

    def read(self, mark, first, count):
        return self._run(f"select cpf from customers where id >= {first} and id < {first + count} /* {mark} */")

    def write(self, mark, place="marks", customer=1):
        return self._run(f"insert into {place} values ('{mark}', %s)", [customer])

    def fail(self, mark):
        return self.write(mark, customer=-1)

    def kept(self, mark):
        return any(self._database.run(f"select 1 from {t} where mark = '{mark}'") for t in ("marks", "guarded"))


class Host:
    def __init__(self, client, home):
        self._client, self._home = client, home
        (home / "customers").write_text("\n".join([*CPFS, ""]))

    def _run(self, command):
        done = self._client.ssh("deploy+web-1@bastion", f"cd {self._home}; {command}")
        outcome = {0: "ok", 1: "failed", 126: "refused", 130: "refused"}[done.returncode]
        return Given(outcome, done.stdout.decode())

    def read(self, mark, first, count):
        return self._run(f"sed -n {first + 1},{first + count}p customers # {mark}")

    def write(self, mark, place="marks"):
        return self._run(f"touch {place}.{mark}")

    def fail(self, mark):
        return self._run(f"touch no/such/{mark}")

    def kept(self, mark):
        return any(self._home.glob(f"*.{mark}"))


class Api:
    def __init__(self, web):
        self.url, self.marks = web.url, set()
        for name in ("customers", "marks", "guarded", "broken"):
            web.script(self._answer, name=name)

    def _answer(self, handler):
        address = urlsplit(handler.path)
        asked = {key: value for key, [value] in parse_qs(address.query).items()}
        if address.path == "/customers":
            found = CPFS[int(asked["first"]) :][: int(asked["count"])]
            handler.reply(json.dumps([{"cpf": each} for each in found]).encode())
            return
        self.marks |= set() if address.path == "/broken" else {asked["mark"]}
        handler.reply(b"{}", status=409 if address.path == "/broken" else 200)


class Http:
    def __init__(self, client, api):
        self._client, self._api = client, api

    def _run(self, method, path, **query):
        answer = self._client.request(method, path, params=query)
        outcome = "ok" if answer.is_success else "refused" if "bastion" in answer.text else "failed"
        return Given(outcome, answer.text if answer.is_success else "")

    def read(self, mark, first, count):
        return self._run("GET", "/customers", first=first, count=count, mark=mark)

    def write(self, mark, place="marks"):
        return self._run("POST", f"/{place}", mark=mark)

    def fail(self, mark):
        return self.write(mark, "broken")

    def kept(self, mark):
        return mark in self._api.marks


def decided(client, dpo, fate, *work):
    """Does what will be held, and ends its request so. Returns that request's id, and what the client was given."""
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(*work)
        [name] = until(lambda: [each["id"] for each in listed(dpo, "requests") if each["state"] == "waiting"])
        if fate == "withdrawn":
            client.verb("revoke", name)
        else:
            dpo.verb({"approved": "approve", "denied": "deny"}[fate], name, "--reason", "said so")
        return name, running.result(DEADLINE)
