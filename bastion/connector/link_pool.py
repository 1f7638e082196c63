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
    """The connector's links, one to every relay, and the loops that dial for those that are missing.

    Relays cannot pass a stream to each other, and a balancer or the kernel picks the one that answers. So each relay
    says which others run, and the connector dials again until it has met them all, hanging up on those that it has
    already.
    """

    def __init__(
        self, settings: Callable[[], ConnectorConfig], key: asyncssh.SSHKey, outbound: OutboundDialler
    ) -> None:
        self._settings = settings
        self._key = key
        self._outbound = outbound
        self._links: dict[str, RelayLink] = {}
        self._live: frozenset[str] = frozenset()
        self._changed = asyncio.Event()
        self._eager_until = 0.0
        self._dial_loops, self._link_tasks = Tasks(), Tasks()

    def start(self) -> None:
        for address in dict.fromkeys(self._settings().bastion):
            self._dial_loops.start(self._dial_loop(address))

    async def stop_dialling(self) -> None:
        await self._dial_loops.cancel()

    async def close(self) -> None:
        await self.stop_dialling()
        for link in self._links.values():
            link.hang_up()
        await self._link_tasks.wait(2)
        await self._link_tasks.cancel()

    @property
    def _missing(self) -> frozenset[str]:
        return self._live - {link.relay_list.relay for link in self._links.values()}

    @property
    def _complete(self) -> bool:
        return bool(self._links) and not self._missing

    def _wake_dial_loops(self) -> None:
        self._eager_until = asyncio.get_running_loop().time() + _EAGER_SECONDS
        changed, self._changed = self._changed, asyncio.Event()
        changed.set()

    def _update_relays(self) -> None:
        before, self._live = self._live, frozenset().union(*(link.relay_list.live for link in self._links.values()))
        if self._missing - before:
            self._wake_dial_loops()

    async def _dial_loop(self, address: Endpoint) -> None:
        """Each address has its own pace, so that one which is down delays no other."""
        pause, logged, now = FIRST_PAUSE, "", asyncio.get_running_loop().time
        while True:
            problem = await self._dial_round(address)
            if problem and problem != logged and (pause > 1 or not self._links):
                log.warning("%s: %s; trying again", address, logged := problem)
            if self._complete:
                since, logged = now(), ""
                while self._complete:
                    await self._changed.wait()
                if now() - since > _STEADY_SECONDS:
                    pause = FIRST_PAUSE
                await asyncio.sleep(pause * random.random())
            else:
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._changed.wait(), pause * random.uniform(0.5, 1))
                    await asyncio.sleep(FIRST_PAUSE * random.random())
            pause = min(2 * pause, _EAGER_PAUSE if self._links and now() < self._eager_until else LONGEST_PAUSE)

    async def _dial_round(self, address: Endpoint) -> str:
        """Dials until every relay has a link. Otherwise it returns what stands in the way."""
        dials = 0
        while not self._complete:
            if dials >= _DIALS_PER_RELAY * max(len(self._live), 1):
                return f"no dial has reached the relays {wire.peer_text(', '.join(sorted(self._missing)))}"
            dials += 1
            try:
                link = await RelayLink.dial(address, self._settings(), self._key, self._update_relays)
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
            self._link_tasks.start(self._serve_link(link, address))
            self._update_relays()
        return ""

    async def _serve_link(self, link: RelayLink, address: Endpoint) -> None:
        relay, run = wire.peer_text(link.relay_list.relay), link.relay_list.run
        try:
            if await link.serve(self._outbound.opened):
                log.info("link up: relay %s, by %s", relay, address)
                await link.connection.wait_closed()
                log.info("link down: relay %s", relay)
        finally:
            link.connection.abort()
            del self._links[run]
            self._update_relays()
            self._wake_dial_loops()
