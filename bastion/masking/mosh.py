"""The key that mosh-server prints, which opens a shell over UDP that the bastion never sees."""

import re

# Masking may have starred a part of the line already.
_KEY = re.compile(rb"MOSH CONNECT [\d*]{1,5} ([A-Za-z0-9/+*]{1,22})")
_LONGEST = len("MOSH CONNECT 65535 ") + 22


class MoshKeyMasker:
    """Puts stars over the keys in one stream, however it is cut. It withholds nothing."""

    def __init__(self) -> None:
        self._tail = b""

    def hide(self, data: bytes) -> bytes:
        window, start = self._tail + data, len(self._tail)
        self._tail = window[-_LONGEST:]
        if b"MOSH CONNECT " not in window:
            return data
        return _KEY.sub(lambda found: found[0][: -len(found[1])] + b"*" * len(found[1]), window)[start:]
