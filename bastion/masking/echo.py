import re

_LONGEST = 4096
# The most bytes that one character takes, and the most text that an editor draws for it.
ONE_KEY, _LONGEST_ANSWER = 4, 256
# Arrows, function keys and the brackets of a paste.
_KEY_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,16}[@-~]|O.)")
_UNPRINTED = bytes([*range(0x0A), *range(0x0B, 0x20), 0x7F])


class EchoMatcher:
    """Tells the echo of one terminal's keystrokes from its other output.

    Output counts as echo only if the user knows all of its text already: the keys that have not been echoed yet, and
    around them the current line, which some shells draw again at each key.
    """

    def __init__(self) -> None:
        self.last_keys = b""
        """What was just typed. An editor draws it among other text, such as the cursor's position."""
        self._answered = 0
        self._expected = b""
        self._line = b""
        self._pressed = False

    def typed(self, data: bytes) -> None:
        keys = _KEY_SEQUENCE.sub(b"", data[:_LONGEST]).replace(b"\r", b"\n").translate(None, _UNPRINTED)
        self._expected = (self._expected + keys)[:_LONGEST]
        self._pressed = True
        self.last_keys, self._answered = (self.last_keys + keys)[-ONE_KEY:] if keys.strip(b"\n") else b"", 0

    def is_echo(self, text: bytes) -> bool:
        """Whether this, the next visible output, is echo and nothing else."""
        pressed, self._pressed = self._pressed, False
        self._answered += len(text)
        if self._answered > _LONGEST_ANSWER:
            self.last_keys = b""
        if len(text) > 2 * _LONGEST:
            self._expected = self._line = b""
            return False
        text = text.translate(None, _UNPRINTED)
        if not text:
            return pressed
        line, expected = self._line, self._expected
        self._line = (line + text).rpartition(b"\n")[2][-_LONGEST:]
        if expected.startswith(text):
            self._expected = expected[len(text) :]
            return True
        # A key that the next output does not echo, as in a password, will never be echoed.
        self._expected = b""
        if not expected:
            return False
        before, keys, after = text.rpartition(expected)
        return bool(keys) and before in line and after in line
