"""One session on an HTTP target: its kind, its connections, and what becomes of each request."""

import asyncio
import contextlib
import logging
from collections.abc import Callable, Mapping
from dataclasses import replace

from protocols.contract import Action, Claim, Code, Gate, Malformed, Refused, Session, Waiter
from protocols.http.adapter import HttpAdapter
from protocols.http.exchange import Exchange
from protocols.http.model import Front, HttpSettings, Request
from protocols.http.upstream import Pool
from protocols.transport.tasks import first, within

log = logging.getLogger(__name__)
JSON = (("content-type", "application/json"),)
# A client that has only finished writing still gets an answer that comes this soon.
_GRACE_SECONDS = 2
_STATUS = {
    **dict.fromkeys(
        (Code.NO_TOKEN, Code.UNKNOWN_TOKEN, Code.EXPIRED, Code.SPENT, Code.REVOKED, Code.SIGNATURE, Code.FOREIGN), 401
    ),
    **dict.fromkeys((Code.UNREACHABLE, Code.TARGET_LOST, Code.TLS, Code.SECRET, Code.UNMASKABLE), 502),
    **dict.fromkeys((Code.AUDIT, Code.UNAVAILABLE, Code.RECORDING), 503),
    Code.MALFORMED: 400,
    Code.NOT_FOUND: 404,
    Code.TOO_LARGE: 413,
    Code.UNSUPPORTED: 400,
    Code.TOO_MANY: 429,
    Code.FAULT: 500,
}

Kinds = Mapping[str, Callable[[Session], HttpAdapter]]


def status_of(refusal: Refused) -> int:
    return _STATUS.get(refusal.code, 403)


class HttpSession:
    def __init__(self, session: Session, kinds: Kinds) -> None:
        settings = session.view.settings
        assert isinstance(settings, HttpSettings)
        self.session = session
        self.kind = kinds[settings.kind](session)
        self._pool = Pool(session, settings)

    @classmethod
    async def open(cls, gate: Gate, claim: Claim, kinds: Kinds, waiter: Waiter) -> "HttpSession":
        session = await gate.admit(claim)
        try:
            # It stays open for the whole session, whose requests and answers go to its recording.
            await within(
                session, session.begin(Action((), f"connect to {claim.target}", reads=True, recorded=True), waiter)
            )
        except BaseException:
            session.close("it could not be opened")
            raise
        return cls(session, kinds)

    async def close(self, reason: str) -> None:
        try:
            await self._pool.close()
        finally:
            self.session.close(reason)

    async def answer(self, front: Front, request: Request) -> None:
        """Several may run at once. Raises OSError if the client has gone."""
        exchange = Exchange(self.session, self._pool, front, request, self.kind.behalf)
        try:
            await within(self.session, first(self.kind.serve(exchange), _left(front)))
        except Refused as refusal:
            await self._refuse(exchange, refusal)
        except Malformed as error:
            await self._refuse(exchange, Refused(Code.UNMASKABLE, f"the answer cannot be masked: {error}"))
        except OSError:
            raise
        except Exception:
            log.exception("a request failed in session %s", self.session.view.id)
            await self._refuse(
                exchange, Refused(Code.FAULT, "the bastion hit an internal error; its log has the details")
            )
        finally:
            await exchange.close()

    async def _refuse(self, exchange: Exchange, refusal: Refused) -> None:
        if not refusal.logged and refusal.code not in (Code.DENIED, Code.CANCELLED, Code.ENDED):
            self.session.refuse(refusal.code, str(refusal))
        result = "interrupted" if refusal.code == Code.ENDED else "failed"
        exchange.outcome = replace(exchange.outcome, result=result, reason=str(refusal), tag=None)  # type: ignore[arg-type]
        await exchange.close()
        front, status = exchange.front, status_of(refusal)
        # A client that reads nothing does not get to delay its end.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                if not front.started:
                    status, body = self.kind.error(status, refusal, exchange.request)
                    await exchange.respond(status, JSON, body)
                elif exchange.outcome.size is None:
                    # An answer whose size is noted passes unread, with the target's length, which words could fill.
                    await front.write(self.kind.last_words(status, refusal, exchange.request))


async def _left(front: Front) -> None:
    await front.gives_up()
    await asyncio.sleep(_GRACE_SECONDS)
    raise ConnectionResetError("the client left")
