"""Binds what a client keeps, such as a cursor's id, to its user and target, so that no state need be shared."""

import hmac

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESSIV

from bastion.identity.model import Identity


class HandleSigner:
    """The core's side of the contract's `HandleSigner`. Its key is derived from the user and the target."""

    def __init__(self, key: bytes, who: Identity, target: str) -> None:
        owner = ascii(("seal", who.provider, who.subject, who.user, target))
        self._key = hmac.digest(key, owner.encode(), "sha512")

    def sign(self, text: str) -> str:
        return hmac.digest(self._key, ascii(text).encode(), "sha256")[:16].hex()

    def encrypt(self, data: bytes) -> bytes:
        return self._cipher().encrypt(data, None)

    def decrypt(self, encrypted: bytes) -> bytes | None:
        try:
            return self._cipher().decrypt(encrypted, None)
        except (InvalidTag, ValueError):
            return None

    def _cipher(self) -> AESSIV:
        return AESSIV(hmac.digest(self._key, b"\0wrap", "sha512"))
