"""A receiver's courier over a real log, on a clock that the test moves."""

import pytest

from bastion.audit import event
from bastion.base.clock import Clock
from bastion.notify import cursor as cursors
from bastion.notify import delivery
from bastion.notify.failure import Undelivered

EVENT = {"id": "01ab", "type": "alert", "time": "2030-01-01T00:00:00Z"}


class Moved(Clock):
    ahead = 0

    def now(self):
        return super().now() + self.ahead


class Round:
    """One receiver's courier, made anew from the database for each run, as after a restart."""

    def __init__(self, runner, services):
        self.run, self.services, (self.receiver,) = runner.run, services, services.config.settings.receivers
        self.store, self.sender = services.storage.store, services.notifier.sender(self.receiver)
        self.send = self.sender.send_event
        with self.store.writing() as db:
            cursors.keep_only(db, [self.receiver.name], 0)

    def happen(self, *rules):
        async def note():
            for rule in rules:
                await self.services.audit.commit("request", {}, rule=rule)
                await self.services.audit.commit("login", {})

        self.run(note())

    def log(self, count, kind="action", **fields):
        """Seals this many events at once."""
        self.services.storage.sealer.add(
            [event.encode_unmasked(kind, self.services.clock.now(), fields) for _ in range(count)]
        )

    def after(self, seconds=0):
        self.services.clock.ahead += seconds
        self.services.storage.sealer.seal()
        with self.store.reading() as db:
            head, cursor = cursors.head(db), cursors.load(db, self.receiver.name)
        one = delivery.DeliveryWorker(cursor, self.sender, self.store, self.services.audit, self.services.clock)
        while self.run(one.step(head)):
            pass
        self.services.storage.sealer.seal()
        with self.store.reading() as db:
            return self.services.notifier.status(db, self.receiver)

    def events(self, kind):
        with self.store.reading() as db:
            found = (cursors.entry_at(db, None, seq + 1).event for seq in range(cursors.head(db)))
            return [each for each in found if each["type"] == kind]

    def failure(self):
        with pytest.raises(Undelivered) as caught:
            self.run(self.send(EVENT))
        return str(caught.value)
