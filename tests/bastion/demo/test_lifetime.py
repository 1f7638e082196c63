"""Starting, stopping and starting again."""

import re
import signal
import stat
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from tests.harness.daemon import Daemon
from tests.harness.waiting import DEADLINE, until

pytestmark = pytest.mark.slow


def alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def refusal(directory):
    command = [sys.executable, "-m", "bastion", "demo", "--dir", directory]
    done = subprocess.run(command, capture_output=True, text=True, timeout=DEADLINE)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL], ids=lambda n: n.name)
def test_nothing_is_left_running(start_demo, tmp_path, number):
    demo = start_demo(tmp_path / "demo")
    terminal = demo.terminal("web-1")
    terminal.expect("deploy@web-1:~$ ")
    terminal.type("""(trap '' TERM HUP; setsid sh -c 'echo "stray $$ ."; exec sleep 600' &); sleep 600\r""")
    terminal.expect(re.compile(rb"stray (\d+) "))
    processes = [psutil.Process(int(terminal.match[1])), *demo.daemon.family()]
    assert any("serve" in process.cmdline() for process in processes if alive(process))
    data = next(
        Path(word[9:]).parent for p in filter(alive, processes) for word in p.cmdline() if word[:9] == "hba_file="
    )

    demo.daemon.process.send_signal(number)
    status = demo.daemon.process.wait(DEADLINE)
    if number == signal.SIGKILL:
        until(lambda: not any(map(alive, processes)), "everything to end")
    else:
        assert status == 0
        assert not any(map(alive, processes))
        assert demo.daemon.output.endswith("Ctrl-C stops the demo.\n")
        assert "Warning" not in demo.daemon.output
    assert not data.exists()


@pytest.mark.parametrize("sign", ["bastion.toml", "web-1", "known_hosts"])
def test_ctrl_c_while_it_starts(tmp_path, sign, starts_server):
    directory = tmp_path / "demo"
    command = [sys.executable, "-m", "bastion", "demo", "--dir", directory]
    daemon = Daemon(command, tmp_path / "output", (directory / sign).exists)
    processes = daemon.family()
    daemon.process.send_signal(signal.SIGINT)
    assert daemon.process.wait(DEADLINE) == 0
    assert not any(map(alive, processes))
    assert "Traceback" not in daemon.output


def test_it_says_when_the_server_dies(start_demo, tmp_path):
    demo = start_demo(tmp_path / "demo")
    processes = demo.daemon.family()
    next(process for process in processes if "serve" in process.cmdline()).kill()
    assert demo.daemon.process.wait(DEADLINE) == 1
    assert "The server stopped" in demo.daemon.output
    assert not any(map(alive, processes))


def test_it_runs_again_in_an_awkwardly_named_folder(start_demo, tmp_path):
    directory = tmp_path / "Ana's 100% demo"
    first = start_demo(directory, env={"BASTION_DEMO_POSTGRES": str(tmp_path)})
    assert first.ssh("web-1", "echo kept > note").returncode == 0
    assert "already running" in refusal(directory)
    first.close()
    policy = directory / "policy.toml"
    policy.write_text(policy.read_text().replace("keep-customers", "my-rule"))

    again = start_demo(directory)
    assert again.ssh("web-1", "cat note").stdout == "kept\n"
    assert "my-rule" in again.paste(again.printed(" rm ")).stderr
    assert "*" * 14 in again.paste(again.printed("ID_TOKEN", "@bastion-ci")).stdout
    assert "no-mass-changes" in again.paste(again.printed("DELETE FROM")).stderr
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700


def test_without_a_folder_it_leaves_no_files(start_demo):
    demo = start_demo(None)
    assert "*" * 14 in demo.paste(demo.printed("@bastion head")).stdout
    assert demo.daemon.stop() == 0
    assert [path.name for path in demo.scratch.iterdir()] == ["output"]


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    (tmp_path / "bastion.toml").write_text("mine")
    tmp_path.chmod(0o755)
    assert "did not write" in refusal(tmp_path)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o755
    assert "Cannot use" in refusal(tmp_path / "bastion.toml" / "demo")


def test_a_broken_policy_is_explained(tmp_path):
    (tmp_path / ".bastion-demo").touch()
    (tmp_path / "policy.toml").write_text("version = 1\n[[grnat]]\n")
    assert "grnat" in refusal(tmp_path)
