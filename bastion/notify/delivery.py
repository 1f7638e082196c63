import logging
import random
from collections.abc import Awaitable, Sequence
from functools import partial

from bastion.audit.logger import AuditLogger
from bastion.base.clock import Clock
from bastion.notify import cursor as cursors
from bastion.notify.cursor import DeferredEvent, DeliveryCursor
from bastion.notify.entry import SealedEvent
from bastion.notify.failure import LONGEST_ASKED, Undelivered
from bastion.notify.notice import checkpoint_notice
from bastion.notify.sender import Sender
from bastion.store.database import Store
from bastion.store.queries import last_checkpoint

LONGEST_PAUSE = 300
TRIES_IN_ORDER = 3
MAX_DEFERRED = 100
FAILURES_TO_ALERT = 3
# Receivers hear of each other's failures, and two broken ones must not keep each other busy.
ALERT_SECONDS = 3600
_UNSAVED_SECONDS = 10
# The most events and characters in one attempt. Web servers commonly refuse a body of over 1 MB.
WEBHOOK_BATCH, SYSLOG_BATCH = (1000, 512 * 1024), (5000, 2 * 1024 * 1024)

log = logging.getLogger(__name__)


def _pause(first: float, failures: int, longest: float) -> float:
    return min(first * 2.0 ** min(failures - 1, 20), longest) * random.uniform(0.8, 1)


