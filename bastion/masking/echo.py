"""Recognises the echo of what the user typed.

Output counts as echo only if all the text in it is known to the user already: the keys that are awaited,
and around them the current line, which some shells draw again at each key.
"""

import re

_LONGEST = 4096
# Arrows, function keys and the brackets of a paste.
_KEY_SEQUENCE = re.compile(rb"\x1b(?:\[[0-?]{0,16}[@-~]|O.)")
_UNPRINTED = bytes([*range(0x0A), *range(0x0B, 0x20), 0x7F])


class EchoMatcher:
    def __init__(self) -> None:
        self._awaited = b""
        self._line = b""
        self._pressed = False

    def typed(self, data: bytes) -> None:
        keys = _KEY_SEQUENCE.sub(b"", data[:_LONGEST]).replace(b"\r", b"\n").translate(None, _UNPRINTED)
        self._awaited = (self._awaited + keys)[:_LONGEST]
        self._pressed = True

    def accounts_for(self, text: bytes) -> bool:
        """Whether this, the next visible output, is echo and nothing else."""
        pressed, self._pressed = self._pressed, False
        if len(text) > 2 * _LONGEST:
            self._awaited = self._line = b""
            return False
        text = text.translate(None, _UNPRINTED)
        if not text:
            return pressed
        line, awaited = self._line, self._awaited
        self._line = (line + text).rpartition(b"\n")[2][-_LONGEST:]
        if awaited.startswith(text):
            self._awaited = awaited[len(text) :]
            return True
        # Keys that the next output does not echo, such as a password, never will be.
        self._awaited = b""
        if not awaited:
            return False
        before, keys, after = text.rpartition(awaited)
        return bool(keys) and before in line and after in line
