"""The connections that detection opens beside a session's own."""

from contextlib import ExitStack, suppress

import pytest

from protocols.contract import Refused
from protocols.sql.detection import samples
from tests.harness import mysql
from tests.harness.waiting import until
from tests.protocols.database.unseen import ERRORS, USERS, Unseen, one, policy, rows


@pytest.mark.sample(2)
def test_mysql_sessions_share_them_and_do_without(mariadb, start_bastion, mark):
    unseen = Unseen(mariadb)
    run = unseen.database.run
    run(f"create user {mark} identified by '{mysql.PASSWORD}'; grant all on {unseen.database.name}.* to {mark}")
    grant = {"id": "all", "users": ["owner"], "targets": ["all"], "logins": [mark]}
    grant["verbs"] = ["read", "write", "admin", "upload"]
    rules = {"grant": [grant], "mask": policy()["mask"][:1]}
    bastion = start_bastion(mysql.listener() | {"targets": {"all": unseen.database.target(mark)}}, rules, users=USERS)
    way = unseen.way(bastion, bastion.user("owner"), "all")

    def connections():
        return run(f"select count(*) from information_schema.processlist where user = '{mark}'")[0][0]

    with ExitStack() as stack:
        for _ in range(6):
            assert rows(stack.enter_context(way.connect()), "select name from products") == [("Blue Kettle",)]
        until(lambda: connections() <= 8, "the samples' connections to close")
        session, piece = stack.enter_context(way.connect()), "select left(c3, 6) from payments limit 1"
        assert rows(session, piece) == [("***",)]
        run(f"alter user {mark} account lock")
        own = one(session, "select connection_id()")
        shared = f"select id from information_schema.processlist where user = '{mark}' and id <> {own}"
        for (each,) in run(shared):
            with suppress(*ERRORS):
                run(f"kill {each}")
        assert rows(session, piece) == [("***",)]
        run(f"alter user {mark} account unlock")
    until(lambda: connections() == 0, "the shared connections to close")

    run(f"alter user {mark} with max_user_connections 1")
    with way.connect() as session:
        assert rows(session, "select upper(name), city, id + 1 from customers where id = 1") == [("***", "Recife", 2)]
    until(lambda: len(bastion.events("session.end")) == 8, "the sessions' ends")
    assert [each for each in bastion.events("refusal") if each["code"] == "login-refused"] == []


def test_a_connection_that_was_waited_for_in_vain_is_not_tried_for_a_while(monkeypatch):
    now, backoff = [0.0], samples.Backoff()
    monkeypatch.setattr(samples, "monotonic", lambda: now[0])
    with suppress(TimeoutError), backoff.attempt():
        now[0] = samples.CONNECT_SECONDS
        raise TimeoutError
    now[0] = 59
    with pytest.raises(Refused), backoff.attempt():
        pass
    now[0] = 61
    with backoff.attempt():
        pass
