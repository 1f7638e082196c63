import re

# Masking may have starred a part of the line already.
_KEY = re.compile(rb"MOSH CONNECT [\d*]{1,5} ([A-Za-z0-9/+*]{1,22})")
_LONGEST = len("MOSH CONNECT 65535 ") + 22


class MoshKeyMasker:
    """Stars mosh-server's key, which opens a shell that the bastion never sees. It withholds nothing of a stream."""

    def __init__(self) -> None:
        self._tail = b""

    def hide(self, data: bytes) -> bytes:
        tail, self._tail = self._tail, (self._tail + data[-_LONGEST:])[-_LONGEST:]
        # One byte is sought much faster than several.
        if not (b"H" in tail or b"H" in data) or b"MOSH CONNECT " not in (window := tail + data):
            return data
        return _KEY.sub(lambda found: found[0][: -len(found[1])] + b"*" * len(found[1]), window)[len(tail) :]
