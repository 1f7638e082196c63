"""A server that does not answer `reload`, and orders that a child cannot read."""

import pytest

from bastion.server import control, ipc
from tests.harness.bastion import toml


def test_a_server_that_never_answers_is_not_said_to_have_reloaded(tmp_path, monkeypatch):
    monkeypatch.setattr(control, "_WAIT_SECONDS", 0)
    monkeypatch.setattr(control.os, "kill", lambda pid, number: None)
    with control.owning(tmp_path), pytest.raises(control.ControlError, match="the server did not answer"):
        control.reload(tmp_path)


def test_a_worker_does_not_run_on_a_policy_with_a_mistake_but_the_keeper_does(tmp_path):
    mask = {"id": "personal", "targets": ["*"], "detect": ["cfp"]}
    texts = [(toml({"hostnames": ["b"], "listen": {"ssh": "127.0.0.1:2222"}}), toml({"mask": [mask]}))]
    assert ipc.read(tmp_path / "bastion.toml", texts, whole=False).settings.server.hostnames == ("b",)
    with pytest.raises(ValueError, match="unknown kind 'cfp'"):
        ipc.read(tmp_path / "bastion.toml", texts, whole=True)
