import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import orjson
from sqlalchemy import ColumnElement, select

from bastion.audit import bundle
from bastion.audit.bundle import encode, line
from bastion.audit.checkpoint import Checkpoint, Signer
from bastion.audit.log import LogError, MerkleLog
from bastion.audit.log_checker import logged_file
from bastion.audit.merkle import Tree, leaf, leaf_hash
from bastion.store.database import Store
from bastion.store.queries import last_checkpoint, pages
from bastion.store.tables import checkpoints, events, policies
from recordings.storage import RecordingFolder

_BLOCK = 48 * 1024


def latest(store: Store, log: MerkleLog) -> Checkpoint:
    """Blocks. If the database was truncated, this is the checkpoint beside it, so that the bundle shows the loss."""
    kept = log.kept() or Checkpoint(0, Tree().root())
    with store.reading() as db:
        note = last.note if (last := last_checkpoint(db)) else None
    try:
        return max(kept, log.verifier.open(note), key=lambda found: found.size) if note else kept
    except ValueError as error:
        raise LogError(f"the latest checkpoint cannot be trusted: {error}; run `audit verify`") from None


class Bundler:
    """The writer of one bundle, which blocks. It copies what it finds, damage too, for the verifier to name."""

    def __init__(self, store: Store, log: MerkleLog, signer: Signer, recordings: RecordingFolder) -> None:
        self._store = store
        self._log = log
        self._signer = signer
        self._recordings = recordings
        self._policies: set[str] = set()

    def lines(self, wanted: ColumnElement[bool], filters: Mapping[str, object], created: str) -> Iterator[bytes]:
        digest = hashlib.sha256()
        # An erasure meanwhile would be covered by an event that this bundle's checkpoint does not reach.
        with self._store.preserved():
            for data in self._records(wanted, filters, created):
                digest.update(data)
                yield data
        text = bundle.manifest_text(self._log.verifier.origin, digest.digest())
        yield line("manifest", note=self._signer.note(text))

    def _records(self, wanted: ColumnElement[bool], filters: Mapping[str, object], created: str) -> Iterator[bytes]:
        head = latest(self._store, self._log)
        facts = {"created": created, "partial": bool(filters), "filters": filters}
        yield line("bundle", version=bundle.VERSION, **facts, checkpoint=self._signer.sign(head))
        # No filter can tell whether it would have matched an erased event, so each is shown, with what covers it.
        shown = (wanted | (events.c.type == "retention")).label("shown")
        query = select(events.c.seq, events.c.time, events.c.digest, events.c.salt, events.c.body, shown)
        for rows in pages(self._store, query, 0, head.size):
            # One signature for each page narrows down where a change was made.
            within = checkpoints.c.size.between(rows[0].seq, min(rows[-1].seq, head.size - 1))
            with self._store.reading() as db:
                note = last_checkpoint(db, within)
            if note:
                yield from self._run([row for row in rows if row.seq <= note.size])
                yield line("checkpoint", note=note.note)
                rows = [row for row in rows if row.seq > note.size]
            yield from self._run(rows)

    def _run(self, rows: list[Any]) -> Iterator[bytes]:
        first, hashes = 0, list[bytes]()
        for seq, time, digest, salt, body, shown in rows:
            if not (isinstance(time, int) and isinstance(digest, bytes) and isinstance(salt, bytes | None)):
                raise LogError(f"event {seq} cannot be read; run `audit verify`")
            omit = body is not None and not shown
            if hashes and (not omit or seq != first + len(hashes)):
                yield line("omitted", seq=first, hashes=encode(b"".join(hashes)))
                hashes = []
            if omit:
                first = first if hashes else seq
                hashes.append(leaf_hash(leaf(seq, time, digest)))
            elif body is None:
                yield line("erased", seq=seq, time=time, digest=encode(digest))
            else:
                fields = {"digest": encode(digest), "salt": encode(salt or b""), "body": str(body)}
                yield from self._event(line("event", seq=seq, time=time, **fields), body)
        if hashes:
            yield line("omitted", seq=first, hashes=encode(b"".join(hashes)))

    def _event(self, record: bytes, body: str) -> Iterator[bytes]:
        try:
            event = orjson.loads(body)
            file, version = logged_file(event), str(event.get("policy", ""))
        except (KeyError, TypeError, ValueError):
            file, version = None, ""
        if version and version not in self._policies:
            self._policies.add(version)
            yield from self._policy(version)
        yield record
        if file:
            yield from self._file(file.name)

    def _policy(self, version: str) -> Iterator[bytes]:
        with self._store.reading() as db:
            text = db.scalar(select(policies.c.text).filter_by(version=version))
        if isinstance(text, bytes):
            yield line("policy", version=version)
            for start in range(0, len(text), _BLOCK):
                yield line("data", base64=encode(text[start : start + _BLOCK]))

    def _file(self, name: str) -> Iterator[bytes]:
        try:
            with self._recordings.open(name) as file:
                yield line("file", name=name)
                while block := file.read(_BLOCK):
                    yield line("data", base64=encode(block))
        except (FileNotFoundError, ValueError):
            # The file was erased, which the log covers, or else is missing or damaged, which the verifier will report.
            return
