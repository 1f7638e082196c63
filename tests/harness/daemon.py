"""A server process that a test owns, and a port for it."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys

import psutil

from tests.harness.waiting import DEADLINE, until


def free_port():
    """A loopback port, left in TIME_WAIT so that the kernel gives it to no other worker for a minute."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
    return address[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def program(name):
    path = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:{sys.prefix}/bin")
    assert path, f"{name} is not installed: `make test` and `make test-slow` install what their tests need"
    return path


def spawn(command, output, **options):
    streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
    return subprocess.Popen(command, start_new_session=True, **streams, **options)


class Daemon:
    """Starts `command` with its output in the file `log`, and returns once `ready()` holds."""

    # False during a test that `make quick` would run.
    allowed = True

    def __init__(self, command, log, ready, *, spawn=spawn, **options):
        assert Daemon.allowed, (
            "a test that starts a server must ask for the fixture `starts_server`, or for one that does"
        )
        self.log = log
        with log.open("ab") as output:
            self.process = spawn(command, output, **options)
        self.pid = self.process.pid
        try:
            until(lambda: not self.running or ready(), lambda: f"{command} to start:\n{self.output}")
            assert self.running, f"{command} exited with {self.process.returncode}:\n{self.output}"
        except BaseException:
            self.kill()
            raise

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def output(self):
        return self.log.read_text(errors="replace")

    def family(self):
        """The process and its descendants."""
        if not self.running:
            return []
        parent = psutil.Process(self.pid)
        return [parent, *parent.children(recursive=True)]

    def stop(self):
        """SIGTERM, and the exit status."""
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(DEADLINE)

    def kill(self):
        """SIGKILL for the process and all its descendants. It returns once they have all closed their files."""
        family = self.family()
        for member in family:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()
        self.process.wait(DEADLINE)
        until(lambda: all(map(_has_exited, family)), "the descendants to exit")


def _has_exited(process):
    try:
        return not process.is_running() or (process.status() == psutil.STATUS_ZOMBIE and process.num_threads() == 1)
    except psutil.NoSuchProcess:
        return True
