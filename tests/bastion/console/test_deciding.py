"""Forms that are sent twice, late, or against oneself."""

import re

from tests.bastion.console.support import CPF, GROUPS, problem
from tests.harness.waiting import until


def ask(engineer):
    return engineer.submit("/targets", grant="see-cpf", reason="a ticket").url.path


def test_the_same_decision_twice_counts_once_and_is_no_error(bastion, staff, engineer):
    path, dpo = ask(engineer), staff("dpo")
    for decision in ("approve", "revoke"):
        first, second = (dpo.submit(path, decision=decision, reason="so be it") for _ in range(2))
        assert (first.status_code, second.status_code) == (200, 200)
        assert ("already done" in first.text, "already done" in second.text) == (False, True)
    assert len(bastion.events("approval", requester=engineer.name)) == 1


def test_a_decision_that_comes_second_says_so_and_keeps_its_reason(staff, engineer):
    staff("dpo").submit(path := ask(engineer), decision="deny", reason="no")
    late = staff("lead").submit(path, decision="deny", reason="my own words")
    assert "dpo@example.com denied it" in problem(late)
    assert "my own words" in late.text


def test_revoking_someone_elses_grant_needs_a_reason(staff, engineer):
    staff("dpo").submit(path := ask(engineer), decision="approve", reason="yes")
    page = staff("dpo").submit(path, decision="revoke")
    assert 'aria-invalid="true"' in page.text
    assert 'data-state="approved"' in page.text


def test_a_form_of_an_earlier_login_comes_back_undone(staff, engineer):
    page = staff("dpo").submit(ask(engineer), csrf="earlier", decision="approve", reason="typed with care")
    assert (page.status_code, "nothing was done" in problem(page)) == (403, True)
    assert ">typed with care</textarea>" in page.text
    assert 'data-state="waiting"' in page.text


def test_a_form_that_outlives_its_login_is_kept_masked_and_shown_once(engineer, subject):
    engineer.submit("/sign-out")
    engineer.submit("/targets", grant="see-cpf", reason=f"about {CPF}", basis="consent")
    page = engineer.sign_in(subject, "/targets")
    assert (page.status_code, "nothing was done" in problem(page)) == (200, True)
    assert f">about {'*' * 14}</textarea>" in page.text
    assert "nothing was done" not in engineer.get("/targets").text
    for damaged in ("x", "eJwDAAAAAAE", "eJyLjgUAARUAuQ"):
        engineer.cookies.set("bastion-unsent", damaged)
        assert engineer.get("/targets").status_code == 200


def test_a_command_that_has_finished_cannot_be_revoked(staff, client, subject, session_of):
    held, dpo = client.start("ssh", "deploy+web-1@bastion", "echo restart"), staff("dpo")
    wanted = rf'href="(/requests/\w+)">\s*<span class="grow"><span><strong>{subject}@'
    path = until(lambda: re.search(wanted, dpo.get("/requests").text), "the request")[1]
    dpo.submit(path, decision="approve", reason="yes")
    assert held.stdout.read() == b"restart\n"
    session_of()
    assert 'value="revoke"' not in dpo.get(path).text
    page = dpo.submit(path, decision="revoke", reason="too late")
    assert "has run" in problem(page)
    assert 'data-state="used"' in page.text


def test_an_administrator_is_asked_before_locking_themself(staff, visit, monkeypatch):
    monkeypatch.setitem(GROUPS, "hasty", ["platform"])
    hasty = visit("hasty")
    assert "Lock yourself?" in hasty.submit("/locks", user="Hasty@example.com", reason="a slip").text
    assert hasty.signed_in
    page = hasty.submit("/locks", user=hasty.name, confirmed=hasty.name, reason="a lost laptop")
    assert "You have locked yourself" in page.text
    assert not hasty.signed_in
    for words in ("The lock is lifted", "nothing more was done"):
        assert words in staff("admin").submit("/locks/lift", name=hasty.name).text


def test_emergency_access_that_was_given_up_and_then_denied_was_still_withdrawn(staff, engineer):
    path = engineer.submit("/targets", grant="break-glass", reason="an outage").url.path
    engineer.submit(path, decision="revoke")
    page = staff("dpo").submit(path, decision="deny", reason="there was none")
    assert f"<strong>{engineer.name}</strong> withdrew it" in page.text and "</strong> denied it" in page.text
