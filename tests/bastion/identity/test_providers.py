"""Several providers of people at once, each set up in the manner of a real one."""

import json
import re
import time

import pytest

from tests.bastion.identity.support import POLICY
from tests.harness.askpass import run_asking
from tests.harness.provider import browse, code_on, link_in
from tests.harness.sign_in import LENIENT, Waiting, account, problem_on

GRANTS = {"ours": {"groups": ["engineering"]}, "okta": {"groups": ["okta:engineering"]}}
GRANTS |= {"hd": {"groups": ["google:acme.test"]}, "mail": {"users": ["*@acme.test"]}}


@pytest.fixture(scope="module")
def several(start_module_bastion, sshd, issuer, provider, userinfo_provider):
    grants = [{"id": name, "targets": [name], "logins": ["deploy"]} | whom for name, whom in GRANTS.items()]
    bastion = start_module_bastion(policy=POLICY | {"grant": grants, "mask": []}, serve=False)
    console = bastion.console
    identity = {
        "staff": provider.identity(console, default=True),
        "okta": userinfo_provider.identity(console),
        "entra": provider.identity(console, public=True, user_claim="preferred_username", groups_claim="roles"),
        "google": provider.identity(console, groups_claim="hd", claims={"hd": "acme.test"}),
        "direct": {"kind": "oidc", "issuer": issuer.url, "client_id": "app", "audience": "people.test"},
    }
    bastion.configure({"identity": identity, "limits": LENIENT, "targets": dict.fromkeys(GRANTS, sshd.target())})
    bastion.start()
    return bastion


def sign_in(bastion, name, subject, command):
    def answer(prompt):
        return code_on(browse(f"{link_in(prompt)}?provider={name}", subject))

    return run_asking(bastion.client(), ["bastion", command], answer)


def targets(bastion, name, subject):
    return [row["target"] for row in json.loads(sign_in(bastion, name, subject, "ls --json").stdout)]


def test_the_link_offers_each_provider_of_people(several):
    link = Waiting(several.user()).link
    offered = re.findall(r'href="\?provider=(\w+)"', several.http.get(link).text)
    assert offered == ["staff", "okta", "entra", "google", "direct"]
    assert "no such provider" in problem_on(several.http.get(link, params={"provider": "jobs"}))
    assert several.http.get("/login/unknown").status_code == 404


def test_only_the_default_providers_groups_are_taken_as_written(several, provider, userinfo_provider):
    assert targets(several, "staff", account(provider)) == ["ours"]
    assert targets(several, "okta", account(userinfo_provider)) == ["okta"]


def test_the_name_and_groups_may_come_from_other_claims(several, provider):
    subject = account(provider, email=None, email_verified=None, preferred_username="Zoë Example", roles=["ops"])
    me = json.loads(sign_in(several, "entra", subject, "whoami --json").stdout)
    assert (me["user"], me["groups"]) == ("Zoë Example", ["entra:ops"])


def test_a_hosted_domain_works_without_groups(several, provider):
    assert targets(several, "google", account(provider, email="a@acme.test", hd="acme.test", groups=None)) == [
        "hd",
        "mail",
    ]


@pytest.mark.parametrize("domain", [None, "acme.test.example"])
def test_an_address_at_the_domain_is_not_enough(several, provider, domain):
    subject = account(provider, email="b@acme.test", hd=domain)
    assert "'hd' claim" in problem_on(browse(f"{Waiting(several.user()).link}?provider=google", subject))


def test_a_name_belongs_to_its_first_provider(several, provider, userinfo_provider):
    subject = account(provider)
    userinfo_provider.account(subject)
    assert sign_in(several, "staff", subject, "whoami").returncode == 0
    assert b"belongs to another account" in sign_in(several, "okta", subject, "whoami").stderr


def test_a_persons_token_needs_the_audience_and_buys_no_more_time_than_it_has(several, issuer, whoami):
    ends = int(time.time()) + 900
    me = whoami(several.user("p1", aud="people.test", email="p1@example.com", groups=["a"], exp=ends))
    assert (me["user"], me["groups"]) == ("p1@example.com", ["direct:a"])
    assert me["expires"] == time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(ends))
    key = several.client().public_key
    assert several.post_cert(issuer.token("p1", aud="app", email="p1@example.com"), key).status_code == 401
    crowded = issuer.token("p1", aud="people.test", email="p1@example.com", hasgroups=True)
    assert "overage" in several.post_cert(crowded, key).text


def test_check_warns_of_a_group_that_google_cannot_send(start_bastion):
    google = {"kind": "oidc", "issuer": "https://accounts.google.com", "client_id": "app", "groups_claim": "hd"}
    grant = {"id": "g", "groups": ["sre", "acme.test"], "targets": ["web-1"], "logins": ["deploy"]}
    done = start_bastion({"identity": {"google": google}}, {"grant": [grant]}, serve=False).run("check")
    said = done.stdout + done.stderr
    assert done.returncode == 0 and "nobody can be in 'sre': Google sends no groups" in said
    assert "'acme.test'" not in said
