"""Retries, over a real log and a real receiver, on a clock that the test moves."""

import pytest

from bastion.notify import delivery, sender
from tests.bastion.notify.worker import EVENT
from tests.harness.daemon import free_port
from tests.harness.inbox import PATH, SECRET
from tests.harness.postgres import make_certificate

pytestmark = pytest.mark.sample(2)


def rules(letters):
    return "".join(letter.json["data"].get("rule", "?") for letter in letters)


def test_an_outage_keeps_the_order_backs_off_and_alerts_once(deliver, inbox):
    inbox.answer = lambda letter: 503
    rounds = deliver(inbox.entry())
    rounds.happen("a", "b")
    for _ in range(8):
        standing = rounds.after(delivery.LONGEST_PAUSE)
    assert (standing["state"], standing["waiting"], standing["error"]) == ("failing", 3, "it answered 503")
    rounds.after(30)
    assert rules(inbox.tried) == "a" * 8 and len(rounds.events("alert")) == 1
    assert len({letter.headers["webhook-id"] for letter in inbox.tried}) == 1
    assert len({letter.headers["webhook-timestamp"] for letter in inbox.tried}) == 8

    inbox.answer = lambda letter: 204
    standing = rounds.after(delivery.LONGEST_PAUSE)
    assert rules(inbox.taken) == "ab" and (standing["state"], standing["waiting"]) == ("ok", 0)


def test_retry_after_is_honoured_and_a_clock_set_back_delays_nothing(deliver, inbox):
    inbox.answer = lambda letter: (429, {"Retry-After": "900"}, b"")
    rounds = deliver(inbox.entry())
    rounds.happen("a")
    for seconds, tried in ((0, "a"), (800, "a"), (101, "aa"), (-86400, "aaa")):
        rounds.after(seconds)
        assert rules(inbox.tried) == tried


@pytest.mark.parametrize("status", [400, 500])
def test_a_rejected_message_lets_later_ones_by_and_is_given_up_in_the_end(deliver, inbox, status):
    rejected = {"a", "b"}
    inbox.answer = lambda letter: status if rules([letter]) in rejected else 200
    rounds = deliver(inbox.entry(give_up="1d"))
    rounds.happen("a", "c", "b", "d")
    for _ in range(5):
        standing = rounds.after(5)
    assert rules(inbox.taken) == "cd" and (standing["state"], standing["set_aside"]) == ("failing", 2)

    rejected.remove("b")
    assert rounds.after(3600)["waiting"] == 1 and rules(inbox.taken) == "cdb"
    standing = rounds.after(86400)
    assert (standing["waiting"], standing["dropped"]) == (1, 1)
    assert rounds.after()["waiting"] == 0
    assert [event["event"] for event in rounds.events("notify.drop")] == [inbox.tried[0].headers["webhook-id"]]


def test_with_no_room_to_set_a_message_aside_none_is_lost(deliver, inbox, monkeypatch):
    monkeypatch.setattr(delivery, "MAX_DEFERRED", 1)
    inbox.answer = lambda letter: 500
    rounds = deliver(inbox.entry(events=["request"]))
    rounds.happen("a", "b", "c")
    for _ in range(8):
        standing = rounds.after(3600)
    assert (standing["waiting"], standing["set_aside"]) == (3, 1)
    inbox.answer = lambda letter: 200
    assert rounds.after(3600)["waiting"] == 0 and rules(inbox.taken) == "abc"


def test_no_redirect_and_no_proxy_from_the_environment_is_followed(deliver, inbox, open_inbox, monkeypatch):
    elsewhere = open_inbox()
    for name in ("http_proxy", "all_proxy", "no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "" if name.lower() == "no_proxy" else elsewhere.origin)
    inbox.answer = lambda letter: (307, {"Location": elsewhere.url}, b"")
    assert deliver(inbox.entry()).failure() == "it answered 307, and redirects are not followed"
    assert elsewhere.tried == []


def test_https_is_verified_and_goes_by_the_proxy_that_is_named(deliver, inbox, open_inbox, tmp_path):
    make_certificate(tmp_path)
    secure = open_inbox(tmp_path)
    assert "certificate is not trusted" in deliver(secure.entry()).failure()
    rounds = deliver(secure.entry(ca_file="ca.crt", old_secret=SECRET))
    rounds.run(rounds.send(EVENT))
    assert len(secure.taken[0].headers["webhook-signature"].split()) == 2

    inbox.answer = lambda letter: 403
    assert "proxy refused" in deliver(secure.entry(ca_file="ca.crt", proxy=inbox.origin)).failure()
    assert "in clear" in deliver(inbox.entry(proxy=inbox.origin)).failure()
    assert [letter.path for letter in inbox.tried] == [secure.origin.removeprefix("https://")]


def test_a_failure_is_told_without_the_address(deliver, inbox, monkeypatch):
    rounds = deliver(inbox.entry("slack"))
    inbox.answer = lambda letter: (410, {}, b"channel_is_archived")
    assert rounds.failure() == "it answered 410 (channel_is_archived)"
    inbox.answer = lambda letter: (404, {}, f"Cannot POST {PATH}".encode())
    assert rounds.failure() == "it answered 404"
    assert deliver(inbox.entry(url=f"http://127.0.0.1:{free_port()}{PATH}")).failure() == "connection refused"
    assert deliver(inbox.entry(url={"command": ["echo", PATH]})).failure().startswith("its `url` is unusable: it must")
    inbox.answer = lambda letter: None
    monkeypatch.setattr(sender, "ATTEMPT_SECONDS", 0.05)
    assert "did not answer" in rounds.failure()
