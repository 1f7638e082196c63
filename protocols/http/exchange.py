"""One request, and all that a kind can do about it."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from dataclasses import replace

from protocols.contract import Action, Code, Outcome, Pair, Permit, Refused, Session, Waiter
from protocols.http import codings, headers
from protocols.http.model import UPGRADE, Front, Headers, Request, settings_of, without
from protocols.http.upstream import Pool, Reply


class Exchange:
    def __init__(self, session: Session, pool: Pool, front: Front, request: Request) -> None:
        self.session = session
        self.settings = settings_of(session)
        self.front = front
        # A kind may replace it, with what it wants forwarded.
        self.request = request
        # What the permits end with. A kind may add to it.
        self.outcome = Outcome("interrupted")
        # Sees each further piece of the body before the target does, and may refuse it.
        self.check_more: Callable[[bytes], Awaitable[None]] | None = None
        self._pool = pool
        self._permits: list[Permit] = []
        self._replies: list[Reply] = []
        self._sent = 0
        self._unmasked = False

    @property
    def has_masks(self) -> bool:
        """It is read afresh each time, since the policy may change while a request waits for an approver."""
        return self.session.view.has_masks

    @property
    def has_field_masks(self) -> bool:
        return bool(self.session.view.fields.masked)

    async def _more(self) -> bytes:
        data = await self.front.read()
        self.session.touch()
        self._sent += len(data)
        if self.check_more:
            await self.check_more(data)
        return data

    async def read_some(self, size: int, flush_timeout: float | None) -> None:
        """Adds to the request's body, until it is whole or larger than `size`."""
        body, whole = bytearray(self.request.body), self.request.whole
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(flush_timeout):
                while not whole and len(body) <= size:
                    body += (data := await self._more())
                    whole = not data
        self.request = replace(self.request, body=bytes(body), whole=whole)

    async def read_body(self) -> bytes:
        """All of it, decompressed. That is also what will be forwarded."""
        limit, declared = self.settings.max_message, self.request.header("content-length")
        if int(declared or 0) <= limit:
            await self.read_some(limit, None)
        if not self.request.whole or len(self.request.body) > limit:
            raise Refused(Code.TOO_LARGE, f"the request is larger than the limit of {limit} bytes")
        body = codings.decoded(self.request.body, self.request.coding, limit)
        self.request = replace(self.request, body=body, headers=without(self.request.headers, "content-encoding"))
        return body

    async def begin(self, action: Action, waiter: Waiter | None = None) -> Permit:
        """Its permit is finished when the exchange is."""
        self._permits.append(await self.session.begin(action, waiter or self.front))
        return self._permits[-1]

    def record_body(self, action: Action) -> None:
        """Records the request's body in full, if the event of the action that has just begun keeps less of it."""
        if action.in_full and (whole := action.in_full()) != action.arguments:
            self._permits[-1].body.note("request", whole[0])

    async def allow_unmasked(self, pair: Pair, why: str) -> None:
        """Passing data unmasked is an action of its own, which the gate decides and logs once for each response."""
        if self._unmasked:
            return
        try:
            await self.begin(
                Action((replace(pair, verb="opaque"),), f"pass an answer unmasked, since {why}", reads=True)
            )
        except Refused as refusal:
            raise Refused(refusal.code, f"the answer cannot be masked, since {why}, and {refusal}") from None
        self._unmasked = True

    async def forward(self, request: Request | None = None) -> Reply:
        """Sends `request`, with the target's credential in place of the user's."""
        assert self._permits, "nothing reaches a target without a permit"
        request = request or self.request
        passed = headers.for_target(request.headers)
        if not request.whole and (length := request.header("content-length")):
            passed.append(("content-length", length))
        if request.upgrade == "websocket":
            passed += UPGRADE
        self._replies.append(await self._pool.send(replace(request, headers=passed), self._more))
        return self._replies[-1]

    async def look_up(self, request: Request) -> tuple[int, bytes]:
        """A question of the bastion's own, for describing the request. Its answer must never reach the client."""
        reply = await self._pool.send(request, self._more)
        try:
            return reply.status, await reply.whole(self.settings.max_message)
        finally:
            await self._pool.release(reply.link)

    def headers_of(self, reply: Reply, *, rewritten: bool = True) -> list[tuple[str, str]]:
        """For the client. A body that is `rewritten` has another length, and no coding."""
        passed = headers.for_client(reply.headers, self.session, self.settings, self.front.prefix)
        return without(passed, "content-length", "content-encoding") if rewritten else passed

    async def start(self, status: int, headers: Headers) -> None:
        """Sends the status and the headers, unless they have gone already."""
        if not self.front.started:
            self.outcome = replace(self.outcome, status=status)
            await self.front.start(status, headers)

    async def finish(self) -> None:
        status = self.outcome.status or 0
        self.outcome = replace(self.outcome, result="ok" if status < 400 else "failed", tag=f"HTTP {status}")
        # Logged first, so that a client which has its answer can find its event.
        self.end_permits()
        await self.front.finish()

    async def respond(self, status: int, headers: Headers, body: bytes) -> None:
        await self.start(status, [*without(headers, "content-length"), ("content-length", str(len(body)))])
        await self.front.write(body)
        await self.finish()

    def end_permits(self) -> None:
        self._unmasked = False
        while self._permits:
            self._permits.pop().finish(replace(self.outcome, sent=self.outcome.sent or self._sent or None))

    async def close(self) -> None:
        self.end_permits()
        while self._replies:
            await self._pool.release(self._replies.pop().link)
