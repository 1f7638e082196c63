"""Cancel keys, and other secrets that a session shares with other connections."""

import os
from dataclasses import dataclass
from functools import partial

from bastion.gate.session_log import SessionLog
from bastion.identity.model import hashed
from bastion.store import cancel_keys
from bastion.store.database import Store, StoreError
from protocols.contract import Code


@dataclass(frozen=True)
class SharedSecrets:
    """The core's side of the contract's `SharedSecrets`. The database keeps only the hash of a key."""

    _store: Store
    _log: SessionLog

    async def share(self, secret: bytes, *, prefix: bytes, size: int) -> bytes:
        key, owner = (
            prefix + os.urandom(size),
            {name: self._log.context[name] for name in ("session", "target", "login")},
        )
        try:
            await self._store.write(lambda db: cancel_keys.put(db, hashed(key), secret=secret, **owner))
        except StoreError as error:
            raise self._log.refuse(Code.UNAVAILABLE, str(error)) from None
        return key

    async def find(self, key: bytes) -> bytes | None:
        try:
            row = await self._store.read(partial(cancel_keys.find, key=hashed(key)))
        except StoreError as error:
            raise self._log.refuse(Code.UNAVAILABLE, str(error)) from None
        return row.secret if row else None
