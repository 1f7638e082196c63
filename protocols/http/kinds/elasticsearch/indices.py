"""Resolves expressions of indices. The target is asked for each request, since its indices may change at any time."""

import re
from dataclasses import dataclass
from urllib.parse import quote, urlencode

from protocols.contract import Code, Pair, Refused
from protocols.http.exchange import Exchange
from protocols.http.model import Request
from protocols.http.sliced_json import loads
from protocols.http.strict_json import JsonObject
from protocols.transport.pacing import offload

MAX_EXPRESSIONS = 500


@dataclass(frozen=True)
class Indices:
    """The indices that one expression stands for."""

    # Each index, data stream, missing name or wildcard, with the other names that lead to it.
    objects: tuple[tuple[str, tuple[str, ...]], ...] = ()
    # The indices that contain the documents.
    concrete: tuple[str, ...] = ()
    mappings: tuple[JsonObject, ...] = ()
    doubt: str | None = None

    @property
    def scopes(self) -> tuple[str, ...]:
        return tuple(sorted({name for first, others in self.objects for name in (first, *others)}))

    def pairs(self, verb: str) -> list[Pair]:
        return [Pair(verb, name, aliases=others, wild="*" in name) for name, others in self.objects]


class IndexResolver:
    """A resolver for one request, which asks the target about each expression once."""

    def __init__(self, exchange: Exchange) -> None:
        self._exchange = exchange
        self._known: dict[tuple[str, str], Indices] = {}

    async def resolve(self, expression: str, wildcards: str = "open") -> Indices:
        key = expression.strip(",") or "_all", wildcards
        if key not in self._known:
            if len(self._known) >= MAX_EXPRESSIONS:
                raise Refused(Code.TOO_LARGE, f"one request may name at most {MAX_EXPRESSIONS} indices or patterns")
            self._known[key] = await self._ask(*key)
        return self._known[key]

    async def _ask(self, expression: str, wildcards: str) -> Indices:
        names, quoted = expression.split(","), repr(expression[:80])
        if re.search(r'[<>:/\\?"|#\s\ud800-\udfff]', expression) or any(_is_no_index(name) for name in names):
            return Indices(doubt=f"{quoted} is date math, on another cluster, or not the name of an index")
        query = urlencode({"ignore_unavailable": "true", "allow_no_indices": "true", "expand_wildcards": wildcards})
        status, body = await self._exchange.look_up(Request("GET", "/" + quote(expression, safe="*,"), query))
        try:
            if status == 200:
                return await offload(len(body), _found, names, body)
        except (ValueError, TypeError, AttributeError, RecursionError):
            raise Refused(Code.TARGET_LOST, "the target's description of its indices cannot be read") from None
        if status == 400:
            raise Refused(Code.MALFORMED, f"the target does not take {quoted} with these options for indices")
        advice = "; the bastion's account there must be able to get indices" * (status in (401, 403))
        raise Refused(Code.TARGET_LOST, f"the target answered {status} when asked about {quoted}{advice}")


def _is_no_index(name: str) -> bool:
    return name in ("", ".", "..") or (name.startswith("_") and name != "_all")


def _found(names: list[str], body: bytes) -> Indices:
    described: dict[str, JsonObject] = loads(body)
    objects: dict[str, set[str]] = {}
    for index, about in described.items():
        name = about.get("data_stream") or index
        objects.setdefault(name, set()).update({index, *about.get("aliases", ())} - {name})
    known = set(objects).union(*objects.values())
    for name in ("*" if name == "_all" else name for name in names if not name.startswith("-")):
        # A write makes an index that is missing, and a wildcard that fits nothing now may fit anything later.
        if (not described) if "*" in name else name not in known:
            objects[name] = set()
    if not objects:
        return Indices(doubt="the expression of indices only leaves some out")
    ordered = tuple((name, tuple(sorted(others))) for name, others in sorted(objects.items()))
    mappings = tuple(dict(each.get("mappings", {})) for each in described.values())
    return Indices(ordered, tuple(sorted(described)), mappings)
