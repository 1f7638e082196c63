import contextlib
import functools
import hashlib
from dataclasses import replace
from pathlib import Path

from sqlalchemy import select

from bastion.archive.storage import Storage
from bastion.archive.terminal_alerts import TerminalAlerts
from bastion.audit import event
from bastion.base.clock import Clock
from bastion.config.reader import TomlReader
from bastion.masking import Engine, Masker
from bastion.masking.fragments import fill_masks
from bastion.policy import masks
from bastion.policy.command_mask import redacted_command
from bastion.policy.model import Policy, read_policy
from bastion.store.database import Record
from bastion.store.tables import policies, recordings
from protocols.sql.inert import likely_syntax
from recordings import cast, statement_log
from recordings.frames import Damaged
from recordings.transcript import Transcript, transcribe

_BATCH = 50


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
    """The keeper's worker that transcribes this node's closed recordings, and logs each transcript's hash."""

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self._storage = storage
        self._clock = clock
        self._policy = functools.lru_cache(4)(self._load_policy)
        self.alerts = TerminalAlerts(storage, clock, self._policy)

    def catch_up(self) -> None:
        while rows := self._waiting():
            self._storage.recordings.check_reachable()
            for row in rows:
                # No other node will upload a recording that has gone from this disk, and the rest must not wait for it.
                self._storage.recordings.adopt(row.name)
            made = {row.name: self._transcribe(row) for row in rows}
            # Both files are uploaded first, since the event tells every node that they are in the bucket.
            self._storage.recordings.deliver([name for row in rows for name in (row.name, transcript_name(row.name))])
            self._storage.sealer.add_transcripts(made)

    def _waiting(self) -> list[Record]:
        store, closed = self._storage.store, select(recordings).filter_by(state="closed").limit(_BATCH)
        with store.reading(long=False) as db:
            return list(db.execute(closed.filter_by(node=store.node) if store.shared else closed))

    def _load_policy(self, version: str) -> tuple[Policy, Masker]:
        with self._storage.store.reading() as db:
            text = db.execute(select(policies.c.text).filter_by(version=version)).scalar_one()
        policy = read_policy(TomlReader(Path(version), []), text)
        plan = masks.widest_plan(policy)
        return policy, Engine(plan).masker(plan)

    def _transcribe(self, row: Record) -> bytes:
        facts: dict[str, object] = {"session": row.session, "step": row.step}
        redactor = self._policy(row.policy)[1]
        self.alerts.finish(row)
        try:
            transcript = masked_transcript(self._storage, row.name, row.terminal, redactor)
        except (cast.BadCast, Damaged, FileNotFoundError) as error:
            facts["reason"] = "the recording is missing" if isinstance(error, OSError) else str(error)
        else:
            data, name = transcript.to_json(), transcript_name(row.name)
            self._storage.recordings.put(name, data)
            facts.update(transcript=name, sha256=hashlib.sha256(data).hexdigest(), gaps=transcript.gaps or None)
        with contextlib.suppress(Damaged, OSError):
            self._storage.recordings.compact(row.name)
        return event.encode_unmasked("transcript", self._clock.now(), facts)
