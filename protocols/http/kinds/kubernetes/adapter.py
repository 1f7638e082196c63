import contextlib
import hashlib
import json
import re
from dataclasses import replace
from urllib.parse import unquote_plus

from cachetools import LRUCache

from protocols.contract import Action, Code, FieldMasks, JsonLayout, Pair, Refused, Session
from protocols.http import describe
from protocols.http.adapter import READS, HttpAdapter
from protocols.http.exchange import Exchange
from protocols.http.kinds.kubernetes import bodies, calls, helm, remote, secrets, writes
from protocols.http.kinds.kubernetes.calls import ApiCall
from protocols.http.kinds.kubernetes.status import failure, without_quotes
from protocols.http.model import JSON, Headers, Request, settings_of
from protocols.http.pacing import apply_filter
from protocols.http.responses import send_response, send_stream, why_unreadable
from protocols.http.sliced_json import loads
from protocols.http.upstream import HttpCredential, Response
from protocols.transport.pacing import in_thread, offload

_CACHED_GROUPS = 1000
_ASK_JSON = (("accept", "application/json"),)
_SELECTORS = {"fieldSelector": "", "labelSelector": "metadata.labels."}
_IGNORED = '299 - "bastion: --as and its kin are ignored; you act as yourself"'
# With these statuses, the server's error names the object and quotes nothing of it.
_TERSE = (401, 403, 404, 405, 409, 415, 429)


