import contextlib
import logging
import threading
from collections import Counter
from collections.abc import Callable
from itertools import chain, islice
from typing import Any

import orjson
from sqlalchemy import select

from bastion.archive.storage import Storage
from bastion.audit import event
from bastion.audit.orphans import derived_id
from bastion.base.clock import Clock
from bastion.masking import Masker
from bastion.policy.model import MOST_ALERTS, Policy, unbroken
from bastion.policy.snapshot import redacted
from bastion.store.database import Record
from bastion.store.tables import events, recordings
from protocols.sql.inert import likely_syntax
from recordings.cast import CastTail
from recordings.commands import MAX_COMMAND, EnteredCommand
from recordings.frames import Damaged
from recordings.transcript import Transcriber

# Each poll reads at most this many events from one terminal, so that the others get their turn.
_EVENTS_PER_POLL = 2000
log = logging.getLogger(__name__)

Policies = Callable[[str], tuple[Policy, Masker]]


class TerminalAlerts:
    """The reader of this node's terminals, which follows open ones and finishes each before its transcript is logged.

    It alerts on their commands, which takes an emulator and so is the keeper's work. An alert's id comes from its
    recording, rule and command, so the log takes it once however often it is found.
    """

    def __init__(self, storage: Storage, clock: Clock, policies: Policies) -> None:
        self._storage = storage
        self._clock = clock
        self._policies = policies
        self._followed: dict[str, _Terminal] = {}
        self._lock = threading.Lock()

    def poll(self) -> None:
        store = self._storage.store
        query = select(recordings).where(recordings.c.state.in_(("open", "closed")), recordings.c.terminal)
        with store.reading(long=False) as db:
            rows = list(db.execute(query.filter_by(node=store.node) if store.shared else query))
        with self._lock:
            for name in self._followed.keys() - {row.name for row in rows}:
                self._followed.pop(name).close()
        for row in rows:
            if row.state == "open":
                self._read(row, to_the_end=False)

    def finish(self, row: Record) -> None:
        if row.terminal:
            self._read(row, to_the_end=True)

    def _read(self, row: Record, *, to_the_end: bool) -> None:
        with self._lock, contextlib.suppress(FileNotFoundError, Damaged):
            if row.name not in self._followed:
                self._followed[row.name] = _Terminal(self._storage, row.name)
            terminal = self._followed[row.name]
            try:
                if commands := terminal.new_commands(to_the_end=to_the_end):
                    self._alert(row, terminal, commands)
            except Exception:
                # The next poll starts from the beginning, so that no alert is lost.
                self._followed.pop(row.name).close()
                raise

    def _alert(self, row: Record, terminal: "_Terminal", commands: list[tuple[int, EnteredCommand]]) -> None:
        policy, redactor = self._policies(row.policy)
        rules = [rule for rule in policy.rules if rule.id in terminal.rules]
        fired = []
        for number, command in commands:
            text = unbroken(command.text)
            for rule in rules:
                if terminal.alerts[rule.id] < MOST_ALERTS and rule.when.found_in(text):
                    terminal.alerts[rule.id] += 1
                    facts = {"reason": f"rule {rule.id} fired", "code": "rule", "rules": [rule.id]}
                    masked = redacted(redactor, text, likely_syntax(text))[:MAX_COMMAND]
                    about = {"text": masked, "source": "terminal", "seconds": command.time}
                    fired.append((derived_id(f"alert {row.name} {rule.id}", number), facts | about))
        if fired:
            context, now = self._context(row), self._clock.now()
            bodies = [event.encode_unmasked("alert", now, context | facts, name) for name, facts in fired]
            self._storage.sealer.add(bodies)
            for _, fields in fired:
                details = {"code": "rule", **{key: context.get(key) for key in ("session", "client", "target")}}
                log.warning("alert: %s (session %s)", fields["reason"], row.session, extra=details)

    def _context(self, row: Record) -> dict[str, Any]:
        query = select(events.c.body).filter_by(session=row.session, type="action")
        with self._storage.store.reading() as db:
            actions = [orjson.loads(body) for body in db.scalars(query) if body]
        began: event.Event = next((action for action in actions if action["step"] == row.step), {})
        return {key: began.get(key) for key in event.CONTEXT} | {"session": row.session, "step": row.step}


class _Terminal:
    """One recording, as far as it has been read. It is closed as soon as nothing more can come of it."""

    def __init__(self, storage: Storage, name: str) -> None:
        self.rules: tuple[str, ...] = ()
        self.alerts: Counter[str] = Counter()
        self._file = storage.recordings.open(name)
        self._tail = CastTail(self._file)
        self._transcriber: Transcriber | None = None
        self._returned = 0

    def close(self) -> None:
        self._file.close()
        self._transcriber = None

    def new_commands(self, *, to_the_end: bool) -> list[tuple[int, EnteredCommand]]:
        """The commands that are new since the last call, each with its number."""
        if self._file.closed:
            return []
        over = to_the_end
        try:
            added = islice(self._tail.events(), None if to_the_end else _EVENTS_PER_POLL)
            first = list(islice(added, 1))
            if header := self._tail.header:
                self.rules, over = header.alerts, over or not header.alerts
            if header and self.rules:
                self._transcriber = self._transcriber or Transcriber(header, terminal=True)
                self._transcriber.feed(chain(first, added))
        except (ValueError, Damaged):
            # Its transcript says that it is damaged.
            over = True
        commands = []
        if transcriber := self._transcriber:
            if over:
                transcriber.finish()
            commands = list(enumerate(transcriber.commands[self._returned :], self._returned))
            self._returned += len(commands)
        if over:
            self.close()
        return commands
