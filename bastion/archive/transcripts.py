import contextlib
import functools
import hashlib
import logging
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from bastion.archive.storage import Storage
from bastion.archive.terminal_alerts import TerminalAlerts
from bastion.audit import event
from bastion.audit.legal_holds import LegalHolds
from bastion.base.clock import Clock
from bastion.base.reserve import is_no_space
from bastion.config.reader import TomlReader
from bastion.masking import Engine, Masker
from bastion.masking.fragments import fill_masks
from bastion.policy import masks
from bastion.policy.command_mask import redacted_command
from bastion.policy.model import Policy, read_policy
from bastion.store.database import Record
from bastion.store.tables import policies, recordings, sessions
from protocols.sql.inert import likely_syntax
from recordings import cast, statement_log
from recordings.frames import Damaged
from recordings.transcript import Transcript, transcribe

_BATCH = 50
log = logging.getLogger(__name__)


def transcript_name(recording: str) -> str:
    return recording.removesuffix(".cast").removesuffix(statement_log.SUFFIX) + ".transcript.json"


def masked_transcript(storage: Storage, name: str, terminal: bool, redactor: Masker) -> Transcript:
    """A screen can put together a value that the stream never contained in one piece, so the text is masked again."""
    with storage.recordings.open(name) as file:
        # Rows were masked cell by cell, and contain nothing that a screen could have put together.
        if name.endswith(statement_log.SUFFIX):
            return statement_log.transcribe(file)
        made = transcribe(*cast.read(file), terminal=terminal)
    commands = tuple(
        replace(each, text=fill_masks(redacted_command(redactor, each.text, likely_syntax(each.text))))
        for each in made.commands
    )
    return Transcript(fill_masks(redactor.redact(made.text)), commands, made.gaps)


class TranscriptWorker:
    """The keeper's worker that transcribes this node's closed recordings, and logs each transcript's hash.

    A transcript or a compressed copy for which the disk has no room waits until it has more, and holds up no other.
    """

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self._storage = storage
        self._clock = clock
        self._policy = functools.lru_cache(4)(self._load_policy)
        self.alerts = TerminalAlerts(storage, clock, self._policy)
        # Seconds for which recordings are kept. Another thread may change it.
        self.period: float | None = None
        # The recordings whose transcript, or whose compression, was put off, with the room that the disk had then.
        self._untranscribed: dict[str, int] = {}
        self._uncompressed: dict[str, int] = {}

    def catch_up(self) -> None:
        for name in [name for name, room in self._uncompressed.items() if self._has_more_room(room)]:
            self._compress(name)
        after = ""
        while rows := self._waiting(after):
            after = rows[-1].name
            self._storage.recordings.check_reachable()
            for row in rows:
                # No other node will upload a recording that has gone from this disk, and the rest must not wait for it.
                self._storage.recordings.adopt(row.name)
            made = {row.name: body for row in rows if (body := self._transcribe_if_room(row))}
            # Both files are uploaded first, since the event tells every node that they are in the bucket.
            self._storage.recordings.deliver([file for name in made for file in (name, transcript_name(name))])
            if made:
                self._storage.sealer.add_transcripts(made)

    def _waiting(self, after: str) -> list[Record]:
        store, closed = self._storage.store, select(recordings).filter_by(state="closed")
        closed = closed.where(recordings.c.name > after).order_by(recordings.c.name).limit(_BATCH)
        with store.reading(long=False) as db:
            return list(db.execute(closed.filter_by(node=store.node) if store.shared else closed))

    def _load_policy(self, version: str) -> tuple[Policy, Masker]:
        with self._storage.store.reading() as db:
            text = db.execute(select(policies.c.text).filter_by(version=version)).scalar_one()
        policy = read_policy(TomlReader(Path(version), []), text)
        plan = masks.widest_plan(policy)
        return policy, Engine(plan).masker(plan)

    def _room(self) -> int:
        room = self._storage.store.reserve.measure()
        return room.free + room.reserved

    def _has_more_room(self, before: int) -> bool:
        return self._room() > before * 1.25

    def _compress(self, name: str) -> None:
        self._uncompressed.pop(name, None)
        try:
            with contextlib.suppress(Damaged):
                self._storage.recordings.compact(name)
        except OSError as error:
            if is_no_space(error):
                self._uncompressed[name] = self._room()

    def _transcribe_if_room(self, row: Record) -> bytes | None:
        """Retention waits for a recording's transcript, so one that cannot be stored is given up when that is due."""
        if row.name not in self._untranscribed or self._has_more_room(self._untranscribed[row.name]):
            self._untranscribed.pop(row.name, None)
            try:
                return self._transcribe(row)
            except OSError as error:
                if not is_no_space(error):
                    raise
            log.warning("the transcript of %s waits for room on the disk", row.name)
            self._untranscribed[row.name] = self._room()
        if not self._is_due(row):
            return None
        del self._untranscribed[row.name]
        facts = {"session": row.session, "step": row.step, "reason": "the disk had no room for it"}
        return event.encode_unmasked("transcript", self._clock.now(), facts)

    def _is_due(self, row: Record) -> bool:
        if not self.period:
            return False
        ended = sessions.c.ended < int((self._clock.now() - self.period) * 1e6)
        with self._storage.store.reading(long=False) as db:
            session = db.execute(select(sessions).filter_by(id=row.session).where(ended)).first()
            return session is not None and not LegalHolds(db).covers_session(session)

    def _transcribe(self, row: Record) -> bytes:
        facts: dict[str, object] = {"session": row.session, "step": row.step}
        redactor = self._policy(row.policy)[1]
        self.alerts.finish(row)
        # This comes first, since it may free the room that the transcript needs.
        self._compress(row.name)
        try:
            transcript = masked_transcript(self._storage, row.name, row.terminal, redactor)
        except (cast.BadCast, Damaged, FileNotFoundError) as error:
            facts["reason"] = "the recording is missing" if isinstance(error, OSError) else str(error)
        else:
            data, name = transcript.to_json(), transcript_name(row.name)
            self._storage.recordings.put(name, data)
            facts.update(transcript=name, sha256=hashlib.sha256(data).hexdigest(), gaps=transcript.gaps or None)
        return event.encode_unmasked("transcript", self._clock.now(), facts)
