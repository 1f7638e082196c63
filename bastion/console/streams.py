"""Answers that go on for a while. Each ends when its login does."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from bastion.console.page_request import PageRequest
from bastion.store.database import StoreError
from protocols.contract import Code, Refused
from protocols.transport.tasks import first

POLL_SECONDS = 0.5


class StreamedResponse(StreamingResponse):
    """A response that ends with its login. It then lacks its last chunk, so a browser does not take it for whole."""

    def __init__(
        self, request: PageRequest, chunks: AsyncGenerator[bytes], kind: str, headers: dict[str, str], last: bytes = b""
    ) -> None:
        """If `last` is given, the response ends in good order with that instead."""
        super().__init__(chunks, media_type=kind, headers=headers)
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


async def download(request: PageRequest, chunks: AsyncIterator[bytes], name: str, kind: str) -> StreamedResponse:
    """Whatever is refused before the first chunk is still refused with a page."""
    start = await anext(chunks, b"")

    async def whole() -> AsyncGenerator[bytes]:
        try:
            yield start
            async for chunk in chunks:
                yield chunk
        finally:
            if isinstance(chunks, AsyncGenerator):
                await chunks.aclose()

    return StreamedResponse(request, whole(), kind, attachment(name))


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


async def in_batches(request: PageRequest, lines: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Reads lines that block, a batch at a time."""
    try:
        while batch := await request.caller.in_thread(lambda: b"".join(itertools.islice(lines, 64))):
            yield batch
    except ValueError as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be read: {error}") from None
