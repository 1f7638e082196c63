"""What programs call: `/v1` and the health checks. Answers are plain text, ready for a file."""

from urllib.parse import parse_qsl

from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response

from bastion.config.values import public_key
from bastion.core import Core
from bastion.identity import bearer
from bastion.operations import access
from bastion.operations.caller import Caller
from protocols.contract import Refused

MAX_BODY_BYTES = 16 * 1024


class Api:
    def __init__(self, core: Core) -> None:
        self._core = core

    async def certificate(self, request: Request, client: str) -> Response:
        core = self._core
        token, body = _bearer(request), await _body(request)
        login = await bearer.present(token, core.in_force.settings, core.issuers, core.clock)
        try:
            key = public_key(body.decode("utf-8-sig", errors="replace"))
        except ValueError as error:
            raise Refused("bad-key", f"the body must be the public key to certify: {error}") from None
        await core.logins.enter(login, client)
        return PlainTextResponse(await core.logins.certify(login, key, client) + "\n")

    async def token(self, request: Request, client: str) -> Response:
        """Takes `target`, `for` and `once` from the query or from a form."""
        core, token = self._core, _bearer(request)
        asked = {**dict(parse_qsl((await _body(request)).decode(errors="replace"))), **request.query_params}
        login = await bearer.present(token, core.in_force.settings, core.issuers, core.clock)
        if "target" not in asked:
            raise Refused("usage", "name the target, as in /v1/token?target=NAME")
        caller = Caller(core, await core.logins.enter(login, client), client)
        once = asked.get("once", "0").lower() not in ("0", "false", "no")
        return PlainTextResponse(await access.token(caller, asked["target"], asked.get("for"), once=once) + "\n")

    async def known_hosts(self, request: Request, client: str) -> Response:
        return PlainTextResponse(access.known_hosts(self._core))

    async def alive(self, request: Request, client: str) -> Response:
        return PlainTextResponse("ok\n")

    async def ready(self, request: Request, client: str) -> Response:
        reason = self._core.health.unready
        return PlainTextResponse(f"{reason or 'ok'}\n", 503 if reason else 200)


def _bearer(request: Request) -> str:
    scheme, _, token = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not token.strip():
        raise Refused("no-token", "send the job's OIDC token as `Authorization: Bearer TOKEN`")
    return token.strip()


async def _body(request: Request) -> bytes:
    body = b""
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise Refused("too-large", f"the body is larger than {MAX_BODY_BYTES} bytes")
    except ClientDisconnect:
        raise Refused("bad-key", "the client left before it had sent its key") from None
    return body
