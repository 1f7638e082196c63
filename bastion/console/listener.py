"""HTTP connections, by uvicorn's protocol on our own socket, limited in time."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.applications import Starlette
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from protocols.transport.proxy import Peer

# A connection gets this long from its start, or from its last answer, to send a request and have it answered.
REQUEST_SECONDS = 60
MAX_HEAD_BYTES = 64 * 1024


class ConsoleListener:
    """Serves the application on connections that the relay has accepted."""

    def __init__(self, app: Starlette) -> None:
        self._state = ServerState()
        self._config = Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            # A path contains a sign-in's link, and a query the provider's code.
            access_log=False,
            proxy_headers=False,
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        )
        self._config.load()

    def protocol(self, peer: Peer, leave: Callable[[], None]) -> asyncio.Protocol:
        return _Connection(self._config, self._state, peer, leave)

    async def close(self) -> None:
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=2)


class _Connection(H11Protocol):
    def __init__(self, config: Config, state: ServerState, peer: Peer, leave: Callable[[], None]) -> None:
        super().__init__(config, state, {"trust": self._trust})
        self._peer = peer
        self._leave = leave
        self._deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.client = self._peer[:2]
        self._allow_time()

    def _trust(self, seconds: float) -> None:
        """Stops counting a signed-in client among the strangers, and gives this answer so many more seconds."""
        self._leave()
        if not self.transport.is_closing():
            self._allow_time(seconds)

    def _allow_time(self, more: float = 0) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(REQUEST_SECONDS + more, self.transport.abort)

    def on_response_complete(self) -> None:
        if not self.transport.is_closing():
            self._allow_time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._leave()
        super().connection_lost(exc)
