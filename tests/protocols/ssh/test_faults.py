"""A recorder with no room stops sessions; an emulator that raises, or a limit on size, does not."""

import os
from contextlib import closing
from pathlib import Path

import pytest

from tests.harness.routes import Routes
from tests.harness.sshd import PROMPT
from tests.harness.waiting import until


@pytest.fixture(scope="module")
def bastion(start_module_bastion, sshd):
    server = start_module_bastion({"targets": {"web-1": {"record": "1KB"}}}, serve=False)
    path = filter(None, (str(Path(__file__).parent / "faults"), server.env.get("PYTHONPATH")))
    server.env |= {"PYTHONPATH": os.pathsep.join(path), "DISK_FULL": str(server.folder / "full")}
    sshd.trust(server.local("ca", "show", "targets"))
    server.start()
    server.auditor = server.user("rita")
    return server


@pytest.fixture
def routes(bastion, sshd):
    with closing(bastion.user()) as client:
        yield Routes(sshd, client)


def ended(bastion, mark):
    return until(lambda: [s for s in bastion.sessions("--search", mark) if s["ended"]], "the session")[0]["id"]


def test_a_full_disk_stops_sessions_and_room_brings_them_back(bastion, routes, remote):
    terminal = routes.jump.shell()
    (bastion.folder / "full").touch()
    try:
        terminal.type("echo UNRECORDED$((6 * 7))\r")
        terminal.expect("No space left")
        assert terminal.wait() != 0
        assert b"UNRECORDED" not in terminal.output
        until(lambda: not bastion.ready(), "/readyz to fail")
        done = routes.named.ssh(f"touch {remote}/ran")
        assert done.returncode != 0 and not (remote / "ran").exists()
        assert done.stderr.startswith(b"bastion: ") and b"No space left" in done.stderr
        # The way back in for whoever must mend it.
        assert bastion.run("sessions").returncode == 0
    finally:
        (bastion.folder / "full").unlink()
    until(bastion.ready, "/readyz to recover")
    assert routes.named.ssh("echo back").stdout == b"back\n"


def test_an_emulator_that_raises_costs_only_a_gap_in_the_transcript(bastion, routes, mark):
    terminal = routes.named.shell()
    for command in (f"echo {mark}", r"printf 'up\033M\n'", "echo AFTER$((6 * 7))"):
        terminal.type(command + "\r")
        terminal.expect(PROMPT)
    terminal.type("exit\r")
    assert terminal.wait() == 0
    session = ended(bastion, mark)
    assert r"up\u001bM" in bastion.audit("replay", session, "--cast")
    # Until the keeper has made the transcript, a replay gives plain lines.
    bastion.event("transcript", session=session)
    transcript = bastion.audit("replay", session, "--text")
    assert "[gap" in transcript and "AFTER42" in transcript


@pytest.mark.parametrize(("options", "whole"), [([], False), (["-tt"], True)])
def test_record_limits_command_output_and_never_a_terminal(bastion, routes, mark, options, whole):
    done = routes.named.ssh(f"echo {mark}; yes | head -n 5000; echo LAST$((6 * 7))", options=options)
    assert b"LAST42" in done.stdout
    assert ("LAST42" in bastion.audit("replay", ended(bastion, mark), "--cast")) == whole
