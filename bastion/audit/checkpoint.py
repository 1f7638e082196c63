"""Checkpoints, as c2sp.org/tlog-checkpoint and c2sp.org/signed-note define them."""

import base64
import hashlib
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_ED25519 = b"\1"


@dataclass(frozen=True)
class Checkpoint:
    size: int
    root: bytes


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Verifier:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self._key = key
        self._material = _ED25519 + key.public_bytes_raw()
        # Named after its key, which lasts as long as the log does. Host names do not.
        self.origin = "bastion/" + hashlib.sha256(self._material).hexdigest()[:16]
        self.key_id = hashlib.sha256(self.origin.encode() + b"\n" + self._material).digest()[:4]

    def __str__(self) -> str:
        return f"{self.origin}+{self.key_id.hex()}+{_base64(self._material)}"

    def open(self, note: str) -> Checkpoint:
        """Raises ValueError unless this key signed it."""
        body, _, signatures = note.rpartition("\n\n")
        for line in signatures.splitlines():
            name, _, encoded = line.removeprefix("— ").partition(" ")
            signature = base64.b64decode(encoded, validate=True)
            if name == self.origin and signature[:4] == self.key_id:
                try:
                    self._key.verify(signature[4:], (body + "\n").encode())
                except InvalidSignature:
                    break
                _, size, root = body.split("\n")[:3]
                return Checkpoint(int(size), base64.b64decode(root))
        raise ValueError("it is not signed by this log's key")


class Signer:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.verifier = Verifier(key.public_key())

    def sign(self, checkpoint: Checkpoint) -> str:
        origin = self.verifier.origin
        body = f"{origin}\n{checkpoint.size}\n{_base64(checkpoint.root)}\n"
        return f"{body}\n— {origin} {_base64(self.verifier.key_id + self._key.sign(body.encode()))}\n"
