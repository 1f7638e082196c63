import hashlib
import socket
from base64 import urlsafe_b64encode

import httpx
import pytest
from anyio.from_thread import start_blocking_portal
from joserfc import jwt
from joserfc.jwk import KeySet

from bastion.demo.provider import DemoProvider

CALLBACK = "http://127.0.0.1:1/login/callback"
VERIFIER = "v" * 43
REQUEST = {
    "client_id": "bastion",
    "redirect_uri": CALLBACK,
    "response_type": "code",
    "code_challenge": urlsafe_b64encode(hashlib.sha256(VERIFIER.encode()).digest()).decode().rstrip("="),
    "code_challenge_method": "S256",
    "state": "a state",
    "nonce": "a nonce",
}


class Flow:
    def __init__(self, provider, http):
        self.provider = provider
        self.http = http

    def authorize(self, query=None, **form):
        form = {"account": "dpo", "password": self.provider.password} | form
        return self.http.post("/authorize", params=REQUEST | (query or {}), data=form)

    def code(self):
        answer = httpx.URL(self.authorize().headers["location"]).params
        assert answer["state"] == "a state"
        return answer["code"]

    def redeem(self, code, secret=None, **form):
        form = {
            "grant_type": "authorization_code",
            "redirect_uri": CALLBACK,
            "code_verifier": VERIFIER,
        } | form
        credentials = ("bastion", secret or self.provider.client_secret)
        return self.http.post("/token", data=form | {"code": code}, auth=credentials)

    def claims(self, token, issuer):
        keys = self.http.get(self.http.get(f"{issuer}/.well-known/openid-configuration").json()["jwks_uri"]).json()
        assert "d" not in keys["keys"][0]
        return jwt.decode(token, KeySet.import_key_set(keys)).claims


@pytest.fixture(scope="module")
def flow():
    listener = socket.create_server(("127.0.0.1", 0))
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    provider = DemoProvider(url, CALLBACK)
    with (
        start_blocking_portal() as portal,
        portal.wrap_async_context_manager(provider.serving(listener)),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as http,
    ):
        yield Flow(provider, http)


def test_a_code_buys_one_token(flow):
    code = flow.code()
    claims = flow.claims(flow.redeem(code).json()["id_token"], "")
    assert (claims["sub"], claims["groups"], claims["nonce"]) == ("dpo", ["privacy"], "a nonce")
    assert flow.redeem(code).json() == {"error": "invalid_grant"}


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"code_verifier": "w" * 43}, "invalid_grant"),
        ({"code_verifier": ""}, "invalid_grant"),
        ({"redirect_uri": CALLBACK + "2"}, "invalid_grant"),
        ({"secret": "guess"}, "invalid_client"),
        ({"grant_type": "password"}, "unsupported_grant_type"),
    ],
)
def test_a_code_alone_buys_nothing(flow, change, error):
    assert flow.redeem(flow.code(), **change).json() == {"error": error}


@pytest.mark.parametrize("password", ["", "guess", "sénha"])
def test_no_code_without_the_password(flow, password):
    page = flow.authorize(password=password)
    assert page.status_code == 403
    assert flow.provider.password not in page.text


@pytest.mark.parametrize("name", ["client_id", "redirect_uri", "code_challenge", "code_challenge_method"])
def test_a_bad_request_is_named_and_not_redirected(flow, name):
    page = flow.authorize({name: ""})
    assert page.status_code == 400
    assert name in page.text


def test_a_job_needs_the_password_too(flow):
    assert flow.http.get("/ci/token").status_code == 401
    token = flow.http.get("/ci/token", headers={"Authorization": f"Bearer {flow.provider.password}"}).text
    assert flow.claims(token, "/ci")["repository"] == "example/shop"