class DeliveryWorker:
    """The worker that delivers events to one receiver in order, and retries or defers those that fail.

    The cursor moves only after an attempt has ended, so a crash can repeat a message and never lose one.
    """

    def __init__(self, cursor: DeliveryCursor, sender: Sender, store: Store, audit: AuditLogger, clock: Clock) -> None:
        self.cursor = cursor
        self._receiver = receiver = sender.receiver
        self._name = receiver.name
        self._sender = sender
        self._store = store
        self._audit = audit
        self._clock = clock
        self._saved = clock.monotonic()
        batch = SYSLOG_BATCH if receiver.kind == "syslog" else WEBHOOK_BATCH
        self._max_batch_size, self._max_characters = batch if receiver.takes_all else (1, 0)
        self._batch_size = self._max_batch_size

    async def step(self, head: int) -> bool:
        """Does one thing that is due, and returns whether there was any. `head` is the end of the log."""
        cursor = self.cursor
        if not self._is_due(cursor.due):
            return False
        if head and self._checkpoint_is_due():
            await self._try_checkpoint()
            await self._save()
            return True
        if cursor.seq < head:
            seq, entries = await self._store.read(
                lambda db: cursors.following(
                    db, self._receiver.types, cursor.seq, self._batch_size, self._max_characters
                )
            )
            if not entries or self._is_about_itself(entries[0]):
                cursor.seq, cursor.rejections = seq, 0
                if entries or self._clock.monotonic() - self._saved > _UNSAVED_SECONDS:
                    await self._save()
                return True
            # With no room to defer another event, the deferred events that are due go first.
            if len(cursor.deferred) < MAX_DEFERRED or not any(self._is_due(entry.due) for entry in cursor.deferred):
                await self._try_in_order(entries)
                await self._save()
                return True
        if entry := next((entry for entry in cursor.deferred if self._is_due(entry.due)), None):
            await self._try_deferred(entry)
            await self._save()
        return entry is not None

    def _is_due(self, moment: float) -> bool:
        """A moment further off than the longest wait counts as due, since the clock must have been set back."""
        return not 0 < moment - self._clock.now() <= LONGEST_ASKED

    def _is_about_itself(self, entry: SealedEvent) -> bool:
        return not self._receiver.takes_all and entry.type == "alert" and entry.event.get("receiver") == self._name

    def _checkpoint_is_due(self) -> bool:
        every, now = self._receiver.checkpoint_every, self._clock.now()
        rests = ((self.cursor.checkpointed, every), (self.cursor.checkpoint_rejected, min(every, LONGEST_PAUSE)))
        return self._receiver.checkpoints and not any(since and 0 <= now - since < rest for since, rest in rests)

    async def _try_checkpoint(self) -> None:
        """Sends only the latest checkpoint, since it covers all those before it."""
        cursor, now = self.cursor, self._clock.now()
        latest = await self._store.read(last_checkpoint)
        if latest is None:
            cursor.checkpoint_rejected, cursor.error = now, "the log has no checkpoint; run `audit verify`"
        elif failure := await self._attempt(
            "a checkpoint", self._sender.send_notice(checkpoint_notice(latest.size, latest.note, now))
        ):
            if failure.rejected:
                # A rejected checkpoint does not delay events, just as a rejected event does not.
                cursor.checkpoint_rejected, cursor.due = now, now + failure.wait
                self._alert(f"checkpoints are not reaching {self._name}: {failure}")
            else:
                self._back_off(failure)
        else:
            cursor.checkpointed, cursor.checkpoint_rejected = now, None

    async def _try_in_order(self, entries: Sequence[SealedEvent]) -> None:
        cursor, event, seq = self.cursor, entries[0], entries[-1].seq
        failure = await self._send(entries)
        if not failure:
            self._batch_size = min(self._batch_size + self._batch_size // 4 + 1, self._max_batch_size)
        elif len(entries) > 1:
            # Halving finds the batch size that the receiver accepts, or the one event that it rejects.
            self._batch_size = len(entries) // 2
            if failure.wait or not failure.rejected:
                self._back_off(failure)
            return
        else:
            self._back_off(failure)
            cursor.rejections += failure.rejected
            if not self._gives_up(event, failure):
                if cursor.rejections < TRIES_IN_ORDER or len(cursor.deferred) >= MAX_DEFERRED:
                    return
                cursor.deferred.append(DeferredEvent(seq, 1, self._clock.now() + _pause(30, 1, LONGEST_ASKED)))
            # The next message is tried at once, and only its own failure would show that the receiver is at fault.
            cursor.due = self._clock.now() + failure.wait
        cursor.seq, cursor.rejections = seq, 0

    async def _try_deferred(self, entry: DeferredEvent) -> None:
        event = await self._store.read(partial(cursors.entry_at, types=self._receiver.types, seq=entry.seq))
        failure = await self._send([event]) if event else None
        if failure and (failure.wait or not failure.rejected):
            self._back_off(failure)
        if event and failure and not self._gives_up(event, failure):
            entry.tries += 1
            entry.due = self._clock.now() + _pause(30, entry.tries, LONGEST_ASKED)
        else:
            self.cursor.deferred.remove(entry)

    async def _send(self, entries: Sequence[SealedEvent]) -> Undelivered | None:
        what = f"events {entries[0].seq} to {entries[-1].seq}" if entries[1:] else f"event {entries[0].id}"
        return await self._attempt(what, self._sender.send(entries))

    async def _attempt(self, what: str, sending: Awaitable[None]) -> Undelivered | None:
        cursor = self.cursor
        try:
            await sending
        except Undelivered as failure:
            cursor.error = str(failure)
            log.warning("notify: %s did not take %s: %s", self._name, what, failure)
            return failure
        if cursor.failures:
            log.info("notify: %s takes messages again", self._name)
        cursor.failures, cursor.due, cursor.delivered = 0, 0, self._clock.now()
        return None

    def _back_off(self, failure: Undelivered) -> None:
        cursor = self.cursor
        cursor.failures += 1
        cursor.due = self._clock.now() + max(_pause(1, cursor.failures, LONGEST_PAUSE), failure.wait)
        if cursor.failures >= FAILURES_TO_ALERT:
            self._alert(f"notifications are not reaching {self._name}: {failure}")

    def _gives_up(self, event: SealedEvent, failure: Undelivered) -> bool:
        if self._receiver.takes_all or self._clock.now() - event.time / 1e6 < self._receiver.give_up:
            return False
        self.cursor.dropped += 1
        self._audit.note("notify.drop", {}, receiver=self._name, event=event.id, reason=str(failure))
        self._alert(f"a notification for {self._name} was given up: {failure}")
        return True

    def _alert(self, reason: str) -> None:
        now, last = self._clock.now(), self.cursor.alerted
        if last is None or not 0 <= now - last < ALERT_SECONDS:
            self.cursor.alerted = now
            self._audit.alert({}, reason, code="notify", receiver=self._name)

    async def _save(self) -> None:
        await self._store.write(partial(cursors.save, receiver=self._name, cursor=self.cursor))
        self._saved = self._clock.monotonic()