class KubernetesAdapter(HttpAdapter):
    """The adapter for a Kubernetes API server."""

    def __init__(self, session: Session) -> None:
        super().__init__(session)
        # By API group and version, the resources that are in no namespace.
        self._cluster_wide: LRUCache[str, frozenset[str]] = LRUCache(_CACHED_GROUPS)

    async def serve(self, exchange: Exchange) -> None:
        call = calls.read(calls.canonical(exchange.request))
        if call.verb == "proxy":
            await self._proxy(exchange, call)
            return
        exchange.request = calls.canonical(exchange.request)
        await exchange.read_body()
        everywhere = await self._is_everywhere(exchange, call)
        view = self.session.view
        pairs = calls.pairs(call, view.allows, everywhere=everywhere)
        if call.verb in calls.STREAMS:
            await remote.serve(exchange, call, pairs)
            return
        if exchange.request.upgrade:
            raise Refused(Code.UNSUPPORTED, "only exec, attach, port-forward and proxy can upgrade; use plain HTTP")
        if call.resource and not call.is_log:
            # A custom resource's table has any of its fields in cells, where they have no names.
            custom = "." in call.group and not call.group.endswith(".k8s.io")
            tables = not (custom and writes.hides_fields(view.fields))
            accept = as_json(exchange.request.header("accept"), tables)
            exchange.request = exchange.request.with_header("accept", accept)
        if helm.is_granted(view.fields, call):
            exchange.request = helm.narrowed(exchange.request, call)
        action = await self._action(exchange.request, call, pairs)
        await exchange.begin(action)
        await exchange.record_body(action)
        if call.is_log:
            await _serve_log(exchange, pairs[0])
            return
        response = await exchange.forward()
        if any(name.startswith("impersonate-") for name, _ in exchange.request.headers):
            response.headers.append(("warning", _IGNORED))
        await self._send_response(exchange, call, response, pairs[0] if pairs else Pair(call.verb, f"/{call.path}"))

    async def _is_everywhere(self, exchange: Exchange, call: ApiCall) -> bool:
        """Whether a call spans all namespaces. Only the server knows which resources have them, so in doubt it does."""
        if call.namespace or call.name or not call.resource or call.verb == "create":
            return False
        if call.resource not in self._cluster_wide.get(call.root, ()) and re.fullmatch(r"[\w./-]+", call.root, re.A):
            _, body = await exchange.look_up(Request("GET", call.root, "", _ASK_JSON))
            with contextlib.suppress(ValueError, LookupError, TypeError):
                listed = (await offload(len(body), loads, body))["resources"]
                self._cluster_wide[call.root] = frozenset(each["name"] for each in listed if not each["namespaced"])
        return call.resource not in self._cluster_wide.get(call.root, ())

    async def _action(self, request: Request, call: ApiCall, pairs: list[Pair]) -> Action:
        guarded = self.session.view.guards_writes

        def described() -> tuple[Action, bodies.RequestBody]:
            body = bodies.read(request)
            # What cannot be read cannot be masked, so it is not kept.
            seen = replace(request, body=b"" if body.unread else body.text)
            action = describe.action(
                self.session, seen, pairs, secrets.of_request(call, body), read_only=call.read_only
            )
            exact = (*action.exact, hashlib.sha256(request.body).digest())
            return replace(action, exact=exact, writes=tuple(writes.described(guarded, request, call, body))), body

        action, body = await in_thread(described) if request.body else described()
        if body.unread and not call.is_free:
            kept = (f"({len(request.body)} bytes that are not kept)",)
            action = replace(action, arguments=kept, in_full=None, unread=body.unread)
        fields = self.session.view.fields
        leak = await offload(
            len(request.body),
            lambda: writes.leak(fields, request, call, body) or helm.leak(fields, request, call, body),
        )
        selected = self._selected_kinds(request, call, fields)
        if closed := selected - fields.filterable:
            leak = f"a selector may not name a masked field ({', '.join(sorted(closed))})"
        return replace(action, leak=leak, filters=selected)

    def _selected_kinds(self, request: Request, call: ApiCall, fields: FieldMasks) -> frozenset[str]:
        """A selector on a masked field needs `filter`, since the objects that it returns would confirm a guess."""
        keys = {
            _SELECTORS[name] + word: "-"
            for name, value in request.parameters
            if name in _SELECTORS and fields.masked
            for word in re.findall(r"(?:^|,)[\s!]*([\w./-]+)", value)
        }
        if not keys:
            return frozenset()
        kinds = self.session.masks.kinds_in(json.dumps(keys).encode(), JsonLayout((call.resource,)))
        return kinds.intersection(kind for _, kind in fields.masked) - fields.revealed - fields.searchable

    async def _has_only_releases(self, exchange: Exchange, call: ApiCall, response: Response) -> bool:
        if call.verb != "get":
            return helm.lists_only_releases(exchange.request, call)
        start, whole = await response.peek(bodies.LARGEST)
        return whole and await in_thread(helm.is_one_release, start)

    async def _send_response(self, exchange: Exchange, call: ApiCall, response: Response, pair: Pair) -> None:
        layout, status, fields = secrets.of_response(call), response.status, self.session.view.fields
        is_json = response.media == "application/json" and not why_unreadable(response)
        if is_json and helm.is_granted(fields, call) and await self._has_only_releases(exchange, call, response):
            layout = secrets.of_kind(helm.KIND)
        if call.is_schema and status == 200:
            await _pass_schema(exchange, response)
        elif status >= 400 and status not in _TERSE and not call.read_only and is_json:
            await self._send_error(exchange, call, response, layout)
        elif layout.places and not is_json and status not in _TERSE and response.has_body:
            raise Refused(Code.UNMASKABLE, f"the target answered {status}, not in JSON, and it may hold secrets")
        else:
            await send_response(exchange, response, pair, layout, "json" if is_json else None)

    async def _send_error(self, exchange: Exchange, call: ApiCall, response: Response, layout: JsonLayout) -> None:
        """Sends a write's error, which may quote what was sent, and after a patch or an update, what is stored too."""
        quotes_stored = call.verb == "patch" or (call.verb == "update" and secrets.is_secret(call))
        withheld = quotes_stored and writes.hides_values(self.session.view.fields, call)
        original = await response.whole(exchange.settings.max_message)
        if withheld:
            original = await offload(len(original), without_quotes, response.status, original)
        kept = withheld or not (layout.places or exchange.has_field_masks)
        shown = await apply_filter(exchange.result.json(layout, label="" if kept else None), original)
        await exchange.respond(response.status, JSON, shown)

    async def _proxy(self, exchange: Exchange, call: ApiCall) -> None:
        """Serves the proxy of a pod, a service or a node, behind which may be any HTTP server."""
        await self.read_start(exchange)
        request, layout = exchange.request, JsonLayout()
        pairs = calls.pairs(call, self.session.view.allows, everywhere=False)
        action = await describe.paced_action(self.session, request, pairs, layout, read_only=False)
        if call.reaches_kubelet:
            action = replace(action, understood=False, doubt="a kubelet can run commands in any of its pods")
            if request.upgrade or request.method not in READS:
                action = replace(action, leak="a node's proxy is carried only for reading; use `kubectl exec`")
        await self.pass_through(exchange, action, pairs[0], layout)

    def identity_headers(self, credential: HttpCredential) -> Headers:
        return impersonation_headers(settings_of(self.session).prefix, credential.user, credential.groups)

    def error(self, status: int, refusal: Refused, request: Request) -> bytes:
        return failure(status, f"bastion: {refusal}") + b"\n"

    def error_trailer(self, status: int, refusal: Refused, request: Request) -> bytes:
        with contextlib.suppress(Refused):
            call = calls.read(request)
            if call.verb == "watch":
                return b'\n{"type":"ERROR","object":%b}\n' % failure(status, f"bastion: {refusal}")
            if call.is_log:
                return f"\nbastion: {refusal}\n".encode()
        return b""


