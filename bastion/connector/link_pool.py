"""Keeps one link to every relay.

Relays cannot pass a stream to each other, and a balancer or the kernel picks the one that answers. So each relay says
which others run, and the connector dials again until it has met them all, hanging up on those that it has already.
"""

import asyncio
import contextlib
import logging
import random
from collections.abc import Callable

import asyncssh

from bastion.connector import wire
from bastion.connector.link import RelayLink
from bastion.connector.outbound import OutboundDialler
from bastion.connector.settings import ConnectorConfig
from protocols.contract import Refused
from protocols.settings.values import Endpoint
from protocols.transport.tasks import Tasks

FIRST_PAUSE, LONGEST_PAUSE = 0.25, 15.0
# With an even spread, a round of this many dials for each relay misses a given one about once in eight.
_DIALS_PER_RELAY = 2
# A balancer takes a while to trust a new node, and its first users come as soon as that lets us through. So for a time
# after a relay goes missing, the pauses stay shorter than those users wait for a link.
_EAGER_SECONDS, _EAGER_PAUSE = 120, 2.0
# A link that lasts this long shows that the trouble is over.
_STEADY_SECONDS = 5

log = logging.getLogger(__name__)


class LinkPool:
    def __init__(self, settings: Callable[[], ConnectorConfig], key: asyncssh.SSHKey, exit: OutboundDialler) -> None:
        self._settings = settings
        self._key = key
        self._exit = exit
        self._links: dict[str, RelayLink] = {}
        self._live: frozenset[str] = frozenset()
        self._news = asyncio.Event()
        self._eager_until = 0.0
        self._seekers, self._holders = Tasks(), Tasks()

    def start(self) -> None:
        for address in dict.fromkeys(self._settings().bastion):
            self._seekers.start(self._seek(address))

    async def stop_dialling(self) -> None:
        await self._seekers.cancel()

    async def close(self) -> None:
        await self.stop_dialling()
        for link in self._links.values():
            link.hang_up()
        await self._holders.wait(2)
        await self._holders.cancel()

    @property
    def _missing(self) -> frozenset[str]:
        return self._live - {link.relay_list.relay for link in self._links.values()}

    @property
    def _whole(self) -> bool:
        return bool(self._links) and not self._missing

    def _announce(self) -> None:
        self._eager_until = asyncio.get_running_loop().time() + _EAGER_SECONDS
        news, self._news = self._news, asyncio.Event()
        news.set()

    def _recount(self) -> None:
        before, self._live = self._live, frozenset().union(*(link.relay_list.live for link in self._links.values()))
        if self._missing - before:
            self._announce()

    async def _seek(self, address: Endpoint) -> None:
        """Each address has its own pace, so that one which is down delays no other."""
        pause, said, now = FIRST_PAUSE, "", asyncio.get_running_loop().time
        while True:
            trouble = await self._round(address)
            if trouble and trouble != said and (pause > 1 or not self._links):
                log.warning("%s: %s; trying again", address, said := trouble)
            if self._whole:
                since, said = now(), ""
                while self._whole:
                    await self._news.wait()
                if now() - since > _STEADY_SECONDS:
                    pause = FIRST_PAUSE
                await asyncio.sleep(pause * random.random())
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._news.wait(), pause * random.uniform(0.5, 1))
                    await asyncio.sleep(FIRST_PAUSE * random.random())
            pause = min(2 * pause, _EAGER_PAUSE if self._links and now() < self._eager_until else LONGEST_PAUSE)

    async def _round(self, address: Endpoint) -> str:
        """Says what stands in the way, if anything does."""
        dials = 0
        while not self._whole:
            if dials >= _DIALS_PER_RELAY * max(len(self._live), 1):
                return f"no dial has reached the relays {wire.printable(', '.join(sorted(self._missing)))}"
            dials += 1
            try:
                link = await RelayLink.dial(address, self._settings(), self._key, self._recount)
            except Refused as refusal:
                return str(refusal)
            except Exception:
                log.exception("dialling %s failed", address)
                return "an internal error"
            if link.relay_list.run in self._links:
                link.hang_up()
                # Connectors that dialled in step could each get the same node from a round-robin balancer.
                await asyncio.sleep(0.03 * random.random())
                continue
            self._links[link.relay_list.run] = link
            self._holders.start(self._hold(link, address))
            self._recount()
        return ""

    async def _hold(self, link: RelayLink, address: Endpoint) -> None:
        relay, run = wire.printable(link.relay_list.relay), link.relay_list.run
        try:
            if await link.serve(self._exit.opened):
                log.info("link up: relay %s, by %s", relay, address)
                await link.connection.wait_closed()
                log.info("link down: relay %s", relay)
        finally:
            link.connection.abort()
            del self._links[run]
            self._recount()
            self._announce()
