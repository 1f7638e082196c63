"""A client goes without a word. PostgreSQL's turn is in `postgres/test_upstream.py`."""

import socket
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import pytest

from tests.harness import mysql
from tests.harness.mysql import sleepers, sleeping
from tests.harness.postgres import token
from tests.harness.waiting import DEADLINE, until

ESTABLISHED, KEEPALIVE = "01", "02"


def test_a_request_is_dropped_upstream_and_not_sent_again(bastion, api, web):
    dropped = threading.Event()

    def wait_for_the_end(handler):
        handler.head("text/plain")
        handler.chunk(b"working\n")
        handler.connection.settimeout(DEADLINE)
        if handler.connection.recv(1) == b"":
            dropped.set()

    with api.stream("POST", path := web.script(wait_for_the_end)) as answer:
        assert next(answer.iter_lines()) == "working"
    assert dropped.wait(DEADLINE)
    action = bastion.event("action", text=f"POST {path}")
    assert bastion.event("action.end", session=action["session"], step=action["step"])["outcome"] == "interrupted"
    assert [asked.path for asked in web.asked].count(path) == 1


def test_a_write_whose_answer_is_lost_is_not_sent_again(api, web):
    # The connection to the target is one that has been used, on which a read would be tried again.
    assert api.get("/").status_code == 200
    path = web.script(lambda handler: handler.connection.shutdown(socket.SHUT_RDWR))
    assert api.post(path, content=b"pay").status_code == httpx.codes.BAD_GATEWAY
    assert [asked.path for asked in web.asked].count(path) == 1


def test_a_silent_connection_is_probed(bastion, api):
    """No packet gets lost on loopback, so this asks the kernel whether it would notice."""
    assert api.get("/").status_code == 200
    port = int(bastion.config["listen"]["https"].rpartition(":")[2])

    def seconds_to_a_probe():
        rows = [line.split() for line in Path("/proc/net/tcp").read_text().splitlines()[1:]]
        timers = [row[5].split(":") for row in rows if row[1].endswith(f":{port:04X}") and row[3] == ESTABLISHED]
        return [int(ticks, 16) / 100 for kind, ticks in timers if kind == KEEPALIVE]

    assert max(until(seconds_to_a_probe, "a keepalive timer", deadline=10)) <= 60


@pytest.mark.slow
def test_a_mysql_query_is_killed_and_its_write_is_not_made(start_bastion, mariadb):
    database = mariadb.database("create table scratch (id int)")
    grant = {"id": "all", "users": ["ana"], "targets": ["db"], "logins": ["app"], "verbs": ["read", "write", "opaque"]}
    bastion = start_bastion(mysql.listener() | {"targets": {"db": database.target()}}, {"grant": [grant]})
    connection = mysql.by_listener(bastion, "db", token(bastion.user("ana"), "db")).connect()
    line, kills = connection._sock, database.run("show global status like 'Com_kill'")[0][1]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(connection.query, "insert into scratch select sleep(1000) as vanished")
        sleeping(database, "vanished")
        line.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        line.shutdown(socket.SHUT_RDWR)
    # MariaDB would notice by itself within five seconds, so it is its count of KILL that shows who ended it.
    until(lambda: not sleepers(database, "vanished"), "the query to end")
    assert bastion.event("action.end")["outcome"] == "interrupted"
    until(lambda: database.run("show global status like 'Com_kill'")[0][1] != kills, "a KILL")
    assert not database.run("select * from scratch")