def as_json(accept: str, tables: bool) -> str:
    """Rewrites `Accept` to ask for the same forms, such as a table, each in JSON, which every client can read."""
    forms = []
    for wanted in accept.split(","):
        parameters = [part.strip() for part in wanted.split(";")[1:]]
        if tables or not any("table" in part.lower() for part in parameters):
            forms.append(";".join(["application/json", *(p for p in parameters if re.match(r"(as|g|v)=", p))]))
    return ",".join(dict.fromkeys(forms)) or "application/json"


async def _pass_schema(exchange: Exchange, response: Response) -> None:
    """Passes discovery and OpenAPI unread. They contain no object, are large, and are partly protobuf."""
    await exchange.start(response.status, exchange.headers_of(response, rewritten=False))
    size = 0
    while data := await response.raw():
        size += len(data)
        await exchange.client.write(data)
    exchange.outcome = replace(exchange.outcome, size=size)
    await exchange.finish()


async def _serve_log(exchange: Exchange, pair: Pair) -> None:
    limit = _take_limit(exchange) if exchange.has_masks else None
    response = await exchange.forward()
    if response.status != 200:
        await send_response(exchange, response, pair, JsonLayout())
    elif limit is None or why_unreadable(response) or not describe.is_text((await response.peek(0))[0]):
        await send_response(exchange, response, pair, JsonLayout(), "text")
    else:
        await send_stream(exchange, response, exchange.result.text(), limit)


def _take_limit(exchange: Exchange) -> int | None:
    """Takes `limitBytes` out, to apply it after masking. The server could cut a value so that no detector finds it."""
    request = exchange.request
    if not (given := request.values("limitBytes")):
        return None
    if not re.fullmatch(r"[1-9][0-9]{0,18}", given[0]):
        raise Refused(Code.MALFORMED, "limitBytes must be a number greater than 0")
    others = [part for part in request.query.split("&") if unquote_plus(part.partition("=")[0]) != "limitBytes"]
    exchange.request = replace(request, query="&".join(others))
    return int(given[0])


def impersonation_headers(prefix: str, user: str, groups: tuple[str, ...]) -> Headers:
    """Tells the server who the user is. A group that cannot be named is left out, which can only take rights away."""
    if not _is_usable_name(prefix + user):
        raise Refused(Code.IMPERSONATION, f"{(prefix + user)[:100]!r} cannot be a user's name in Kubernetes")
    names = [("impersonate-user", prefix + user)]
    names += [("impersonate-group", prefix + group) for group in groups if _is_usable_name(prefix + group)]
    # The server reads a header's bytes as UTF-8.
    return [(key, name.encode().decode("latin-1")) for key, name in names]


def _is_usable_name(name: str) -> bool:
    """`system:` names are the cluster's own. Space at the ends of a header is dropped, which would make another name.

    After a comma, a proxy that joins and splits headers would see a second name.
    """
    reserved = any(part.strip().lower().startswith("system:") for part in name.split(","))
    return bool(name) and name.isprintable() and name == name.strip() and not reserved
