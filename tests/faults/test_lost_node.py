"""A node loses its disk during an outage of the shared database."""

import json
import secrets
import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from tests.harness.https import by_listener, https_listener
from tests.harness.postgres import PASSWORD, url
from tests.harness.sockets import Line
from tests.harness.waiting import until

pytestmark = pytest.mark.slow
POLICY = {"grant": [{"id": "api", "users": ["ana"], "targets": ["api"], "verbs": ["read", "write"]}]}


def test_every_write_that_reached_the_target_is_in_the_log_and_verify_names_the_node(start_bastion, postgres, web):
    database, key, path = postgres.database(), secrets.token_hex(32), web.serving("fine")
    with closing(Line(postgres.port)) as line, ThreadPoolExecutor() as threads:
        storage = {"database": url(line.port, "app", PASSWORD, database.name, sslmode="disable"), "key": key}
        config = https_listener() | {"targets": {"api": {"protocol": "http", "url": web.url}}, "storage": storage}
        lost = start_bastion(config, POLICY)
        other = start_bastion({"storage": storage | {"database": database.dsn()}}, serve=False)
        name = (lost.state / "node").read_text().strip()
        assert "several nodes need a bucket" in other.run("check").stderr and lost.run("check").returncode == 0

        def written():
            return sum(asked.path == path and asked.method == "POST" for asked in web.asked)

        with by_listener(lost, lost.user("ana"), "api") as api:
            assert api.post(path).status_code == 200
            with line.cut():
                assert api.get(path).status_code == 200
                waiting = threads.submit(api.post, path)
                until(lambda: not lost.ready(), "/readyz to fail")
                assert not waiting.done() and written() == 1
            assert waiting.result().status_code == 200
            assert other.local("audit", "verify").startswith("ok")

            # With no keeper nothing more is sealed, as in the moment before any outage.
            [keeper] = lost.process.children()
            until(lambda: not database.run("select from event_copies"), "the copies to be dropped")
            keeper.suspend()
            for _ in range(20):
                assert api.post(path).status_code == 200
            with line.cut():
                threads.submit(api.post, path)
                until(lambda: not lost.ready(), "/readyz to fail")
                lost.kill()
        shutil.rmtree(lost.state)

    database.run("update nodes set seen = seen - 10e6; delete from relays")
    done = other.run("audit", "verify")
    assert done.returncode == 1 and done.stdout.startswith(f"INCOMPLETE: the node {name} was lost")
    other.local("nodes", "forget", name)
    assert len(other.events("action", text=f"POST {path}")) == written() == 22
    report = json.loads(other.local("audit", "verify", "--json"))
    assert name in report["notes"][0] and not report["problems"]
