"""The state of the receivers of notifications, and test messages to them."""

import asyncio
import secrets

from bastion.base.clock import stamp
from bastion.config.notify import ReceiverSettings
from bastion.config.reader import unknown
from bastion.notify.failure import Undelivered
from bastion.notify.notice import TEST
from bastion.operations.caller import Caller
from protocols.contract import Code, Refused

NO_RECEIVERS = "there are no receivers; add a [[notify]] entry to bastion.toml"


async def statuses(caller: Caller) -> list[dict[str, object]]:
    caller.require("admin", "notify status")
    services = caller.services

    def read() -> list[dict[str, object]]:
        with services.storage.store.reading() as db:
            return [services.notifier.status(db, receiver) for receiver in services.config.settings.receivers]

    await caller.seal_log()
    return await caller.in_thread(read)


async def test(caller: Caller, name: str | None) -> dict[str, str | None]:
    """Why each receiver did not take the message, or None. It is sent once, ahead of any backlog."""
    caller.require("admin", "notify test")
    services = caller.services
    known = {receiver.name: receiver for receiver in services.config.settings.receivers}
    if not known or (name and name.lower() not in known):
        raise Refused(Code.NOT_FOUND, unknown("receiver", name[:128], known) if name and known else NO_RECEIVERS)

    async def send(receiver: ReceiverSettings) -> str | None:
        event = {"id": secrets.token_hex(16), "type": TEST, "time": stamp(services.clock.now(), exact=True)}
        event.update(user=caller.user, receiver=receiver.name)
        try:
            await services.notifier.sender(receiver).send_event(event)
        except Undelivered as failure:
            return str(failure)
        return None

    chosen = [name.lower()] if name else list(known)
    await caller.commit(TEST, receivers=chosen)
    return dict(zip(chosen, await asyncio.gather(*(send(known[each]) for each in chosen)), strict=True))
