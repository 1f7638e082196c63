"""HTTP connections, by uvicorn's protocol on our own socket, limited in number and time."""

import asyncio
from typing import Any

from starlette.applications import Starlette
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from protocols.throttle import Throttle, origin

# A connection gets this long from its start, or from its last answer, to send a request and have it answered.
REQUEST_SECONDS = 60
MAX_HEAD_BYTES = 64 * 1024


class Listener:
    def __init__(self, app: Starlette, throttle: Throttle) -> None:
        self._throttle = throttle
        self._state = ServerState()
        self._config = Config(
            app,
            http="h11",
            ws="none",
            lifespan="off",
            log_config=None,
            # A path holds a sign-in's link, and a query the provider's code.
            access_log=False,
            proxy_headers=False,
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
        )
        self._config.load()

    def protocol(self) -> asyncio.Protocol:
        return _Connection(self._config, self._state, self._throttle)

    async def close(self) -> None:
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=2)


class _Connection(H11Protocol):
    def __init__(self, config: Config, state: ServerState, throttle: Throttle) -> None:
        super().__init__(config, state, {})
        self._throttle = throttle
        self._source: str | None = None
        self._deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        source = origin(self.client[0]) if self.client else None
        if source is None or self._throttle.enter(source):
            transport.abort()
        else:
            self._source = source
            self._allow_time()

    def _allow_time(self) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._deadline = self.loop.call_later(REQUEST_SECONDS, self.transport.abort)

    def on_response_complete(self) -> None:
        if self._source:
            self._allow_time()
        super().on_response_complete()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._source and self._deadline:
            self._deadline.cancel()
            self._throttle.leave(self._source)
            self._source = None
        super().connection_lost(exc)
