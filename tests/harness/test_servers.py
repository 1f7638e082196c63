"""The harness's servers behave as the other tests assume, with no bastion involved."""

import base64
import hashlib
import tomllib

import httpx
import pytest
from joserfc import jwt
from joserfc.jwk import KeySet

from tests.harness.askpass import run_asking
from tests.harness.bastion import POLICY, toml
from tests.harness.provider import browse
from tests.harness.routes import Routes
from tests.harness.sshd import PASSWORD


def test_sshd_has_its_own_accounts_and_home(sshd):
    done = sshd.client.ssh("deploy@direct", "echo $USER $HOME $PWD")
    assert (done.stdout.decode(), done.stderr) == (f"deploy {sshd.home} {sshd.home}\n", b"")


def test_sshd_takes_a_password(sshd):
    arguments = ["-o", "PubkeyAuthentication=no", "backup@direct", "echo $USER"]
    assert run_asking(sshd.client, arguments, lambda _: PASSWORD).stdout == b"backup\n"


def test_sshd_gives_a_terminal(sshd):
    terminal = Routes(sshd, None).direct.shell(width=90, height=20)
    terminal.type("stty size; exit 3\r")
    terminal.expect("20 90")
    assert terminal.wait() == 3


def test_routes_notice_a_difference(sshd):
    with pytest.raises(AssertionError, match="named route differs"):
        Routes(sshd, None).same(lambda route: route.name)


@pytest.mark.parametrize(("fixture", "in_token"), [("provider", ["ops"]), ("userinfo_provider", None)])
def test_provider_puts_groups_where_asked(request, issuer, fixture, in_token, starts_server):
    provider = request.getfixturevalue(fixture)
    provider.account("harness", groups=["ops"])
    client = provider.identity(issuer.url)
    verifier, callback = "v" * 50, f"{issuer.url}/login/callback"
    query = {
        "client_id": client["client_id"],
        "redirect_uri": callback,
        "response_type": "code",
        "scope": "openid email groups",
        "code_challenge_method": "S256",
        "code_challenge": base64.urlsafe_b64encode(hashlib.sha256(verifier.encode()).digest())[:43].decode(),
    }
    code = browse(httpx.URL(f"{provider.url}/auth", params=query), "harness").url.params["code"]
    form = {"grant_type": "authorization_code", "code": code, "redirect_uri": callback}
    with httpx.Client(base_url=provider.url, trust_env=False) as http:
        secret = (client["client_id"], client["client_secret"])
        tokens = http.post("/token", data=form | {"code_verifier": verifier}, auth=secret).json()
        claims = jwt.decode(tokens["id_token"], KeySet.import_key_set(http.get("/jwks").json())).claims
        userinfo = http.get("/me", headers={"Authorization": f"Bearer {tokens['access_token']}"}).json()
    assert (claims.get("groups"), userinfo["groups"]) == (in_token, ["ops"])


def test_issuer_publishes_the_key_that_it_signs_with(own_issuer):
    own_issuer.rotate()
    keys = KeySet.import_key_set(httpx.get(f"{own_issuer.url}/jwks", trust_env=False).json())
    assert jwt.decode(own_issuer.token("job", ref="main"), keys).claims["ref"] == "main"
    assert own_issuer.fetches == {"/jwks": 1}


def test_dicts_become_toml():
    assert tomllib.loads(toml(POLICY | {"gone": None})) == {"version": 1} | POLICY
