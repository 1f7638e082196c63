"""Binds what a client keeps, such as a cursor's id, to its user and target, so that no state need be shared."""

import hmac

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from bastion.identity.model import Identity


class HandleSigner:
    def __init__(self, key: bytes, who: Identity, target: str) -> None:
        owner = ascii(("seal", who.provider, who.subject, who.user, target))
        self._key = hmac.digest(key, owner.encode(), "sha512")

    def tag(self, text: str) -> str:
        return hmac.digest(self._key, ascii(text).encode(), "sha256")[:16].hex()

    def wrap(self, data: bytes) -> bytes:
        return self._cipher().encrypt(data, None)

    def unwrap(self, wrapped: bytes) -> bytes | None:
        try:
            return self._cipher().decrypt(wrapped, None)
        except (InvalidTag, ValueError):
            return None

    def _cipher(self) -> AESSIV:
        return AESSIV(hmac.digest(self._key, b"\0wrap", "sha512"))
