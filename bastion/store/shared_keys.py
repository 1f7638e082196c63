"""Keys in the database, which only the master key can read or write.

Each row is encrypted with its name as associated data. One more row, encrypted likewise, lists the hashes of the
others and counts the changes. So no row can be added, swapped, taken out or put back as it was. Putting them all back
shows in the count, of which each node keeps the highest that it has seen.
"""

import contextlib
import hashlib
import os
import secrets
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Protocol

import orjson
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF
from sqlalchemy import Connection, delete, insert, inspect, select

from bastion.base.disk import locked, write_whole
from bastion.store.errors import StoreError
from bastion.store.keys import SEEN, KeyMap
from bastion.store.tables import keys

_INDEX = ""
_NONCE = 12


class Transactions(Protocol):
    def reading(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]: ...
    def writing(self, *, long: bool) -> contextlib.AbstractContextManager[Connection]: ...


@dataclass(frozen=True)
class KeyIndex:
    installation: str = ""
    changes: int = 0
    hashes: dict[str, str] = field(default_factory=dict)


class KeyCipher:
    def __init__(self, master: str) -> None:
        self._cipher = AESGCM(HKDF(SHA256(), 32, None, b"bastion keys 1").derive(master.encode()))

    def read(self, db: Connection) -> tuple[KeyIndex, dict[str, bytes]]:
        rows = {row.name: row.sealed for row in db.execute(select(keys))}
        if not rows:
            return KeyIndex(), {}
        try:
            index = KeyIndex(**orjson.loads(self._opened(_INDEX, rows.pop(_INDEX, b""))))
        except (InvalidTag, ValueError):
            raise StoreError(
                "storage.key does not open the keys in the database: it is not the master key that they were "
                "stored under, or they were changed without it"
            ) from None
        if changed := {name for name, _ in _hashes(rows).items() ^ index.hashes.items()}:
            raise StoreError(
                f"the key {min(changed)[:64]!r} in the database was added, changed or removed without the master key; "
                "restore the table `keys` from a backup"
            )
        return index, {name: self._opened(name, sealed) for name, sealed in rows.items()}

    def index(self, db: Connection) -> KeyIndex:
        """The list of keys. It is empty in a database that has no table of keys yet."""
        return self.read(db)[0] if inspect(db).has_table(keys.name) else KeyIndex()

    def write(self, db: Connection, before: KeyIndex, shelf: KeyMap) -> KeyIndex:
        rows = {name: self._sealed(name, key) for name, key in shelf.items()}
        index = KeyIndex(before.installation or secrets.token_hex(16), before.changes + 1, _hashes(rows))
        rows[_INDEX] = self._sealed(_INDEX, orjson.dumps(asdict(index)))
        db.execute(delete(keys))
        db.execute(insert(keys), [{"name": name, "sealed": sealed} for name, sealed in rows.items()])
        return index

    def _sealed(self, name: str, key: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, key, name.encode())

    def _opened(self, name: str, sealed: bytes) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], name.encode())


def _hashes(rows: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(sealed).hexdigest() for name, sealed in rows.items()}


class SharedKeys:
    place = "the database"

    def __init__(self, database: Transactions, master: str, folder: Path) -> None:
        self.folder = folder
        self._database = database
        self._cipher = KeyCipher(master)
        self._turn = threading.Lock()
        self._known: dict[str, bytes] = {}

    @contextlib.contextmanager
    def reading(self) -> Iterator[KeyMap]:
        with self._turn:
            # Read first: the database may only be ahead of it.
            seen = self._seen()
            with self._database.reading(long=False) as db:
                index, shelf = self._cipher.read(db)
            self._check(seen, index)
            self._note(index, shelf)
            yield dict(shelf)

    @contextlib.contextmanager
    def writing(self) -> Iterator[KeyMap]:
        with self._turn:
            with self._database.writing(long=False) as db:
                index, before = self._cipher.read(db)
                self._check(self._seen(), index)
                yield (shelf := dict(before))
                if shelf != before:
                    index = self._cipher.write(db, index, shelf)
            self._note(index, shelf)

    def get_or_create(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Once the keys have been read it answers from memory, so it may be called inside a transaction."""
        if name not in self._known:
            with self.reading():
                pass
        if name not in self._known:
            with self.writing() as shelf:
                shelf.setdefault(name, make())
        return self._known[name]

    def check(self, found: KeyIndex) -> None:
        """Raises if this node has used later keys, or others."""
        self._check(self._seen(), found)

    def _seen(self) -> KeyIndex:
        try:
            return KeyIndex(**orjson.loads((self.folder / SEEN).read_bytes()))
        except FileNotFoundError:
            return KeyIndex()
        except (TypeError, ValueError):
            raise StoreError(f"{self.folder / SEEN} is damaged; remove it") from None

    def _check(self, seen: KeyIndex, found: KeyIndex) -> None:
        if seen.changes and not found.changes:
            raise StoreError(
                "the database has no keys, but this node has run before. Check that storage.database names the right "
                "one, or fill it with `bastion restore`; a new installation needs a new state folder"
            )
        if seen.changes and (found.installation != seen.installation or found.changes < seen.changes):
            raise StoreError(
                "the keys in the database are older than those that this node has used, or another installation's; it "
                "may have been restored from an older backup, and trust a key that was rotated out since. Restore the "
                f"latest one. To go on with these keys, remove {self.folder / SEEN}"
            )

    def _note(self, index: KeyIndex, shelf: dict[str, bytes]) -> None:
        self._known = shelf
        if index.changes > self._seen().changes:
            self.folder.mkdir(0o700, exist_ok=True)
            with locked(self.folder / ".lock"):
                if index.changes > self._seen().changes:
                    write_whole(self.folder / SEEN, orjson.dumps(KeyIndex(index.installation, index.changes)))
