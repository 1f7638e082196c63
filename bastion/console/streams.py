"""Answers that go on for a while. Each ends when its login does."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping

from starlette.responses import StreamingResponse
from starlette.types import Receive, Scope, Send

from bastion.console.page_request import PageRequest
from bastion.store.database import StoreError
from protocols.contract import Code, Refused
from protocols.transport.tasks import first

LOOK_SECONDS = 0.5


class StreamedResponse(StreamingResponse):
    """One that is cut short lacks its last chunk, so a browser does not take it for a whole file."""

    def __init__(
        self,
        visit: PageRequest,
        chunks: AsyncGenerator[bytes],
        kind: str,
        headers: Mapping[str, str],
        last: bytes = b"",
    ) -> None:
        """`last` ends it in good order instead, when the login ends."""
        super().__init__(chunks, media_type=kind, headers=headers)
        self._visit = visit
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
            await asyncio.sleep(LOOK_SECONDS)
            if not await self._visit.site.browsers.resume(self._visit.cookie, active=False):
                return True


async def download(visit: PageRequest, chunks: AsyncIterator[bytes], name: str, kind: str) -> StreamedResponse:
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

    return StreamedResponse(visit, whole(), kind, attachment(name))


def attachment(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}


async def in_batches(visit: PageRequest, lines: Iterator[bytes]) -> AsyncIterator[bytes]:
    """Of lines that block as they are read."""
    try:
        while batch := await visit.caller.slowly(lambda: b"".join(itertools.islice(lines, 64))):
            yield batch
    except ValueError as error:
        raise Refused(Code.DAMAGED, f"the recording cannot be read: {error}") from None
