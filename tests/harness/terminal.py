"""A program on a PTY, and what a person would see of it."""

import re

import pexpect
import pyte

from tests.harness.waiting import DEADLINE, until


class Terminal:
    def __init__(self, command, env, cwd, width=100, height=30):
        self.child = pexpect.spawn(command[0], command[1:], env=env, cwd=cwd, dimensions=(height, width))
        self.child.delaybeforesend = None
        self.output = b""
        self._seen = 0

    def _read(self):
        """Take in what has arrived. False once the program has closed its terminal."""
        try:
            while True:
                self.output += self.child.read_nonblocking(65536, timeout=0)
        except pexpect.TIMEOUT:
            return True
        except pexpect.EOF:
            return False

    def type(self, keys):
        self.child.send(keys)

    def expect(self, text, deadline=DEADLINE):
        """Wait for text, or a compiled bytes pattern, after the last match. Returns what came before it."""
        pattern = re.compile(re.escape(text.encode())) if isinstance(text, str) else text

        def missing():
            return f"{pattern.pattern!r} in {self.output[self._seen :][-2000:]!r}"

        def found():
            alive = self._read()
            match = pattern.search(self.output, self._seen)
            assert match or alive, f"the program ended with no {missing()}"
            return match

        self.match = until(found, missing, deadline)
        before, self._seen = self.output[self._seen : self.match.start()], self.match.end()
        return before

    def screen(self):
        """The lines on the screen now."""
        self._read()
        height, width = self.child.getwinsize()
        screen = pyte.Screen(width, height)
        pyte.ByteStream(screen).feed(self.output)
        return "\n".join(line.rstrip() for line in screen.display)

    def resize(self, width, height):
        self.child.setwinsize(height, width)

    def wait(self):
        """The exit status."""
        until(lambda: not self._read() or not self.child.isalive(), lambda: f"the end of {self.output!r}")
        until(lambda: not self.child.isalive(), "the program to exit")
        self._read()
        return self.child.exitstatus

    def close(self):
        self.child.close(force=True)
