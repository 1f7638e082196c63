"""Masks the target's messages, and keeps them valid MCP.

Ids, cursors and blobs must pass as they are, yet may hold anything. They are lifted out before the filter, and put back
after it, so they are never recorded. Schemas are lifted too, since there a key names a field and does not hold one.
"""

import re
import secrets
import string
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

from protocols.contract import Action, Code, JsonLayout, Malformed, Pair, Refused
from protocols.contract.permits import BodyResult
from protocols.http.events import EVENT_STREAM, Parser
from protocols.http.exchange import Exchange
from protocols.http.kinds.mcp import describe, wire
from protocols.http.kinds.mcp.wire import Message
from protocols.http.pacing import apply_filter, offload
from protocols.http.relay import obstacle
from protocols.http.session import UnexpectedResponse
from protocols.http.strict_json import JsonObject, all_objects, dump, object_at, objects_in
from protocols.http.upstream import Reply

_OPAQUE = (
    *("id", "result.nextCursor", "result.requestState", "result.taskId", "result.task.taskId", "result.tasks.taskId"),
    *("params.progressToken", "params.requestId", "params.elicitationId", "params.taskId"),
    "error.data.elicitations.elicitationId",
)
_OPAQUE_META = ("progressToken", f"{wire.META}subscriptionId", f"{wire.META}related-task")
# The params of the target's own requests, whether they come alone or inside a result.
_REQUESTS = ("params", "result.inputRequests.*.params")
_SCHEMAS = (
    *("result.tools.inputSchema", "result.tools.outputSchema"),
    *(f"{at}.{end}" for at in _REQUESTS for end in ("requestedSchema", "tools.inputSchema")),
)
_BLOCKS = ("result.content", *(f"{at}.messages.content" for at in ("result", *_REQUESTS)))
# Words of the protocol, which a field such as `*.type` must not reach.
_SPARED = (
    *("jsonrpc", "method", "error.code", "params.level", "params.progress", "params.total", "params.mode"),
    *(f"result.{key}" for key in ("resulttype", "iserror", "ttlms", "cachescope", "inputrequests.*.method")),
    *(f"{at}.{key}" for at in (*_BLOCKS, "result.contents") for key in ("type", "mimetype")),
    *("result.messages.role", "params.messages.role", "result.inputrequests.*.params.messages.role"),
    f"result._meta.{wire.META}serverinfo",
)
_GREETING = ("result.serverinfo", "result.capabilities", "result.protocolversion", "result.supportedversions")
_SPARED_IN = {
    **dict.fromkeys(("initialize", "server/discover"), _GREETING),
    "tools/list": ("result.tools.name",),
    "prompts/list": ("result.prompts.name", "result.prompts.arguments.name"),
}
_LONGEST_QUOTED = 2000
_SAMPLES = ("default", "const", "enum", "examples")

# A place in a message: what holds a value, and its key or index there.
Slot = tuple[Any, Any]


@dataclass(frozen=True)
class Arrival:
    # None for an event that only keeps the stream alive, or says how to resume it.
    message: Message | None
    size: int = 0
    event_id: str | None = None
    # Milliseconds to wait before resuming.
    retry: int | None = None


def _messages(data: bytes) -> list[Message]:
    try:
        value = wire.load(data)
    except ValueError as error:
        raise Refused(Code.UNMASKABLE, f"the target's message is not valid JSON: {error}") from None
    bodies = value if isinstance(value, list) else [value]
    if not all(isinstance(body, dict) and body.get("jsonrpc") == "2.0" for body in bodies):
        raise Refused(Code.UNMASKABLE, "the target's message is not JSON-RPC")
    return list(map(Message, bodies))


async def arrivals(exchange: Exchange, reply: Reply) -> AsyncIterator[Arrival]:
    limit = exchange.settings.max_message
    if why := obstacle(reply):
        raise UnexpectedResponse(
            reply.status, f"the target's answer cannot be read, since {exchange.session.masks.text(why)}"
        )
    if reply.media != EVENT_STREAM:
        for arrival in await _whole(exchange, reply):
            yield arrival
        return
    parser = Parser(limit)
    while data := await reply.read():
        for event in parser.feed(data):
            fields = {name: value.removeprefix(b" ") for name, _, value in (x.partition(b":") for x in event.lines)}
            size = len(event.data or b"") if event.name == "message" else 0
            for message in await offload(size, _messages, event.data or b"") if size else ():
                yield Arrival(message, size)
            event_id = fields[b"id"].decode() if re.fullmatch(rb"[ -~]{1,1024}", fields.get(b"id", b"")) else None
            retry = int(fields[b"retry"]) if re.fullmatch(rb"[0-9]{1,9}", fields.get(b"retry", b"")) else None
            if event_id or retry is not None or not size:
                yield Arrival(None, 0, event_id, retry)


async def _whole(exchange: Exchange, reply: Reply) -> list[Arrival]:
    body = await reply.whole(exchange.settings.max_message)
    if reply.status < 300 and not body.strip():
        return []
    try:
        return [Arrival(message, len(body)) for message in await offload(len(body), _messages, body)]
    except Refused:
        if reply.status < 300:
            raise
    # As it would be stored, since no rule has counted it.
    layout = JsonLayout(describe.scopes(exchange.session, ()))
    said = exchange.session.masks.for_log(body, layout) if len(body) <= _LONGEST_QUOTED else ""
    raise UnexpectedResponse(reply.status, f"the target answered HTTP {reply.status} {' '.join(said.split())}".rstrip())


def _slots(value: object, path: list[str]) -> Iterator[Slot]:
    if isinstance(value, list):
        for each in value:
            yield from _slots(each, path)
    elif isinstance(value, dict):
        for key in list(value) if path[0] == "*" else [path[0]] * (path[0] in value):
            yield from _slots(value[key], path[1:]) if path[1:] else [(value, key)]


