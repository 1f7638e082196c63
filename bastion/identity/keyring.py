"""A CA's keys as they are kept, and the steps by which one takes over from another.

`NAME` is always the key that signs. During a rotation `NAME.rotation` holds the old key and the new, and the phase is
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
    old: str = field(repr=False)
    new: str = field(repr=False)
    began: float
    # Of the hosts CA: the host key that the new CA certifies, if it is not to certify the present one.
    host: str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Keyring:
    """Private keys, as their files have them."""

    signer: str = field(repr=False)
    rotation: Rotation | None = None

    @property
    def phase(self) -> Phase:
        if self.rotation is None:
            return "steady"
        return "switched" if self.signer == self.rotation.new else "prepared"

    @property
    def trusted(self) -> tuple[str, ...]:
        """In an order that a switch does not change, so that it does not change the files made from it."""
        return (self.rotation.old, self.rotation.new) if self.rotation else (self.signer,)

    def after(self, step: str) -> "Keyring | None":
        """None if this phase has no such step. `prepare` is apart, since it needs a key."""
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
    """One step."""
    if after.signer != before.signer:
        key_map[name] = after.signer.encode()
    elif after.rotation:
        key_map[f"{name}.rotation"] = orjson.dumps(asdict(after.rotation))
    else:
        if before.phase == "switched" and before.rotation and before.rotation.host:
            # It is already the one in use, so this is not the step yet.
            key_map["host"] = before.rotation.host.encode()
        del key_map[f"{name}.rotation"]
