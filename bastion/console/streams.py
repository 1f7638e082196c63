"""Answers that go on for a while. Each ends when its login does."""

import asyncio
import contextlib
from collections.abc import AsyncGenerator

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from bastion.console.page_request import PageRequest
from bastion.store.database import StoreError
from protocols.contract import Refused
from protocols.transport.tasks import first

POLL_SECONDS = 0.5


class StreamedResponse(StreamingResponse):
    """A response that ends with its login. It then lacks its last chunk, so a browser does not take it for whole."""

    def __init__(
        self,
        request: PageRequest,
        chunks: AsyncGenerator[bytes],
        kind: str,
        headers: dict[str, str],
        last: bytes = b"",
        start: bytes = b"",
    ) -> None:
        """If `last` is given, the response ends in good order with that instead. `start` precedes the chunks."""

        async def whole() -> AsyncGenerator[bytes]:
            if start:
                yield start
            async for chunk in chunks:
                yield chunk

        super().__init__(whole(), media_type=kind, headers=headers)
        self._request = request
        self._chunks = chunks
        self._last = last

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async with contextlib.aclosing(self._chunks):
            with contextlib.suppress(Refused, StoreError, ValueError, OSError):
                lapsed = await first(self.stream_response(send), self.listen_for_disconnect(receive), self._lapse())
                if lapsed and self._last:
                    await send({"type": "http.response.body", "body": self._last})

    async def _lapse(self) -> bool:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if not await self._request.console.browsers.resume(self._request.cookie, active=False):
                return True


async def download(request: PageRequest, chunks: AsyncGenerator[bytes], name: str, kind: str) -> StreamedResponse:
    """Whatever is refused before the first chunk is still refused with a page."""
    return StreamedResponse(request, chunks, kind, attachment(name), start=await anext(chunks, b""))


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}