def _blobs_and_uris(body: JsonObject) -> tuple[list[Slot], list[JsonObject]]:
    blobs, encoded = [], []
    for each in all_objects(body):
        key = "data" if each.get("type") in ("image", "audio") else "blob" if "uri" in each else ""
        if key and each.get(key) and isinstance(each[key], str):
            blobs.append((each, key))
        if isinstance(each.get("uri"), str) and "%" in each["uri"]:
            encoded.append(each)
    return blobs, encoded


def _texts(holder: Any, key: Any, path: str = "", field: str = "") -> Iterator[tuple[Slot, str]]:
    """A schema's values, each with the field that it is a sample of, if it is one."""
    value = holder[key]
    if isinstance(value, list):
        for index in range(len(value)):
            yield from _texts(value, index, path, field)
    elif isinstance(value, dict):
        for name in value:
            if field:
                yield from _texts(value, name, path, f"{field}.{name}")
            elif name == "properties" and isinstance(value[name], dict):
                for inner in value[name]:
                    yield from _texts(value[name], inner, f"{path}.{inner}".lstrip("."))
            else:
                yield from _texts(value, name, path, (path or name) * (name in _SAMPLES))
    elif field or isinstance(value, str):
        yield (holder, key), field


class Answers:
    """Those of one action. `params` are its request's."""

    def __init__(self, exchange: Exchange, result: BodyResult, action: Action, method: str, params: JsonObject) -> None:
        self._exchange = exchange
        self._session = session = exchange.session
        self._result = result
        self._method = method
        self._params = params
        self._pair = action.pairs[0] if action.pairs else Pair("opaque")
        self._scopes = JsonLayout(describe.scopes(session, action.pairs))
        spared = tuple(tuple(path.lower().split(".")) for path in (*_SPARED, *_SPARED_IN.get(method, ())))
        # A catalogue is no tool's result, though the samples in its schemas may be.
        catalogue = method in describe.LISTS or method in _SPARED_IN
        self._filter = result.json(JsonLayout(() if catalogue else self._scopes.scopes, spared=spared))
        self._mark = "~" + "".join(secrets.choice(string.ascii_lowercase) for _ in range(10))

    async def mask(self, body: JsonObject, size: int) -> bytes:
        """It changes `body`."""
        self._narrow(object_at(body, "result"))
        blobs, encoded = await offload(size, _blobs_and_uris, body)
        # In a list, one could only be a sample in a schema.
        blobs = [] if self._method in describe.LISTS else blobs
        if blobs and self._exchange.has_masks:
            await self._exchange.allow_unmasked(self._pair, "it holds an image, audio or a blob")
        for each in encoded:
            if self._session.masks.kinds_in(dump(unquote(each["uri"])), JsonLayout()):
                each["uri"] = unquote(each["uri"])
        slots = [*blobs, *await self._schemas(body), *await self._completions(body)]
        slots += [slot for path in _OPAQUE for slot in _slots(body, path.split("."))]
        for at in ("result", "params"):
            slots += [slot for key in _OPAQUE_META for slot in _slots(body, [at, "_meta", key])]
        lifted = []
        for number, (holder, key) in enumerate(slots):
            lifted.append({key: holder.pop(key)})
            # No mask alters a null.
            holder[f"{key}{self._mark}{number}"] = None
        shown = await apply_filter(self._filter, await offload(size, dump, body))
        return await offload(size, self._restored, shown, lifted)

    def _restored(self, shown: bytes, lifted: list[JsonObject]) -> bytes:
        pieces = re.split(rb'%b([0-9]+)":null' % self._mark.encode(), shown)
        if len(pieces) != 2 * len(lifted) + 1:
            raise Malformed("a mask covers one of the protocol's own keys")
        for at in range(1, len(pieces), 2):
            pieces[at] = b'":' + dump(*lifted[int(pieces[at])].values())
        return b"".join(pieces)

    def _narrow(self, result: JsonObject) -> None:
        """The client is offered only what it may use."""
        view = self._session.view
        if self._method in describe.LISTS:
            key, verb, name = describe.LISTS[self._method]
            if isinstance(result.get(key), list):
                named = [each for each in objects_in(result[key]) if isinstance(each.get(name), str)]
                result[key] = [each for each in named if view.allows(verb, each[name])]
        if view.requires_analysis and not view.allows("opaque"):
            object_at(result, "capabilities").pop("tasks", None)
            object_at(result, "capabilities", "extensions").pop(f"{wire.META}tasks", None)
        # What one user is shown is not for another.
        if "cacheScope" in result:
            result["cacheScope"] = "private"

    async def _schemas(self, body: JsonObject) -> list[Slot]:
        schemas = [slot for path in _SCHEMAS for slot in _slots(body, path.split("."))]
        await self._mask_as([text for slot in schemas for text in _texts(*slot)], None)
        return schemas

    async def _completions(self, body: JsonObject) -> list[Slot]:
        """They are values of the argument that is being completed."""
        slots = list(_slots(body, ["result", "completion", "values"]))
        field = str(object_at(self._params, "argument").get("name", ""))
        await self._mask_as([(slot, field) for slot in slots], "")
        return slots

    async def _mask_as(self, values: list[tuple[Slot, str]], label: str | None) -> None:
        if values:
            labelled = [{field: holder[key]} if field else [holder[key]] for (holder, key), field in values]
            shown = await apply_filter(self._result.json(self._scopes, label=label), dump(labelled))
            for ((holder, key), field), masked in zip(values, wire.load(shown), strict=True):
                (holder[key],) = masked.values() if field else masked
