"""Checkpoints, as c2sp.org/tlog-checkpoint and c2sp.org/signed-note define them."""

import base64
import hashlib
import re
from dataclasses import dataclass

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

_ED25519 = b"\1"
LONGEST_NOTE = 256 * 1024


@dataclass(frozen=True)
class Checkpoint:
    """The size and root hash of the log at one moment."""

    size: int
    root: bytes


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Verifier:
    """The log's public key, which checks signed notes."""

    def __init__(self, key: Ed25519PublicKey) -> None:
        self._key = key
        self._material = _ED25519 + key.public_bytes_raw()
        # The log is named after its key, which lasts as long as the log does. Host names do not.
        self.origin = "bastion/" + hashlib.sha256(self._material).hexdigest()[:16]
        self.key_id = hashlib.sha256(self.origin.encode() + b"\n" + self._material).digest()[:4]

    def __str__(self) -> str:
        return f"{self.origin}+{self.key_id.hex()}+{_base64(self._material)}"

    @classmethod
    def parse(cls, line: str) -> "Verifier":
        """Raises ValueError for anything but what `str` gives."""
        found = re.fullmatch(r"[^+\s]+\+[0-9a-f]{8}\+(A[A-Za-z0-9+/]{43})", line)
        if not found:
            raise ValueError("it is not a line like the one that `audit key` prints")
        verifier = cls(Ed25519PublicKey.from_public_bytes(base64.b64decode(found[1])[1:]))
        if str(verifier) != line:
            raise ValueError("its name and id do not match the key in it, so it was mistyped or changed")
        return verifier

    def text_of(self, note: str) -> str:
        """Raises ValueError unless this key signed it. Other signatures, such as a witness's, are passed over."""
        text, blank, signatures = note.rpartition("\n\n")
        if not blank or not signatures.endswith("\n") or len(note) > LONGEST_NOTE:
            raise ValueError("it is not a signed note")
        for line in signatures[:-1].split("\n"):
            found = re.fullmatch(r"— (\S+) ((?:[A-Za-z0-9+/]{4})+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?)", line)
            if not found:
                raise ValueError("it has a line that is not a signature")
            signature = base64.b64decode(found[2])
            if found[1] == self.origin and signature[:4] == self.key_id:
                try:
                    self._key.verify(signature[4:], (text + "\n").encode())
                except InvalidSignature:
                    break
                return text + "\n"
        raise ValueError("it is not signed by this log's key")

    def open(self, note: str) -> Checkpoint:
        """Raises ValueError unless it is a checkpoint that this key signed."""
        found = re.match(r"(.+)\n(0|[1-9][0-9]{0,18})\n([A-Za-z0-9+/]{43}=)\n", self.text_of(note))
        # The key also signs bundles' manifests, whose first line is never the origin.
        if not found or found[1] != self.origin:
            raise ValueError("it is signed, but is not a checkpoint")
        return Checkpoint(int(found[2]), base64.b64decode(found[3]))


class Signer:
    """The log's private key, which signs checkpoints and manifests."""

    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.verifier = Verifier(key.public_key())

    def sign(self, checkpoint: Checkpoint) -> str:
        return self.note(f"{self.verifier.origin}\n{checkpoint.size}\n{_base64(checkpoint.root)}\n")

    def note(self, text: str) -> str:
        return f"{text}\n— {self.verifier.origin} {_base64(self.verifier.key_id + self._key.sign(text.encode()))}\n"
