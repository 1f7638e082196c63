import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from sqlalchemy import select

from bastion.audit.checkpoint import Signer
from bastion.audit.event import encode_unmasked
from bastion.audit.log import MerkleLog
from bastion.audit.sealer import Sealer
from bastion.base.clock import Clock
from bastion.config.settings import Settings
from bastion.identity.authorities import Authorities
from bastion.store import sqlite, tables
from bastion.store.database import SharedDatabase, Store, StoreError
from bastion.store.keys import SEEN
from protocols.settings.secret import SecretError
from recordings.bucket import Bucket
from recordings.spool import Spool
from recordings.storage import RecordingFolder

# This file is in the state folder while `restore` is unfinished.
RESTORING = "restoring"


@dataclass(frozen=True)
class Storage:
    """The keys, database, log and recordings, opened together. They block, and need no event loop."""

    authorities: Authorities
    store: Store
    log: MerkleLog
    sealer: Sealer
    recordings: RecordingFolder

    def log_change(self, change: str, who: Mapping[str, object], now: float) -> None:
        """Logs a backup, a restore or a move. `who` names the local administrator, and contains no free text."""
        self.sealer.add([encode_unmasked("storage", now, {**who, "change": change})])


@contextlib.contextmanager
def open_storage(
    state: Path, clock: Clock, settings: Settings | None = None, *, read_only: bool = False
) -> Iterator[Storage]:
    """Without `settings`, everything is in the state folder."""
    shared = shared_database(settings) if settings else None
    if (state / RESTORING).exists():
        raise StoreError(f"a restore into {state} was interrupted; run `bastion restore` again")
    if shared and (state / sqlite.FILE).exists():
        # Going on would make new CAs and a second log.
        raise StoreError(f"{state} holds an installation on SQLite; `bastion move` takes it to storage.database")
    if not shared and (state / "keys" / SEEN).exists() and not (state / sqlite.FILE).exists():
        raise StoreError(f"{state} belongs to a node of a shared database, and storage.database is not set")
    if not read_only:
        make_folders(state)
    with contextlib.closing(Store(state, shared, read_only=read_only)) as store:
        yield storage_of(store, clock, settings)


def make_folders(state: Path) -> None:
    for folder in (state, state / "keys", state / "journal", state / "recordings"):
        folder.mkdir(0o700, parents=True, exist_ok=True)


def storage_of(store: Store, clock: Clock, settings: Settings | None) -> Storage:
    state, authorities = store.state, Authorities(store.keys, clock)
    if store.shared and not store.read_only:
        authorities.make_all()
    root, key, bucket = state / "recordings", authorities.recording_key, bucket_of(settings) if settings else None
    recordings = Spool(root, key, bucket, partial(pending_hash, store)) if bucket else RecordingFolder(root, key)
    recordings.ration = store.reserve.rationed
    sealed = MerkleLog(state, Signer(authorities.log_key))
    return Storage(authorities, store, sealed, Sealer(state / "journal", store, sealed, recordings, clock), recordings)


def pending_hash(store: Store, name: str) -> str | None:
    """Blocks. A recording's logged hash, if it has ended and has no transcript, which is logged after the upload."""
    with store.reading() as db:
        sha256: str | None = db.scalar(select(tables.recordings.c.sha256).filter_by(state="closed", name=name))
    return sha256


def shared_database(settings: Settings) -> SharedDatabase | None:
    if not settings.server.storage.database:
        return None
    return SharedDatabase(partial(storage_secret, settings, "database"), storage_secret(settings, "key"))


def bucket_of(settings: Settings) -> Bucket | None:
    storage = settings.server.storage
    if not storage.recordings:
        return None
    read = partial(storage_secret, settings)
    return Bucket(
        storage.recordings,
        endpoint=storage.s3_endpoint,
        region=storage.s3_region,
        ca_file=storage.s3_ca_file,
        credentials=(read("s3_access_key"), read("s3_secret_key")) if storage.s3_access_key else None,
    )


def storage_secret(settings: Settings, name: str) -> str:
    try:
        return settings.server.storage.read(name, settings.path.parent)
    except SecretError as error:
        raise StoreError(str(error)) from None
