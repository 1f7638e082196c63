"""Looking after the receivers of notifications."""

import asyncio
import secrets

from bastion.base.clock import stamp
from bastion.config.notify import ReceiverSettings
from bastion.config.reader import unknown
from bastion.notify.failure import Undelivered
from bastion.notify.notice import TEST
from bastion.operations.caller import Caller
from protocols.contract import Code, Refused

NONE = "there are no receivers; add a [[notify]] entry to bastion.toml"


async def standings(caller: Caller) -> list[dict[str, object]]:
    caller.require("admin", "notify status")
    services = caller.services

    def read() -> list[dict[str, object]]:
        with services.storage.store.reading() as db:
            return [services.notifier.status(db, receiver) for receiver in services.config.settings.receivers]

    await caller.catch_up()
    return await caller.slowly(read)


async def test(caller: Caller, name: str | None) -> dict[str, str | None]:
    """Why each receiver did not take the message, or None. It is sent once, ahead of any backlog."""
    caller.require("admin", "notify test")
    services = caller.services
    known = {receiver.name: receiver for receiver in services.config.settings.receivers}
    if not known or (name and name.lower() not in known):
        raise Refused(Code.NOT_FOUND, unknown("receiver", name[:128], known) if name and known else NONE)

    async def send(receiver: ReceiverSettings) -> str | None:
        event = {"id": secrets.token_hex(16), "type": TEST, "time": stamp(services.clock.now(), exact=True)}
        try:
            await services.notifier.sender(receiver).send_event(
                {**event, "user": caller.user, "receiver": receiver.name}
            )
        except Undelivered as failure:
            return str(failure)
        return None

    chosen = [name.lower()] if name else list(known)
    await services.audit.commit(TEST, caller.context, receivers=chosen)
    return dict(zip(chosen, await asyncio.gather(*(send(known[each]) for each in chosen)), strict=True))
