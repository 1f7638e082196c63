"""The keeper: a process beside the relay that seals journals, makes transcripts, alerts and erases what is due.

That work would hold up typing if it shared the relay's interpreter. The keeper ends when its standard input does,
so it cannot outlive a server that was killed. The server writes the files in force there.
"""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import signal
import threading
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from sqlalchemy import Row, select

from bastion.audit import event
from bastion.audit.absence import Absences
from bastion.audit.retention import Eraser
from bastion.clock import Clock
from bastion.config.reading import Reader
from bastion.config.settings import Settings
from bastion.masking import Engine, Masker
from bastion.policy import masks
from bastion.policy.model import Policy, read_policy
from bastion.serving.garbage import Collector
from bastion.store.relays import leads_here
from bastion.store.tables import policies, recordings
from bastion.terminal_alerts import TerminalAlerts
from bastion.uploads import Uploads
from bastion.vault import Vault
from recordings import answers, cast
from recordings.spool import Spool
from recordings.storage import Damaged
from recordings.transcript import Transcript, transcribe

SEAL_SECONDS = 0.4
_BATCH = 50
log = logging.getLogger(__name__)


def transcript_name(recording: str) -> str:
    return recording.removesuffix(".cast").removesuffix(answers.SUFFIX) + ".transcript.json"


def masked_transcript(vault: Vault, name: str, terminal: bool, censor: Masker) -> Transcript:
    """A screen can put together a value that the stream never held in one piece, so the text is masked again."""
    with vault.recordings.open(name) as file:
        # Rows were masked cell by cell, and hold nothing that a screen could have put together.
        if name.endswith(answers.SUFFIX):
            return answers.transcribe(file)
        made = transcribe(*cast.read(file), terminal=terminal)
    commands = tuple(replace(command, text=censor.redact(command.text)) for command in made.commands)
    return Transcript(censor.redact(made.text), commands, made.gaps)


class Transcriber:
    def __init__(self, vault: Vault, clock: Clock) -> None:
        self._vault = vault
        self._clock = clock
        self._policy = functools.lru_cache(4)(self._load_policy)
        self.alerts = TerminalAlerts(vault, clock, self._policy)

    def catch_up(self) -> None:
        while rows := self._waiting():
            self._vault.recordings.reach()
            for row in rows:
                # No other node will send one that has gone from this disk, and the rest must not wait for it.
                self._vault.recordings.adopt(row.name)
            made = {row.name: self._transcribe(row) for row in rows}
            # Its event tells every node that both files are in the bucket.
            self._vault.recordings.deliver([name for row in rows for name in (row.name, transcript_name(row.name))])
            self._vault.sealer.add_transcripts(made)

    def _waiting(self) -> list[Row[Any]]:
        store, closed = self._vault.store, select(recordings).filter_by(state="closed").limit(_BATCH)
        with store.reading(long=False) as db:
            return list(db.execute(closed.filter_by(node=store.node) if store.shared else closed))

    def _load_policy(self, version: str) -> tuple[Policy, Masker]:
        with self._vault.store.reading() as db:
            text = db.execute(select(policies.c.text).filter_by(version=version)).scalar_one()
        policy = read_policy(Reader(Path(version), []), text)
        plan = masks.widest_plan(policy)
        return policy, Engine(plan).masker(plan)

    def _transcribe(self, row: Row[Any]) -> bytes:
        facts: dict[str, object] = {"session": row.session, "step": row.step}
        censor = self._policy(row.policy)[1]
        self.alerts.finish(row)
        try:
            transcript = masked_transcript(self._vault, row.name, row.terminal, censor)
        except (cast.BadCast, Damaged, FileNotFoundError) as error:
            facts["reason"] = "the recording is missing" if isinstance(error, OSError) else str(error)
        else:
            data, name = transcript.to_json(), transcript_name(row.name)
            self._vault.recordings.put(name, data)
            facts.update(transcript=name, sha256=hashlib.sha256(data).hexdigest(), gaps=transcript.gaps or None)
        with contextlib.suppress(Damaged, OSError):
            self._vault.recordings.compact(row.name)
        return event.encode("transcript", self._clock.now(), facts)


def run(vault: Vault, clock: Clock, in_force: Iterator[Settings]) -> None:
    # Ctrl-C and a service manager signal the whole group. The server says when the keeper is done.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    os.nice(5)
    eraser = Eraser(vault.store, vault.sealer, vault.recordings, clock)
    first = next(in_force)

    def erase() -> None:
        if any(eraser.periods) and leads_here(vault.store):
            eraser.tend()

    transcriber = Transcriber(vault, clock)
    jobs: list[Callable[[], None]] = [vault.sealer.seal, transcriber.catch_up, transcriber.alerts.look, erase]
    if vault.store.shared:
        jobs.append(Absences(vault.store, vault.sealer, clock, first.server.storage.give_up).look)
    if isinstance(vault.recordings, Spool):
        uploads = Uploads(vault, clock)
        jobs += [uploads.stream, uploads.settle]
    for work in (*jobs, Collector().look):
        threading.Thread(target=_repeat, args=(work,), daemon=True).start()
    for settings in itertools.chain([first], in_force):
        eraser.periods = settings.server.retention.recordings, settings.server.retention.events
    # Each job is safe to cut at any point, and the next keeper takes it up.
    os._exit(0)


def _repeat(work: Callable[[], None]) -> None:
    complaint = None
    while not threading.Event().wait(SEAL_SECONDS):
        try:
            work()
            complaint = None
        except Exception as error:
            if str(error) != complaint:
                log.error("the keeper will try again: %s", error)
            complaint = str(error)
