"""A home in which `bastion login` runs. It signs in as the provider's account `lia`."""

import re
import sys

from tests.harness.client import Client
from tests.harness.provider import browse, code_on, link_in

BASTION = (sys.executable, "-m", "bastion")


class Laptop(Client):
    def __init__(self, home):
        super().__init__(home, "", "")
        self.folder = home / ".ssh"
        self.config = self.folder / "config"
        self.options = ["-F", str(self.config)]

    def configure(self, content):
        self.folder.mkdir(exist_ok=True)
        self.config.write_bytes(content)

    def files(self):
        return {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}

    def bastion(self, *words):
        return self.run(*BASTION, *words)

    def login(self, *words, first_contact=False):
        terminal = self.terminal(*BASTION, "login", *words)
        if first_contact:
            terminal.expect("continue connecting")
            terminal.type("yes\r")
        terminal.expect(re.compile(rb"/login/[\w-]+\s"))
        terminal.type(code_on(browse(link_in(terminal.output.decode()), "lia")) + "\r")
        assert terminal.wait() == 0, terminal.output
        assert b"Signed in as lia@example.com" in terminal.output
        return terminal.output.decode()
