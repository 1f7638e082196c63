"""Sign-in by link and code, at the real provider."""

import json

import httpx
import pytest

from tests.harness.askpass import run_asking
from tests.harness.provider import browse, code_on, link_in
from tests.harness.sign_in import Waiting, account, problem_on


def browser():
    return httpx.Client(trust_env=False, timeout=60)


def test_a_person_signs_in_and_is_who_the_provider_says(site, provider):
    subject = account(provider, groups=["engineering", "b"])
    done = site.sign_in(site.client(), subject, "rita@bastion", "whoami --json")
    me = json.loads(done.stdout)
    assert (me["user"], me["provider"], me["subject"]) == (f"{subject}@example.com", "people", subject)
    assert (me["groups"], me["roles"], me["credential"]) == (["b", "engineering"], [], "sign-in")
    assert site.event("login", subject=subject)["client"].startswith("127.0.0.1:")


def test_a_sign_in_goes_straight_on_to_a_host(site, provider):
    assert site.sign_in(site.client(), account(provider), "deploy+web-1@bastion", "echo $USER").stdout == b"deploy\n"


def test_an_opened_link_is_useless_without_its_code_and_there_are_three_tries(site, provider):
    subject, prompts = account(provider), []

    def guess(prompt):
        prompts.append(prompt)
        if len(prompts) == 1:
            assert "127.0.0.1" in browse(link_in(prompt), subject).text
            return ""
        return "AAAA-AAAA"

    done = run_asking(site.client(), ["-o", "NumberOfPasswordPrompts=9", "bastion", "whoami"], guess)
    assert (done.returncode, done.stdout, len(prompts)) == (255, b"", 4)
    assert b"the code was wrong 3 times" in done.stderr
    site.event("refusal", code="sign-in")
    assert not site.events("login", subject=subject)


def test_the_third_try_counts_and_case_and_dashes_do_not(site, provider):
    subject, wrong = account(provider), ["x", "y"]

    def answer(prompt):
        return wrong.pop() if wrong else code_on(browse(link_in(prompt), subject)).lower().replace("-", " ")

    assert subject.encode() in run_asking(site.client(), ["bastion", "whoami"], answer).stdout


def test_a_code_counts_only_in_the_terminal_that_showed_its_link(ana, provider):
    mine, theirs = Waiting(ana), Waiting(ana)
    code_on(browse(mine.link, account(provider)))
    code = code_on(browse(theirs.link, account(provider)))
    status, certificate, errors = mine.type(code)
    assert status != 0 and not certificate and "That is not the code" in errors
    assert theirs.type(code)[0] == 0


def test_a_link_survives_a_preview_and_then_works_once(ana, provider):
    waiting, subject = Waiting(ana), account(provider)
    with browser() as preview:
        assert preview.get(waiting.link).status_code == 303
    code = code_on(browse(waiting.link, subject))
    again = browse(waiting.link, account(provider))
    assert again.status_code == 404 and "expired or has been used" in problem_on(again)
    assert waiting.type(code)[0] == 0
    assert browse(waiting.link, subject).status_code == 404


def test_a_link_and_its_code_expire(site, ana, provider):
    unopened, opened = Waiting(ana), Waiting(ana)
    code = code_on(browse(opened.link, account(provider)))
    with site.clock.shifted(301):
        assert "expired" in problem_on(browse(unopened.link, "nobody"))
        assert opened.type(code)[:2] == (1, "")


def test_neither_link_nor_code_is_stored(site, ana, provider):
    waiting = Waiting(ana)
    code = code_on(browse(waiting.link, account(provider)))
    for secret in (waiting.link.rpartition("/")[2], code, code.replace("-", "")):
        assert not [path for path, data in site.stored().items() if secret.encode() in data]


