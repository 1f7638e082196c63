import asyncio
import contextlib
import logging
from dataclasses import replace
from pkgutil import resolve_name

from protocols.contract import Action, Claim, Code, Gate, Malformed, Refused, Session, Waiter
from protocols.contract.errors import INTERNAL_ERROR
from protocols.http.adapter import HttpAdapter
from protocols.http.exchange import Exchange
from protocols.http.model import JSON, Downstream, Request, settings_of
from protocols.http.upstream import ConnectionPool
from protocols.transport.tasks import first, within

log = logging.getLogger(__name__)
# A client that has only finished writing still gets a response that comes this soon.
_GRACE_SECONDS = 2
_STATUS = {
    **dict.fromkeys(
        (Code.NO_TOKEN, Code.UNKNOWN_TOKEN, Code.EXPIRED, Code.SPENT, Code.REVOKED, Code.SIGNATURE, Code.FOREIGN), 401
    ),
    **dict.fromkeys((Code.UNREACHABLE, Code.TARGET_LOST, Code.TLS, Code.SECRET, Code.UNMASKABLE), 502),
    **dict.fromkeys((Code.AUDIT, Code.UNAVAILABLE, Code.RECORDING), 503),
    **dict.fromkeys((Code.MALFORMED, Code.UNSUPPORTED, Code.NOT_JSON, Code.MISMATCH), 400),
    Code.NOT_FOUND: 404,
    Code.TOO_LARGE: 413,
    **dict.fromkeys((Code.TOO_MANY, Code.THROTTLED), 429),
    Code.LOGIN_TIME: 408,
    Code.FAULT: 500,
}


class UnexpectedResponse(Refused):
    """A refusal of a response that the target's API does not allow. The client gets its status, if that is an error."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(Code.TARGET_LOST, message)
        # If the target rejects the bastion's credential, the client must not take that for a call to sign in.
        self.status = status if 400 <= status < 600 and status not in (401, 403, 407) else 502


def status_of(refusal: Refused) -> int:
    return refusal.status if isinstance(refusal, UnexpectedResponse) else _STATUS.get(refusal.code, 403)


class HttpSession:
    """A session on an HTTP target, which has its kind's adapter serve requests, and turns refusals into responses."""

    def __init__(self, session: Session, **options: bool) -> None:
        self.session = session
        self.adapter: HttpAdapter = resolve_name(settings_of(session).adapter)(session, **options)
        self._pool = ConnectionPool(session, self.adapter.identity_headers)

    @classmethod
    async def open(cls, gate: Gate, claim: Claim, waiter: Waiter, **options: bool) -> "HttpSession":
        """`options` are for the adapter."""
        session = await gate.admit(claim)
        # This action stays open for the whole session, whose requests and responses go to its recording.
        action = Action((), f"connect to {claim.target}", read_only=True, recorded=True)
        try:
            await within(session, session.begin(action, waiter))
        except BaseException:
            session.close("it could not be opened")
            raise
        return cls(session, **options)

    async def close(self, reason: str) -> None:
        try:
            await self._pool.close()
        finally:
            self.session.close(reason)

    async def serve(self, client: Downstream, request: Request) -> None:
        """Serves one request. Several may run at once. Raises OSError if the client has gone."""
        exchange = Exchange(self.session, self._pool, client, request)
        try:
            await within(self.session, first(self.adapter.serve(exchange), _watch_client(client)))
        except Refused as refusal:
            await self._refuse(exchange, refusal)
        except Malformed as error:
            await self._refuse(exchange, Refused(Code.UNMASKABLE, f"the answer cannot be masked: {error}"))
        except OSError:
            raise
        except Exception:
            log.exception("a request failed in session %s", self.session.view.id)
            await self._refuse(exchange, Refused(Code.FAULT, INTERNAL_ERROR))
        finally:
            await exchange.close()

    async def _refuse(self, exchange: Exchange, refusal: Refused) -> None:
        if not refusal.logged and refusal.code not in (Code.DENIED, Code.CANCELLED, Code.ENDED):
            self.session.refuse(refusal.code, str(refusal))
        result = "interrupted" if refusal.code == Code.ENDED else "failed"
        exchange.outcome = replace(exchange.outcome, result=result, reason=str(refusal), tag=None)  # type: ignore[arg-type]
        await exchange.close()
        client, status = exchange.client, status_of(refusal)
        # A client that reads nothing must not delay the end of its session.
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_GRACE_SECONDS):
                if not client.started:
                    await exchange.respond(status, JSON, self.adapter.error(status, refusal, exchange.request))
                elif exchange.outcome.size is None:
                    # A response with a size passes unread under the target's length, which a trailer could fill up.
                    await client.write(self.adapter.error_trailer(status, refusal, exchange.request))


async def _watch_client(client: Downstream) -> None:
    await client.gives_up()
    await asyncio.sleep(_GRACE_SECONDS)
    raise ConnectionResetError("the client left")
