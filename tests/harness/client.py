"""Stock OpenSSH with a home of its own, so that it never sees the real ~/.ssh or agent."""

import os
import subprocess
import sys
from pathlib import Path

from tests.harness.daemon import Daemon
from tests.harness.terminal import Terminal
from tests.harness.waiting import DEADLINE


def make_key(path, kind="ed25519"):
    """Write a key pair, and return the public line."""
    subprocess.run(["ssh-keygen", "-q", "-t", kind, "-N", "", "-C", "", "-f", path], check=True)
    return Path(f"{path}.pub").read_text().strip()


class Client:
    """`hosts` is the Host blocks of its ssh_config. It shows `certificate` once that file exists."""

    def __init__(self, home, hosts, known_hosts, key_kind="ed25519"):
        home.mkdir(parents=True)
        self.home = home
        self.key = home / "key"
        self.public_key = make_key(self.key, key_kind)
        self.certificate = home / "key-cert.pub"
        self.known_hosts = home / "known_hosts"
        self.known_hosts.write_text(known_hosts)
        self.config = home / "ssh_config"
        self.config.write_text(
            f"{hosts}\n"
            "Host *\n"
            f"  IdentityFile {self.key}\n"
            "  IdentitiesOnly yes\n"
            f"  UserKnownHostsFile {self.known_hosts}\n"
            "  GlobalKnownHostsFile /dev/null\n"
            "  StrictHostKeyChecking yes\n"
            "  UpdateHostKeys no\n"
            "  BatchMode yes\n"
            # The default, sntrup761, costs the client a tenth of a second on each connection.
            "  KexAlgorithms ^curve25519-sha256\n"
        )
        self.options = ["-F", str(self.config)]
        self.env = {
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "HOME": str(home),
            "LANG": "C.UTF-8",
            "TERM": "xterm",
            "RSYNC_RSH": f"ssh -F {self.config}",
            "GIT_SSH_COMMAND": f"ssh -F {self.config}",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self._processes = []
        self._terminals = []
        self._daemons = []

    def command(self, program, *arguments):
        options = self.options if program in ("ssh", "scp", "sftp") else []
        return [str(word) for word in (program, *options, *arguments)]

    def run(self, *command, input=b"", env=None, cwd=None, timeout=DEADLINE):
        """Run any client program to its end. Output is bytes."""
        return subprocess.run(
            self.command(*command),
            input=input,
            capture_output=True,
            env=self.env | (env or {}),
            cwd=cwd or self.home,
            timeout=timeout,
            start_new_session=True,
        )

    def ssh(self, *arguments, **options):
        return self.run("ssh", *arguments, **options)

    def verb(self, *words, **options):
        """The text that `ssh bastion VERB` prints. It must succeed."""
        done = self.ssh("bastion", "--", *words, **options)
        assert done.returncode == 0, done.stderr.decode(errors="replace")
        return done.stdout.decode()

    def start(self, *command, env=None, **options):
        """A running program, with unbuffered pipes. `close` ends it."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            self.command(*command),
            env=self.env | (env or {}),
            cwd=self.home,
            bufsize=0,
            start_new_session=True,
            **pipes | options,
        )
        self._processes.append(process)
        return process

    def terminal(self, *command, env=None, **size):
        """A running program on a PTY. `close` ends it."""
        terminal = Terminal(self.command(*command), self.env | (env or {}), self.home, **size)
        self._terminals.append(terminal)
        return terminal

    def agent(self):
        """Start an empty ssh-agent, and return the `env` that names it."""
        path = self.home / f"agent{len(self._daemons)}"
        self._daemons.append(Daemon(["ssh-agent", "-D", "-a", path], self.home / "agent.log", path.exists))
        return {"SSH_AUTH_SOCK": str(path)}

    def close(self):
        """End whatever it started. The client can be used again."""
        while self._processes:
            with self._processes.pop() as process:
                process.kill()
        while self._terminals:
            self._terminals.pop().close()
        while self._daemons:
            self._daemons.pop().stop()
