"""Entra's group overage, against a mock of Entra and of Microsoft Graph."""

import asyncio
from contextlib import closing
from pathlib import Path

import pytest

from bastion.base.clock import Clock
from bastion.config.providers import OidcProvider, SamlProvider
from bastion.config.settings import Settings
from bastion.identity import bearer, claims
from bastion.identity.issuer import Issuers
from bastion.identity.web import ProviderHttpClient
from protocols.contract import Refused
from tests.bastion.identity.support import ScriptedProvider
from tests.harness.issuer import AUDIENCE
from tests.harness.sockets import Server, read_all

OID = "0b8e7c1a-3f52-4d69-9a07-6c2d41e5b8f3"
FIRST = f"/v1.0/users/{OID}/transitiveMemberOf?$select=id&$top=999"
SECOND = "/v1.0/next?$skiptoken=2"


def groups(*ids, kind="group"):
    return [{"@odata.type": f"#microsoft.graph.{kind}", "id": name} for name in ids]


@pytest.fixture(scope="module")
def mocks():
    with closing(ScriptedProvider()) as entra, closing(ScriptedProvider()) as elsewhere:
        yield entra, elsewhere


@pytest.fixture
def elsewhere(mocks):
    return mocks[1]


@pytest.fixture
def entra(mocks):
    entra, elsewhere = mocks
    entra.answers = {
        "/token": {"access_token": "app-token"},
        FIRST: {"value": groups("G1") + groups("r1", kind="directoryRole"), "@odata.nextLink": entra.url + SECOND},
        SECOND: {"value": groups("g2")},
    }
    yield entra
    assert not elsewhere.fetches


def present(entra, graph=True, access=None, **more):
    keys = {"client_id": "app", "client_secret": "s", "audience": AUDIENCE, "aliases": {"g1": "dba"}}
    provider = OidcProvider(kind="oidc", issuer=entra.url, graph=graph and {"url": entra.url} | (access or {}), **keys)
    token = entra.token("a", **{"email": "a@example.com", "oid": OID, "_claim_names": {"groups": "s"}} | more)
    settings = Settings(Path("bastion.toml"), None, {"entra": provider}, {})
    return asyncio.run(bearer.present(token, settings, Issuers(Clock()), Clock())).identity


def test_every_page_counts_and_the_tokens_own_address_is_ignored(entra, elsewhere):
    identity = present(entra, _claim_sources={"s": {"endpoint": f"{elsewhere.url}/groups"}})
    assert identity.groups == ("G1", "dba", "g2")
    form = {"grant_type": ["client_credentials"], "client_id": ["app"], "client_secret": ["s"]}
    assert entra.forms[-1] == form | {"scope": [f"{entra.url}/.default"]}


def test_a_token_that_has_its_groups_gets_aliases_without_graph(entra):
    entra.answers.clear()
    assert present(entra, _claim_names=None, groups=["g1"]).groups == ("dba", "g1")


def test_roles_stand_unless_they_are_the_groups_that_were_left_out():
    provider = OidcProvider(kind="oidc", issuer="http://127.0.0.1", client_id="app", groups_claim="roles")
    assert claims.overflowed(provider, {"_claim_names": {"groups": "s"}})
    assert not claims.overflowed(provider, {"_claim_names": {"groups": "s"}, "roles": ["ops"]})


def test_without_graph_the_overage_is_named(entra):
    with pytest.raises(Refused, match=r"group overage.*set `graph`"):
        present(entra, graph=False)


@pytest.mark.parametrize(
    ("answers", "words"),
    [
        ({SECOND: None}, "answered 404"),
        ({SECOND: {"value": "g2"}}, "not a list"),
        ({FIRST: {"value": []}}, "shows no group"),
        ({"/token": {}}, "no access token"),
    ],
)
def test_a_part_of_the_groups_is_never_taken_for_all(entra, answers, words):
    entra.answers |= answers
    with pytest.raises(Refused, match=f"group overage.*{words}"):
        present(entra)


def test_pages_must_end_and_stay_at_graph(entra, elsewhere):
    for link, words in ((elsewhere.url + SECOND, "another address"), (entra.url + SECOND, "more than 100 pages")):
        entra.answers[SECOND] = {"value": [], "@odata.nextLink": link}
        with pytest.raises(Refused, match=words):
            present(entra)


@pytest.mark.parametrize("oid", [None, "../../groups"])
def test_only_an_object_id_goes_into_the_path(entra, oid):
    with pytest.raises(Refused, match="no object id"):
        present(entra, oid=oid)


def test_a_saml_overage_is_resolved_too(entra, elsewhere):
    graph = {"url": entra.url, "token_url": f"{entra.url}/token", "client_id": "app", "client_secret": "s"}
    provider = SamlProvider(kind="saml", metadata_url=entra.url, graph=graph)
    found = {
        "sub": "a",
        "email": "a@example.com",
        "http://schemas.microsoft.com/claims/groups.link": elsewhere.url,
        "http://schemas.microsoft.com/identity/claims/objectidentifier": OID,
    }
    settings = Settings(Path("bastion.toml"), None, {"entra": provider}, {})
    assert asyncio.run(claims.person(settings, "entra", provider, found, Issuers(Clock()))).groups == ("G1", "g2")


def test_a_graph_that_is_silent_or_whose_secret_has_gone_gives_no_login(entra, tmp_path, monkeypatch):
    with pytest.raises(Refused, match="secret for it cannot be read"):
        present(entra, access={"client_secret": {"file": tmp_path / "gone"}})
    monkeypatch.setattr("bastion.identity.graph.SECONDS", 0.01)
    with closing(Server(read_all)) as silent, pytest.raises(Refused, match="no answer in time"):
        present(entra, access={"url": f"http://{silent.address}"})


def test_an_answer_that_only_begins_as_json_is_the_providers_failure():
    def serve(connection):
        connection.recv(65536)
        connection.sendall(b'HTTP/1.0 200 OK\r\n\r\n{"value": [')

    with closing(Server(serve)) as server, pytest.raises(Refused, match=r"the provider at .* failed"):
        asyncio.run(ProviderHttpClient(None).json("GET", f"http://{server.address}/"))
