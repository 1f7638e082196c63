"""A real PostgreSQL holds the state, and the way to it fails."""

import secrets
from contextlib import closing

import pytest

from tests.faults.levers import echoed
from tests.harness.https import by_listener
from tests.harness.postgres import PASSWORD, url
from tests.harness.sockets import Relay
from tests.harness.waiting import DEADLINE, until


@pytest.mark.parametrize("how", ["refuses", pytest.param("says nothing", marks=pytest.mark.slow)])
def test_a_database_that_is_out_of_reach(start_rigged, postgres, web, tmp_path, how):
    database = postgres.database()

    def reachable(whether):
        if how == "says nothing":
            line.resume() if whether else line.outward.clear()
        else:
            postgres.maintenance.run(f"alter database {database.name} allow_connections {whether}")
            cut = f"select pg_terminate_backend(pid) from pg_stat_activity where datname = '{database.name}'"
            postgres.maintenance.run(f"{cut} and not {whether}")

    with closing(Relay(postgres.port)) as line:
        given = {
            "database": url(line.port, "app", PASSWORD, database.name, sslmode="disable"),
            "key": secrets.token_hex(),
        }
        for name, text in given.items():
            (tmp_path / name).touch(0o600)
            (tmp_path / name).write_text(text)
        with closing(start_rigged({"storage": {name: {"file": tmp_path / name} for name in given}})) as bastion:
            ana, bastion.auditor = bastion.user("ana"), bastion.user("rita")
            shared = ["-S", ana.home / "master", "web-1@bastion"]
            session = ana.start("ssh", "-M", *shared, "cat")
            assert echoed(session, "before")
            api = by_listener(bastion, ana, "api")

            reachable(False)
            until(lambda: "the database is out of reach" in bastion.http.get("/readyz").text, "/readyz to fail")
            assert echoed(session, "meanwhile")
            write = ana.start("ssh", *shared, "echo journalled")
            assert b"so this waits for up to 20 seconds" in write.stderr.readline()
            assert any(b"echo journalled" in path.read_bytes() for path in bastion.state.glob("journal/*.log"))
            if how == "refuses":
                refused = ana.ssh("web-1@bastion", "echo new")
                assert refused.stdout == b"" and b"database" in refused.stderr
                assert bastion.post_cert(bastion.issuer.token("bruno"), ana.public_key).status_code == 503
                assert api.get(path := web.serving("fine")).status_code == 503
                assert path not in [asked.path for asked in web.asked]
                bastion.levers.elapse(30)
            assert session.wait(DEADLINE) == 255
            assert b"the database has been out of reach for 30 seconds" in session.stderr.read()
            assert write.wait(DEADLINE) != 0 and write.stdout.read() == b""

            reachable(True)
            until(bastion.ready, "/readyz to recover")
            until(lambda: ana.ssh("web-1@bastion", "echo back").stdout == b"back\n", "a login")
            bastion.event("action", text="echo back")
            assert [event["text"] for event in bastion.events("action")][:3] == ["cat", "echo journalled", "echo back"]
            assert "out of reach" in bastion.events("session.end")[0]["reason"]
            assert "ok" in bastion.audit("audit", "verify")
            api.close()
