"""Headers that repeat part of the body. Whatever routes by them must act on what the gate has checked."""

import base64
import contextlib
import hmac
import re
import secrets
from collections.abc import Iterator
from decimal import Decimal, InvalidOperation

from protocols.contract import Code, Refused, Session
from protocols.http.events import Parser
from protocols.http.exchange import Exchange
from protocols.http.kinds.mcp import wire
from protocols.http.kinds.mcp.describe import NAMED
from protocols.http.kinds.mcp.wire import Message
from protocols.http.model import Headers, Request, header
from protocols.http.pacing import offload
from protocols.http.strict_json import JsonObject, RawJson, dump, object_at, objects_in

SESSION, VERSION, PARAM = "mcp-session-id", "mcp-protocol-version", "mcp-param-"
POSTED = (("content-type", "application/json"), ("accept", "application/json, text/event-stream"))
_WRAPPED = re.compile(r"=\?base64\?(.*)\?=")
_TOKEN = re.compile(r"[!#$%&'*+.^_`|~0-9A-Za-z-]+")
_MOST_PAGES = 50

# For each header, the keys that lead to its argument.
Marks = dict[str, tuple[str, ...]]


def sealed(session: Session, purpose: str, value: str) -> str:
    return f"{value}.{session.signer.sign(f'{purpose} {value}')}"


def opened(session: Session, purpose: str, shown: str) -> str:
    value = shown.rpartition(".")[0]
    if not hmac.compare_digest(sealed(session, purpose, value).encode(), shown.encode()):
        raise Refused(Code.NOT_FOUND, f"this {purpose} id was not given to you; start again with `initialize`")
    return value


def of_session(headers: Headers) -> Headers:
    return [each for each in headers if each[0] in (SESSION, VERSION)]


def encoded(value: str) -> str:
    if re.fullmatch(r"[ -~]*", value) and value == value.strip() and not _WRAPPED.fullmatch(value):
        return value
    return f"=?base64?{base64.b64encode(value.encode(errors='replace')).decode()}?="


def _decoded(value: str) -> str | None:
    try:
        return base64.b64decode(found[1], validate=True).decode() if (found := _WRAPPED.fullmatch(value)) else value
    except ValueError:
        return None


def _name(message: Message) -> object:
    return message.params.get("taskId" if message.method.startswith("tasks/") else NAMED.get(message.method, ""))


def of(message: Message) -> list[tuple[str, str]]:
    """What a client of a revision with no handshake sends."""
    mirrored = {VERSION: message.version, "mcp-method": message.method, "mcp-name": _name(message)}
    return [(name, encoded(value)) for name, value in mirrored.items() if isinstance(value, str) and value]


def check(headers: Headers, message: Message) -> None:
    """One that is missing is for the target to refuse."""
    expected = {"mcp-method": message.method, "mcp-name": _name(message)}
    for name, value in (expected | ({} if message.version is None else {VERSION: message.version})).items():
        given = [_decoded(each) for key, each in headers if key == name]
        if given and (value is None or given != [value]):
            raise Refused(Code.MISMATCH, f"the header {name.title()} does not agree with the body")


def _marks(schema: object, path: tuple[str, ...] = ()) -> Iterator[tuple[str, tuple[str, ...]]]:
    for key, inner in object_at(schema, "properties").items():
        if isinstance(mark := object_at(inner).get("x-mcp-header"), str) and _TOKEN.fullmatch(mark):
            yield PARAM + mark.lower(), (*path, key)
        yield from _marks(inner, (*path, key))


def _agrees(shown: str | None, value: object) -> bool:
    if isinstance(value, RawJson) and shown and re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", shown):
        with contextlib.suppress(InvalidOperation):
            return Decimal(shown) == Decimal(value.text)
    return value is not None and shown == _text(value)


def _text(value: object) -> str:
    return value if isinstance(value, str) else dump(value).decode()


class Parameters:
    """What the list of tools says: which argument each `Mcp-Param-*` repeats, and which tools change nothing."""

    def __init__(self) -> None:
        self._tools: dict[str, Marks] = {}
        self._read_only: dict[str, bool] = {}

    def forget(self) -> None:
        self._tools, self._read_only = {}, {}

    def learn(self, tools: object) -> None:
        for tool in objects_in(tools):
            if isinstance(name := tool.get("name"), str):
                self._tools[name] = dict(_marks(tool.get("inputSchema")))
                self._read_only[name] = object_at(tool, "annotations").get("readOnlyHint") is True

    async def is_read_only(self, exchange: Exchange, message: Message, session: Headers) -> bool:
        """`session` has the headers that name the call's session, if it is in one."""
        if (name := message.params["name"]) not in self._tools:
            await self._look_up(exchange, message, session)
        return self._read_only.get(name, False)

    async def headers(self, exchange: Exchange, message: Message, given: Headers) -> list[tuple[str, str]]:
        """Those that the call must have. Any that the client gave must agree with them."""
        if (name := message.params["name"]) not in self._tools:
            await self._look_up(exchange, message)
        arguments = message.params.get("arguments")
        marks = self._tools.get(name, {})
        values = {key: object_at(arguments, *path[:-1]).get(path[-1]) for key, path in marks.items()}
        values = {key: value for key, value in values.items() if isinstance(value, str | RawJson | bool)}
        for key in {key for key, _ in given if key in marks}:
            if not _agrees(_decoded(header(given, key)), values.get(key)):
                self.forget()
                raise Refused(Code.MISMATCH, f"the header {key.title()} does not agree with the body")
        return [(key, encoded(_text(value))) for key, value in values.items()]

    async def _look_up(self, exchange: Exchange, call: Message, session: Headers = ()) -> None:
        params: JsonObject = {"_meta": {k: v for k, v in call.meta.items() if k.startswith(wire.META)}}
        for _ in range(_MOST_PAGES):
            own_id = f"bastion-{secrets.token_hex(12)}"
            asking = Message({"jsonrpc": "2.0", "id": own_id, "method": "tools/list", "params": params})
            request = Request("POST", "/", "", [*POSTED, *(session or of(asking))], dump(asking.body))
            _, body = await exchange.look_up(request)
            result = await offload(len(body), _result_in, body, exchange.settings.max_message)
            self.learn(result.get("tools"))
            if call.params["name"] in self._tools or not result.get("nextCursor"):
                return
            params["cursor"] = result["nextCursor"]


def _result_in(body: bytes, limit: int) -> JsonObject:
    for data in (body, *(event.data for event in Parser(limit).feed(body) if event.data)):
        with contextlib.suppress(ValueError):
            if result := object_at(wire.load(data), "result"):
                return result
    return {}
