"""Which of a model endpoint's requests are known, and what becomes of each."""

import json
import re
from dataclasses import replace

from protocols.contract import Action, Code, JsonLayout, Pair, Permit, Refused
from protocols.http import describe, paths, websocket
from protocols.http.adapter import HttpAdapter
from protocols.http.events import EVENT_STREAM, Event
from protocols.http.exchange import Exchange
from protocols.http.kinds.llm import parts
from protocols.http.kinds.llm.answer import Answer
from protocols.http.kinds.llm.prompt import ANY_MODEL, Prompt, pair_for
from protocols.http.model import Request
from protocols.http.pacing import apply_filter, offload
from protocols.http.relay import obstacle, relay
from protocols.http.strict_json import dump, objects_in

_PROMPTED = re.compile(
    r"(?:/v1)?/((?:chat/)?completions|responses(?:/input_tokens)?|embeddings|messages(?:/count_tokens)?)"
)
_MODELS = re.compile(r"(?:/v1)?/models(?:/(.+))?")
_VERBS = ("get", "head", "options", "post", "put", "patch", "delete")
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


class Llm(HttpAdapter):
    async def serve(self, exchange: Exchange) -> None:
        request = exchange.request
        plain = not request.upgrade and all(key.lower() != "_method" for key, _ in request.parameters)
        if plain and request.method == "POST" and (known := _PROMPTED.fullmatch(request.path)):
            await self._prompt(exchange, known[1])
        elif plain and request.method == "GET" and request.whole and (known := _MODELS.fullmatch(request.path)):
            await self._models(exchange, known[1] and paths.named(known[1]).replace("%2F", "/"))
        else:
            await self._other(exchange)

    async def _begin(self, exchange: Exchange, action: Action) -> Permit:
        try:
            return await exchange.begin(action)
        except Refused as refusal:
            if refusal.code == Code.DENIED and action.doubt and action.doubt not in str(refusal):
                raise Refused(Code.DENIED, f"{action.doubt} ({refusal})") from None
            raise

    async def _prompt(self, exchange: Exchange, endpoint: str) -> None:
        session, body = self.session, await exchange.read_body()
        prompt = await offload(len(body), Prompt, body)
        view = session.view
        masks = view.has_masks and exchange.settings.mask_prompts
        doubt = prompt.unreadable if masks or view.has_rules else None
        doubt = doubt or (prompt.unmaskable_answer if view.has_masks else None)
        action = await offload(len(body), prompt.action, session, exchange.request, doubt)
        result = (await self._begin(exchange, action)).body
        await prompt.record(result)
        document = await prompt.masked(result, len(body)) if masks else prompt.document
        # These streams tell their token use only if asked.
        options = document.get("stream_options") or {}
        unasked = endpoint.endswith("completions") and document.get("stream") is True and isinstance(options, dict)
        if unasked := unasked and not options.get("include_usage"):
            document = document | {"stream_options": options | {"include_usage": True}}
        sent = await offload(len(body), dump, document)
        reply = await exchange.forward(replace(exchange.request, body=sent).setting("content-type", "application/json"))
        pair = action.pairs[0]
        if reply.status >= 300 or not reply.has_body or obstacle(reply):
            await relay(exchange, reply, result, pair, JsonLayout())
        elif reply.media == EVENT_STREAM:
            await Answer(exchange, result, pair, opaque=bool(doubt)).stream(reply, hide_usage=unasked)
        else:
            await Answer(exchange, result, pair, opaque=bool(doubt)).whole(reply)

    async def _models(self, exchange: Exchange, model: str | None) -> None:
        """The list needs no grant of its own, and shows only what is granted."""
        session, pair = self.session, pair_for("get", model or ANY_MODEL)
        action = describe.action(session, exchange.request, [pair] if model else [], JsonLayout(), reads=True)
        result = (await exchange.begin(action)).body
        reply = await exchange.forward()
        if model or reply.status != 200 or obstacle(reply):
            await relay(exchange, reply, result, pair, JsonLayout())
            return
        body = await reply.whole(exchange.settings.max_message)
        listing = await offload(len(body), parts.load, body)
        allows = session.view.allows
        for key, name in (("data", "id"), ("models", "name")):
            if key in listing:
                models = ((each, str(each.get(name))) for each in objects_in(listing[key]))
                listing[key] = [each for each, named in models if allows("post", named) or allows("get", named)]
        shown = await apply_filter(result.json(JsonLayout()), await offload(len(body), dump, listing))
        await exchange.respond(reply.status, exchange.headers_of(reply), shown)

    async def _other(self, exchange: Exchange) -> None:
        """Files, batches, audio, a server's own API: any of them may carry a prompt to any model."""
        await exchange.read_some(describe.MOST_READ, None if self.session.view.has_rules else 0.2)
        request = exchange.request
        verb = request.method.lower()
        pair = Pair(verb if verb in _VERBS else "opaque", ANY_MODEL, wild=True)
        pairs = dict.fromkeys([pair, replace(pair, verb="opaque")] if exchange.has_masks else [pair])
        action = describe.action(self.session, request, list(pairs), JsonLayout(), reads=False)
        doubt = "this is not an endpoint whose prompts and answers the bastion can read"
        permit = await self._begin(exchange, replace(action, understood=False, doubt=doubt))
        exchange.record_body(action)
        reply = await exchange.forward()
        if reply.status == 101:
            await websocket.carry(exchange, reply, permit, pair, JsonLayout())
        else:
            await relay(exchange, reply, permit.body, pair, JsonLayout())

    def error(self, status: int, refusal: Refused, request: Request) -> bytes:
        """One shape serves both: each SDK finds its own keys in it."""
        kind = _ERROR_TYPES.get(status, "api_error")
        error = {"type": kind, "message": f"bastion: {refusal}", "code": refusal.code, "param": None}
        return json.dumps({"type": "error", "error": error}).encode()

    def last_words(self, status: int, refusal: Refused, request: Request) -> bytes:
        return bytes(Event(self.error(status, refusal, request), (b"event: error",)))
