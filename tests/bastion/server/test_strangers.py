"""Pools and floods on the token listeners, beside a colleague at the same address."""

import os
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from datetime import date

import httpx
import psycopg
import pytest

from tests.harness.https import https_listener, trusting, url_of
from tests.harness.postgres import by_listener, listener, listener_port, token

IMPORT_PROBE = """
import asyncio, sys

def note(event, arguments):
    if event == "import" and asyncio._get_running_loop():
        print("on the loop:", arguments[0], file=sys.stderr, flush=True)

sys.addaudithook(note)
"""


@pytest.fixture
def bastion(start_bastion, postgres):
    limits = {"pending_per_address": 8, "failures_per_minute": 5, "drain": "0s"}
    listen = listener()["listen"] | https_listener()["listen"]
    grant = {"id": "all", "users": ["ana"], "targets": ["shop"], "logins": ["app"]}
    config = {"listen": listen, "limits": limits, "targets": {"shop": postgres.database("").target("app")}}
    return start_bastion(config, {"version": 1, "grant": [grant]})


def attempt(dsn):
    try:
        with psycopg.connect(dsn) as connection:
            return connection.execute("select 'in'").fetchone()[0]
    except psycopg.OperationalError as error:
        return str(error)


def test_a_pool_s_failures_are_told_and_summarised_and_lock_nobody_out(bastion):
    good = by_listener(bastion, "shop", token(bastion.user("ana"), "shop"))
    with ThreadPoolExecutor(20) as pool:
        said = list(pool.map(attempt, [by_listener(bastion, "shop", "bst_old")] * 20))
        assert list(pool.map(attempt, [good] * 20)) == ["in"] * 20
    assert all("not a token of this bastion" in words for words in said)
    assert sum("5 logins from your address failed" in words for words in said) == 15
    with httpx.Client(verify=trusting(bastion), trust_env=False, headers={"Authorization": "Bearer bst_old"}) as http:
        assert [http.get(url_of(bastion, "shop")).status_code for _ in range(6)] == [401] * 5 + [429]
    bastion.stop()
    refusals = bastion.events("refusal")
    assert sum(event.get("count", 1) for event in refusals) == 26 and len(refusals) < 20
    assert "(unknown-token): that is not a token" in bastion.log and "more times" in bastion.log


def test_idle_strangers_give_way_and_are_told_in_the_listener_s_protocol(bastion):
    good = by_listener(bastion, "shop", token(bastion.user("ana"), "shop"))
    with ExitStack() as stack:
        idle = [
            stack.enter_context(socket.create_connection(("127.0.0.1", listener_port(bastion)), 30)) for _ in range(8)
        ]
        assert attempt(good) == "in"
        assert b"C53300\0Mbastion: too many connections are logging in" in idle[0].recv(999)


@pytest.mark.slow
def test_the_first_login_and_the_first_binary_stand_in_import_nothing_slow_on_the_loop(
    start_bastion, postgres, tmp_path
):
    (tmp_path / "sitecustomize.py").write_text(IMPORT_PROBE)
    grant = {"id": "all", "users": ["ana"], "targets": ["shop"], "logins": ["app"]}
    mask = {"id": "born", "targets": ["shop"], "fields": {"people.born": "born"}, "style": "fake"}
    database = postgres.database("create table people as select 1 as id, date '1990-01-02' as born")
    config = listener() | {"targets": {"shop": database.target("app")}}
    bastion = start_bastion(config, {"grant": [grant], "mask": [mask]}, serve=False)
    bastion.env["PYTHONPATH"] = os.pathsep.join(filter(None, (str(tmp_path), bastion.env.get("PYTHONPATH"))))
    bastion.start()
    before = len(bastion.log)
    with psycopg.connect(by_listener(bastion, "shop", token(bastion.user("ana"), "shop"))) as connection:
        assert connection.execute("select born from people", binary=True).fetchone()[0] not in (None, date(1990, 1, 2))
    assert "on the loop: " in bastion.log[:before]
    assert not re.findall(r"on the loop: (psycopg|httpcore|anyio|sqlglot)", bastion.log[before:])
