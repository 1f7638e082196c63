"""The steps in docs/getting-started/first-server.md work as printed, on free ports and with the tests' sshd."""

import os
import re
import subprocess
import sys

import pytest

from tests.harness.daemon import Daemon, free_port, listening
from tests.harness.waiting import until
from tests.manual.pages import DOCS, ROOT


@pytest.mark.slow
def test_a_new_user_reaches_a_host_and_replays_the_session(start_sshd, tmp_path):
    page = (DOCS / "getting-started/first-server.md").read_text()
    blocks = re.findall(r"(?s)```\w+\n(.*?)```", page)
    _install, init, list_key, show_ca, _on_host, target, grant, start, connect, look = blocks
    host, port, folder = start_sshd(), free_port(), tmp_path / "gateway"
    program = tmp_path / "bastion"
    program.write_text(f'#!/bin/sh\nexec {sys.executable} -m bastion "$@"\n')
    program.chmod(0o755)
    env = {"HOME": str(tmp_path), "PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": str(ROOT)}

    def run(script, cwd=folder):
        done = subprocess.run(["sh", "-ec", script], cwd=cwd, env=env, input="", capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    run(init + list_key + show_ca, tmp_path)
    host.trust((folder / "bastion.pub").read_text())
    settings, policy = folder / "bastion.toml", folder / "policy.toml"
    target = target.replace("web-1.internal:22", host.address).replace("ssh-ed25519 AAAA...", host.host_key)
    settings.write_text(settings.read_text().replace(":2222", f":{port}").replace(":8443", f":{free_port()}") + target)
    policy.write_text(policy.read_text() + grant)

    check, serve = start.splitlines()
    assert "web-1 as deploy: logged in" in run(check)
    command = ["sh", "-c", f"exec {serve}"]
    server = Daemon(command, tmp_path / "log", lambda: listening(port), cwd=folder, env=env)
    try:
        assert run(connect.replace("2222", str(port))).endswith("write to *****************\n")
        sessions, *rest = look.splitlines(keepends=True)
        session = until(lambda: re.search(r"(?m)^(\w+) .* ana +web-1 +deploy", run(sessions)))[1]
        shown = run("".join(rest).replace(" ID ", f" {session} "))
    finally:
        server.kill()
    assert "write to *****************" in shown and "the log verifies" in shown
