"""A CA's keys as they are kept, and the steps by which one takes over from another.

`NAME` is always the key that signs. During a rotation `NAME.rotation` has the old key and the new, and the phase is
whichever of them `NAME` equals. So each step takes effect by replacing or removing one file, and a crash leaves the
phase before it or the phase after.
"""

from dataclasses import asdict, dataclass, field, replace
from typing import Literal

import orjson

from bastion.store.keys import KeyMap

Phase = Literal["steady", "prepared", "switched"]


@dataclass(frozen=True)
class Rotation:
    """The old and the new key of a CA that is being rotated."""

    old: str = field(repr=False)
    new: str = field(repr=False)
    began: float
    # For the hosts CA: the host key that the new CA certifies, if it is not to certify the present one.
    host: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Keyring:
    """A CA's private keys, in the text of their files."""

    signer: str = field(repr=False)
    rotation: Rotation | None = None

    @property
    def phase(self) -> Phase:
        if self.rotation is None:
            return "steady"
        return "switched" if self.signer == self.rotation.new else "prepared"

    @property
    def trusted(self) -> tuple[str, ...]:
        """The trusted keys. A switch keeps their order, so that it does not change the files made from them."""
        return (self.rotation.old, self.rotation.new) if self.rotation else (self.signer,)

    def after(self, step: str) -> "Keyring | None":
        """The keyring after a step, or None if this phase has no such step. `Authorities` does `prepare`."""
        if self.rotation is None:
            return None
        return {
            ("prepared", "switch"): replace(self, signer=self.rotation.new),
            ("prepared", "rollback"): Keyring(self.rotation.old),
            ("switched", "finish"): Keyring(self.rotation.new),
            ("switched", "rollback"): replace(self, signer=self.rotation.old),
        }.get((self.phase, step))


def read(key_map: KeyMap, name: str) -> Keyring:
    """Raises OSError or ValueError."""
    if (stored := key_map.get(name)) is None:
        raise ValueError("it is missing")
    signer = stored.decode()
    if (stored := key_map.get(f"{name}.rotation")) is not None:
        try:
            rotation = Rotation(**orjson.loads(stored))
        except (TypeError, ValueError):
            raise ValueError(f"{name}.rotation is damaged") from None
        # A key that was put there by hand ends the rotation, and is the only one trusted.
        if signer in (rotation.old, rotation.new):
            return Keyring(signer, rotation)
    return Keyring(signer)


def write(key_map: KeyMap, name: str, before: Keyring, after: Keyring) -> None:
    """Stores one step of a rotation."""
    if after.signer != before.signer:
        key_map[name] = after.signer.encode()
    elif after.rotation:
        key_map[f"{name}.rotation"] = orjson.dumps(asdict(after.rotation))
    else:
        if before.phase == "switched" and before.rotation and before.rotation.host:
            # The new host key is already in use, so a crash after this write leaves the phase unchanged.
            key_map["host"] = before.rotation.host.encode()
        del key_map[f"{name}.rotation"]
