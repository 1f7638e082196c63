"""A real file system that is small enough to fill, in a mount namespace of its own."""

import errno
import os
import subprocess
from pathlib import Path

import pytest


class SmallDisk:
    """A tmpfs at a bastion's state folder, which only that bastion's commands see. Tests reach it as `path`."""

    def __init__(self, bastion, options="size=24m"):
        bastion.state.mkdir(0o700)
        script = 'mount -t tmpfs -o "mode=700,$1" tmpfs "$0" && echo mounted && exec cat'
        command = ["unshare", "--map-root-user", "--mount", "sh", "-c", script, bastion.state, options]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        if self._holder.stdout.readline() != b"mounted\n":
            self.close()
            pytest.fail("this machine allows no user namespaces")
        self._state = bastion.state
        self._enter = ["nsenter", f"--target={self._holder.pid}", "--user", "--mount", "--preserve-credentials"]
        self.path = Path(f"/proc/{self._holder.pid}/root{bastion.state}")
        stock = bastion.command
        bastion.command = lambda *words: [*self._enter, f"--wd={os.getcwd()}", *stock(*words)]

    @property
    def free(self):
        disk = os.statvfs(self.path)
        return disk.f_bavail * disk.f_frsize

    def fill(self):
        """Takes every free block, as another program would."""
        with (self.path / "filler").open("ab", buffering=0) as file, pytest.raises(OSError) as raised:
            while True:
                file.write(bytes(1 << 16))
        assert raised.value.errno == errno.ENOSPC

    def empty(self):
        (self.path / "filler").unlink()

    def remount_read_only(self):
        subprocess.run([*self._enter, "mount", "-o", "remount,bind,ro", self._state], check=True)

    def close(self):
        self._holder.communicate()
