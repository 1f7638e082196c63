"""HTTP connections, by uvicorn's protocol on our own socket, limited in time."""

import asyncio
from typing import Any

from starlette.applications import Starlette
from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.server import ServerState

from protocols.contract import Refused
from protocols.transport.throttle import PendingLogin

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

    def protocol(self, login: PendingLogin) -> asyncio.Protocol:
        return _Connection(self._config, self._state, login)

    async def close(self) -> None:
        for connection in list(self._state.connections):
            connection.shutdown()
        if self._state.tasks:
            await asyncio.wait(self._state.tasks, timeout=2)


class _Connection(H11Protocol):
    def __init__(self, config: Config, state: ServerState, login: PendingLogin) -> None:
        super().__init__(config, state, {"trust": self._trust, "login": login})
        self._login = login
        self._deadline: asyncio.TimerHandle | None = None

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self.client = self._login.peer
        self._allow_time()
        self._login.on_eviction = self._evict
        self._note_whose_turn()
        if self._login.refusal:
            self._evict(self._login.refusal)

    def data_received(self, data: bytes) -> None:
        self._login.heard()
        super().data_received(data)
        self._note_whose_turn()

    def _note_whose_turn(self) -> None:
        answering = self.cycle and not (self.cycle.more_body or self.cycle.response_complete)
        self._login.awaits_client = not (answering or self._login.left)

    def _evict(self, refusal: Refused) -> None:
        """A connection that has had its answer is only closed, as any server may close one between requests."""
        if not (self.transport.is_closing() or (self.cycle and self.cycle.response_started)):
            body = f"{self._login.turn_away(refusal)}\n".encode()
            head = b"HTTP/1.1 429 Too Many Requests\r\nConnection: close\r\nContent-Type: text/plain\r\n"
            self.transport.write(b"%bContent-Length: %d\r\n\r\n%b" % (head, len(body), body))
        self.transport.close()

    def _trust(self, seconds: float) -> None:
        """Stops counting a signed-in client among the strangers, and gives this answer so many more seconds."""
        self._login.succeed()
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
        self._note_whose_turn()

    def connection_lost(self, exc: Exception | None) -> None:
        if self._deadline:
            self._deadline.cancel()
        self._login.leave()
        super().connection_lost(exc)
