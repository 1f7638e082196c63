"""A bastion's files and storage, opened in the test's own process."""

import secrets

from bastion.archive.storage import open_storage
from bastion.base.clock import Clock
from bastion.loader import load
from tests.harness.bastion import toml
from tests.harness.history import History

KEY = secrets.token_hex(32)


class Place:
    def __init__(self, folder, **storage):
        folder.mkdir()
        self.path, self.state = folder / "bastion.toml", folder / "state"
        (folder / "policy.toml").write_text("version = 1\n")
        self.configure(**storage)

    def configure(self, **storage):
        self.path.write_text(
            toml({"hostnames": ["127.0.0.1"], "listen": {"ssh": "127.0.0.1:2222"}, "storage": storage})
        )

    def open(self):
        return open_storage(self.state, Clock(), load(self.path)[0].settings)

    def live(self):
        with self.open() as storage:
            History(storage, self.state).session("s1", 1)
            return storage.authorities.public("users")

    def ca(self):
        with self.open() as storage:
            assert storage.recordings.exists("day/s1.1.transcript.json")
            return storage.authorities.public("users")
