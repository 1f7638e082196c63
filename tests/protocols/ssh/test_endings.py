"""However a session ends, it is finished once, and leaves nothing open."""

import re
from collections import Counter

import psutil

from tests.harness.routes import Routes
from tests.harness.waiting import DEADLINE, until


def test_every_ending_runs_the_finaliser(start_bastion, sshd):
    bastion = start_bastion()
    bastion.auditor = bastion.user("rita")
    routes = Routes(sshd, bastion.user())

    def sockets_and_recordings():
        process = bastion.process
        open_files = [file.path for file in process.open_files() if "recordings" in file.path]
        busy = [found for found in process.net_connections() if found.status != psutil.CONN_LISTEN]
        return open_files + [found for found in busy if found.laddr.port != bastion.http.base_url.port]

    baseline = len(sockets_and_recordings())
    for route in (routes.named, routes.jump):
        for ending in ("exit", "client", "host"):
            process = route.start("echo $PPID; read || while echo; do sleep 0.2; done")
            host_side = psutil.Process(int(process.stdout.readline()))
            if ending == "exit":
                process.stdin.write(b"\n")
            else:
                (process if ending == "client" else host_side).kill()
            assert process.wait(DEADLINE) == {"exit": 0, "client": -9, "host": 255}[ending]
            if ending == "host":
                assert re.search(rb"bastion: .*web-1", process.stderr.read())
    until(lambda: [bool(s["ended"] and s["reason"]) for s in bastion.sessions()] == [True] * 6, "the ends")
    until(lambda: len(bastion.events("session.end")) == 6, "one end for each session")
    assert Counter(end["outcome"] for end in bastion.events("action.end")) == {"ok": 2, "interrupted": 2, "failed": 2}
    until(lambda: len(sockets_and_recordings()) <= baseline, sockets_and_recordings)
    assert "Traceback" not in bastion.log and "Task was destroyed" not in bastion.log


def test_kill_9_loses_no_action_and_the_recording_plays_up_to_the_cut(start_bastion, sshd, remote):
    bastion = start_bastion()
    routes = Routes(sshd, bastion.user())
    terminal = routes.jump.shell()
    terminal.type("echo MARK$((6 * 7))\r")
    terminal.expect("MARK42")
    until(lambda: any(b"MARK42" in data for data in bastion.stored().values()), "the recording to be written")
    commands = [f"touch {remote}/{number}; cat" for number in range(6)]
    for command in commands:
        routes.named.start(command)
    until(lambda: any(remote.iterdir()), "a command to run")
    bastion.kill()
    assert terminal.wait() == 255
    bastion.start()
    bastion.auditor = bastion.user("rita")

    until(lambda: all(session["ended"] for session in bastion.sessions()), "orphans to be closed")
    logged = [event["text"] for event in bastion.events("action")]
    assert {commands[int(path.name)] for path in remote.iterdir()} <= set(logged)
    assert len(logged) == len(set(logged))
    shell = bastion.event("action", text="shell")["session"]
    assert "unknown" in bastion.event("action.end", session=shell)["outcome"]
    assert "MARK42" in bastion.audit("replay", shell, "--text")
    assert bastion.run("audit", "verify").returncode == 0


def test_sigterm_warns_and_drains(start_bastion, sshd):
    bastion = start_bastion({"limits": {"drain": "1s"}})
    routes = Routes(sshd, bastion.user())
    terminals = [route.shell() for route in (routes.named, routes.jump, routes.menu)]
    assert bastion.stop() == 0
    for terminal in terminals:
        terminal.expect("bastion: the bastion is stopping")
        assert terminal.wait() == 255
    assert len(bastion.events("session.end")) == 3
