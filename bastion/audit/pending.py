import hmac
import os

from bastion.store.keys import Keys

_TAG = 32


class PendingEventTagger:
    """The HMAC on each event that waits in the database to be sealed, under a key that the database cannot give.

    Without it, whoever can write the database could have the sealer sign anything, such as the cover for an erasure.
    """

    def __init__(self, keys: Keys) -> None:
        """Blocks."""
        self._key = keys.get_or_create("pending", lambda: os.urandom(32))

    def tag(self, body: bytes) -> bytes:
        return hmac.digest(self._key, body, "sha256") + body

    def untag(self, row: object) -> bytes | None:
        """The event's body, or None unless this installation tagged it."""
        return row[_TAG:] if isinstance(row, bytes) and hmac.compare_digest(self.tag(row[_TAG:]), row) else None
