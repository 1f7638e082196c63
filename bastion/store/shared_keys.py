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
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from bastion.store.postgres import Postgres

_INDEX = ""
_NONCE = 12


@dataclass(frozen=True)
class KeyIndex:
    """The row that lists the hashes of the other keys' rows, and counts the changes to them."""

    installation: str = ""
    changes: int = 0
    hashes: dict[str, str] = field(default_factory=dict)


class KeyCipher:
    """The reader and writer of the encrypted rows, under the master key."""

    def __init__(self, master: str) -> None:
        self._cipher = AESGCM(HKDF(SHA256(), 32, None, b"bastion keys 1").derive(master.encode()))

    def read(self, db: Connection) -> tuple[KeyIndex, dict[str, bytes]]:
        rows = {row.name: row.sealed for row in db.execute(select(keys))}
        if not rows:
            return KeyIndex(), {}
        try:
            index = KeyIndex(**orjson.loads(self._decrypt(_INDEX, rows.pop(_INDEX, b""))))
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
        return index, {name: self._decrypt(name, sealed) for name, sealed in rows.items()}

    def index(self, db: Connection) -> KeyIndex:
        """The list of keys. It is empty in a database that has no table of keys yet."""
        return self.read(db)[0] if inspect(db).has_table(keys.name) else KeyIndex()

    def write(self, db: Connection, before: KeyIndex, key_map: KeyMap) -> KeyIndex:
        rows = {name: self._encrypt(name, key) for name, key in key_map.items()}
        index = KeyIndex(before.installation or secrets.token_hex(16), before.changes + 1, _hashes(rows))
        rows[_INDEX] = self._encrypt(_INDEX, orjson.dumps(asdict(index)))
        db.execute(delete(keys))
        db.execute(insert(keys), [{"name": name, "sealed": sealed} for name, sealed in rows.items()])
        return index

    def _encrypt(self, name: str, key: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._cipher.encrypt(nonce, key, name.encode())

    def _decrypt(self, name: str, sealed: bytes) -> bytes:
        return self._cipher.decrypt(sealed[:_NONCE], sealed[_NONCE:], name.encode())


def _hashes(rows: dict[str, bytes]) -> dict[str, str]:
    return {name: hashlib.sha256(sealed).hexdigest() for name, sealed in rows.items()}


class SharedKeys:
    """The `Keys` of a shared database. It refuses keys that are older than those that this node has used."""

    place = "the database"

    def __init__(self, database: "Postgres", master: str, folder: Path, *, read_only: bool = False) -> None:
        self.folder = folder
        self._read_only = read_only
        self._database = database
        self._cipher = KeyCipher(master)
        self._lock = threading.Lock()
        self._cached: dict[str, bytes] = {}

    @contextlib.contextmanager
    def reading(self) -> Iterator[KeyMap]:
        with self._lock:
            # The file is read first, since the database may be ahead of it but never behind.
            seen = self._seen()
            with self._database.reading(long=False) as db:
                index, key_map = self._cipher.read(db)
            self._check(seen, index)
            self._remember(index, key_map)
            yield dict(key_map)

    @contextlib.contextmanager
    def writing(self) -> Iterator[KeyMap]:
        with self._lock:
            with self._database.writing(long=False) as db:
                index, before = self._cipher.read(db)
                self.check(index)
                yield (key_map := dict(before))
                if key_map != before:
                    index = self._cipher.write(db, index, key_map)
            self._remember(index, key_map)

    def get_or_create(self, name: str, make: Callable[[], bytes]) -> bytes:
        """Once the keys have been read it answers from memory, so it may be called inside a transaction."""
        if name not in self._cached:
            with self.reading():
                pass
        if name not in self._cached:
            with self.writing() as key_map:
                key_map.setdefault(name, make())
        return self._cached[name]

    def check(self, found: KeyIndex) -> None:
        """Raises if this node has used later keys, or another installation's."""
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

    def _remember(self, index: KeyIndex, key_map: dict[str, bytes]) -> None:
        self._cached = key_map
        if index.changes > self._seen().changes and not self._read_only:
            self.folder.mkdir(0o700, exist_ok=True)
            with locked(self.folder / ".lock"):
                if index.changes > self._seen().changes:
                    write_whole(self.folder / SEEN, orjson.dumps(KeyIndex(index.installation, index.changes)))
