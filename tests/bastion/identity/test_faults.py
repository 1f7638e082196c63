"""Keys that are damaged, a secret that has gone, a directory that errs, and two browsers on one link."""

import asyncio
import re
from contextlib import closing
from unittest.mock import AsyncMock

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from bastion.archive.storage import open_storage
from bastion.base.clock import Clock
from bastion.directory.client import DirectoryClient
from bastion.directory.model import DirectoryError
from bastion.identity import tls
from protocols.contract import Refused
from tests.harness.daemon import free_port
from tests.harness.inside import CLIENT, Inside
from tests.harness.provider import link_in


@pytest.fixture(scope="module")
def inside(tmp_path_factory):
    config = {"identity": {"sso": {"client_secret": {"file": "gone"}}}}
    with closing(Inside(tmp_path_factory.mktemp("inside"), config, {})) as made:
        yield made


def test_a_secret_that_cannot_be_read_is_named_at_sign_in(inside):
    with pytest.raises(Refused, match="the bastion's secret for sso cannot be read"):
        inside.run(inside.services.sign_ins.sso.handle_callback("errand.random.sso", {"code": "x"}))


def test_of_two_browsers_that_come_back_together_only_one_gets_a_code(inside, monkeypatch):
    sign_ins, identity, both = inside.services.sign_ins, inside.login().identity, asyncio.Barrier(2)
    link = re.split("[/?]", link_in(inside.run(sign_ins.start(CLIENT)).prompt))[-1]

    async def vouch(_cookie, _answer):
        await both.wait()
        return identity

    async def race():
        trips = (sign_ins.handle_callback(f"{link}.{browser}.sso", {}) for browser in "ab")
        return await asyncio.gather(*trips, return_exceptions=True)

    monkeypatch.setattr(sign_ins.sso, "handle_callback", vouch)
    assert sorted(type(each).__name__ for each in inside.run(race())) == ["IssuedCode", "Refused"]


def test_a_key_that_goes_missing_is_not_made_anew_under_a_running_server(inside):
    authorities = inside.services.storage.authorities
    before = authorities.public("users")
    (inside.state / "keys/users").unlink()
    with pytest.raises(Refused, match="it is missing"):
        authorities.ring("users", reload=True)
    assert authorities.public("users") == before


def test_a_short_key_encrypts_no_recording(tmp_path):
    (tmp_path / "keys").mkdir(0o700)
    (tmp_path / "keys/recordings").write_bytes(b"short")
    with pytest.raises(Refused, match="recordings is damaged"), open_storage(tmp_path, Clock()):
        pass


def test_a_tls_ca_of_another_kind_is_refused():
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    with pytest.raises(ValueError, match="not on an elliptic curve"):
        tls.key_of(Ed25519PrivateKey.generate().private_bytes(*form).decode())


def test_a_directorys_error_about_one_person_gives_them_no_login(tmp_path, monkeypatch):
    corp = {"url": f"ldaps://127.0.0.1:{free_port()}", "base": "dc=test", "bind_dn": "cn=b", "bind_password": "x"}
    corp["kind"] = "ldap"
    monkeypatch.setattr(DirectoryClient, "ask", AsyncMock(return_value=[DirectoryError("two entries match")]))
    with (
        closing(Inside(tmp_path, {"directory": {"corp": corp}}, {})) as inside,
        pytest.raises(Refused, match="you cannot log in now: two entries match"),
    ):
        inside.login()