def test_the_way_back_needs_the_cookie_and_its_state(site, ana):
    link = Waiting(ana).link
    with browser() as mine, browser() as other, browser() as bare:
        sent = mine.get(link)
        other.get(link)
        assert "httponly" in sent.headers["Set-Cookie"].lower()
        query = httpx.URL(sent.headers["Location"]).params
        assert query["code_challenge_method"] == "S256" and query["scope"] == "openid email profile groups"
        for who, state, words in (
            (bare, query["state"], "allow cookies"),
            (other, query["state"], "not started in this browser"),
            (mine, "forgé", "not started in this browser"),
            (mine, "", "not started in this browser"),
        ):
            page = who.get(f"{site.console}/login/callback", params={"code": "any", "state": state})
            assert page.status_code == 400 and words in problem_on(page)
        page = mine.get(f"{site.console}/login/callback", params={"code": "any", "state": query["state"]})
        assert page.status_code == 502 and "invalid_grant" in problem_on(page)
    site.event("refusal", code="state")


def test_the_providers_refusal_is_shown_as_text(site, ana):
    with browser() as mine:
        state = httpx.URL(mine.get(Waiting(ana).link).headers["Location"]).params["state"]
        answer = {"state": state, "error": "access_denied", "error_description": "<script>x</script>"}
        page = mine.get(f"{site.console}/login/callback", params=answer)
    assert "access_denied &lt;script&gt;" in problem_on(page)
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]


def test_hostile_claims_stay_text(site, provider):
    subject = account(provider, email="<img src=x>@example.com", groups=["\x1b]0;owned\x07", "a\r\nroles  admin"])
    pages = []

    def answer(prompt):
        pages.append(browse(link_in(prompt), subject))
        return code_on(pages[0])

    shown = run_asking(site.client(), ["bastion", "whoami"], answer).stdout
    assert "&lt;img src=x&gt;@example.com" in pages[0].text and "<img" not in pages[0].text
    assert b"owned" in shown and not set(shown) & set(b"\x1b\x07\r") and b"\nroles" not in shown


@pytest.mark.parametrize(
    ("claims", "words"),
    [
        ({"email": "a\x1b[2J@example.com"}, "printable"),
        ({"email": "a\u202e@example.com"}, "printable"),
        ({"email": "local:root"}, "administrators"),
        ({"email": None}, "sent no 'email' claim; set `user_claim`"),
        ({"email_verified": False}, "not been verified"),
        ({"groups": [{"id": 1}]}, "not a list of names"),
        ({"groups": None, "_claim_names": {"groups": "s"}, "_claim_sources": {"s": {"endpoint": "x"}}}, "overage"),
    ],
)
def test_claims_that_cannot_be_used_are_named(ana, provider, claims, words):
    page = browse(Waiting(ana).link, account(provider, **claims))
    assert page.status_code == 403 and words in problem_on(page)


def test_a_token_without_email_verified_signs_in(site, provider):
    assert site.sign_in(site.client(), account(provider, email_verified=None), "bastion", "whoami").returncode == 0


def test_a_name_belongs_to_its_first_subject_until_it_is_forgotten(site, provider, ana, whoami):
    first = account(provider)
    name = f"{first}@example.com"
    second = account(provider, email=name.upper())
    owner = site.person(first)
    refused = site.sign_in(site.client(), second, "bastion", "whoami")
    assert refused.returncode == 255 and b"belongs to another account" in refused.stderr
    assert ana.ssh("bastion", "forget", name).returncode != 0
    assert whoami(owner)["subject"] == first

    site.auditor.verb("forget", name)
    assert b"no record of your certificate" in owner.ssh("bastion", "whoami").stderr
    assert whoami(site.person(second))["subject"] == second
    assert site.event("forget", former={"user": name, "provider": "people", "subject": first})["user"] == "rita"
    site.event("refusal", code="name-taken")


def test_a_person_cannot_take_the_name_of_a_job_that_has_never_run(site, provider):
    done = site.sign_in(site.client(), account(provider, email="CI-prod"), "bastion", "whoami")
    assert done.returncode == 255 and b"belongs to another account" in done.stderr
