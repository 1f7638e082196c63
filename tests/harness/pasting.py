"""A shell in a home of its own, where commands are pasted as they are shown."""

import re
import shutil
import sys
from pathlib import Path

from tests.harness.daemon import listening
from tests.harness.provider import link_in
from tests.harness.terminal import Terminal
from tests.harness.waiting import until

_ASKS = re.compile(
    rb"(?P<host>\(yes/no[^)]*\)\? )|(?P<code>type the code that it shows: )|status=(?P<status>\d+)"
    rb"|(?P<prompt>=> |\]> |mysql> |host> |@web-1\S*[$#] )"
)


class Laptop:
    """`code_for(link)` signs in. `at_prompt(command)` gives what to type, ending with an exit, if a prompt shows."""

    def __init__(self, home, code_for, at_prompt):
        self.home, self._code_for, self._at_prompt = home, code_for, at_prompt
        (home / "bin").mkdir(parents=True)
        # ssh finds ~/.ssh by the passwd entry, whatever $HOME says. A later -F replaces this one.
        (home / "ssh_config").write_text(
            f"UserKnownHostsFile {home}/known_hosts\nGlobalKnownHostsFile /dev/null\nIdentityFile {home}/none\n"
        )
        (home / "bin/ssh").write_text(f'#!/bin/sh\nexec {shutil.which("ssh")} -F {home}/ssh_config "$@"\n')
        (home / "bin/ssh").chmod(0o700)
        path = ":".join(dict.fromkeys([str(home / "bin"), str(Path(shutil.which("psql")).parent), "/usr/bin", "/bin"]))
        assert str(Path(sys.executable).parent) not in path.split(":")
        env = {"HOME": str(home), "PATH": path, "TERM": "dumb", "PS1": "", "PAGER": "cat", "LANG": "C.UTF-8"}
        self.shell = Terminal(["bash", "--norc", "--noediting"], env, home, width=200)

    def paste(self, command):
        """What it printed. It must succeed. A tunnel is left running, as it would be in a terminal of its own."""
        start = len(self.shell.output)
        tunnel = re.search(r" -L (\d+):", command)
        self.shell.type(f"{command}{' &' if tunnel else ';'} echo status=$?\n")
        while True:
            before, asked = self.shell.expect(_ASKS), self.shell.match
            if asked["status"]:
                break
            if asked["host"]:
                self.shell.type("yes\n")
            elif asked["code"]:
                self.shell.type(self._code_for(link_in(before.decode())) + "\n")
            elif keys := self._at_prompt(command):
                self.shell.type(keys)
                self.shell.expect(re.compile(rb"status=(?P<status>\d+)"))
                asked = self.shell.match
                break
        printed = self.shell.output[start:].decode()
        assert asked["status"] == b"0", printed
        if tunnel:
            until(lambda: listening(int(tunnel[1])), f"the tunnel of {command}")
        return printed

    def close(self):
        self.shell.type('\x03\nkill $(jobs -p) "$SSH_AGENT_PID"; exit\n')
        try:
            self.shell.wait()
        finally:
            self.shell.close()
