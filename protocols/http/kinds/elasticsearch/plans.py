"""Works out, from a parsed request, what the gate must decide and how the response must be masked."""

from dataclasses import dataclass, field

from protocols.contract import Code, FieldMasks, JsonLayout, JsonPlace, Pair, Refused
from protocols.http.kinds.elasticsearch import writes
from protocols.http.kinds.elasticsearch.cursors import fingerprint
from protocols.http.kinds.elasticsearch.indices import IndexResolver, Indices
from protocols.http.kinds.elasticsearch.mask_checks import STARS, MaskCheck, places
from protocols.http.kinds.elasticsearch.parts import Path, Slot, path_of
from protocols.http.kinds.elasticsearch.requests import ParsedRequest
from protocols.http.kinds.elasticsearch.schema import IndexSchema, Kinds
from protocols.transport.pacing import in_thread

WITHHELD = b'"bastion: this is masked, since it could quote a masked field"'


def _paths(text: str) -> tuple[Path, ...]:
    return tuple(tuple(word.split(".")) for word in text.split())


# An error can quote a stored value. Its type and its index cannot.
ERRORS = _paths("error _shards.failures.reason failures.cause items.*.error docs.error responses.error _clusters")
_OF_ERRORS = tuple((*at, *key) for at in ERRORS for key in _paths("type index root_cause.type root_cause.index"))
_ENVELOPE = _paths(
    "took timed_out _scroll_id pit_id count status _shards.total _shards.successful _shards.skipped _shards.failed "
    "hits.total hits.max_score hits.hits._index hits.hits._score _index _version _seq_no _primary_term found result "
    "docs._index docs.found errors items.*._index items.*.status items.*.result"
)
# These forms return nothing that is stored in a document.
_NO_DOCUMENTS = ("catalogue", "about", "capabilities", "close", "define", "alias", "aliases", "clone")


@dataclass
class RequestPlan:
    """A request's effects, and the layouts for masking its response."""

    pairs: tuple[Pair, ...] = ()
    # A multi-search has a layout for each search, and any other request has one.
    layouts: tuple[JsonLayout, ...] = (JsonLayout(),)
    concrete: tuple[str, ...] = ()
    doubt: str | None = None
    leak: str | None = None
    filters: Kinds = frozenset()
    exposes: Kinds = frozenset()
    touches: Kinds = frozenset()
    blind: bool = False
    starred: list[Slot] = field(default_factory=list, compare=False)
    sought: tuple[tuple[str, str], ...] = ()
    # The scopes of each part of the request.
    scopes: tuple[tuple[str, ...], ...] = ()

    @property
    def layout(self) -> JsonLayout:
        """A layout that masks all that any of the layouts masks, and spares only what all of them spare."""
        scopes = sorted({scope for each in self.layouts for scope in each.scopes})
        spared = [path for path in self.layouts[0].spared if all(path in each.spared for each in self.layouts)]
        every = dict.fromkeys(place for each in self.layouts for place in each.places)
        return JsonLayout(tuple(scopes), tuple(every), tuple(spared))


async def plan_for(parsed: ParsedRequest, resolver: IndexResolver, fields: FieldMasks) -> RequestPlan:
    if parsed.endpoint.form == "scroll":
        cursor = parsed.cursors[0]
        if cursor.masks != fingerprint(fields):
            raise Refused(Code.STALE, "the masks have changed since this scroll was opened; search again")
        doubt, touches = next(iter(parsed.doubts), None), frozenset(cursor.touches)
        plan = RequestPlan(cursor.pairs, (cursor.layout,), cursor.indices, doubt, touches=touches, blind=cursor.blind)
        plan.filters = frozenset(cursor.filters)
        return plan
    own = [await resolver.resolve(part.indices, part.wildcards) for part in parsed.parts]
    looked_up = {each.index: await resolver.resolve(each.index) for part in parsed.parts for each in part.lookups}
    work = sum(len(part.uses) + len(part.changes) for part in parsed.parts) + sum(len(each.mappings) for each in own)
    if work and fields.masked:
        return await in_thread(_plan, parsed, own, looked_up, fields)
    return _plan(parsed, own, looked_up, fields)


def _plan(parsed: ParsedRequest, own: list[Indices], looked_up: dict[str, Indices], fields: FieldMasks) -> RequestPlan:
    form, parts = parsed.endpoint.form, parsed.parts
    resolved = {id(indices): indices for indices in (*own, *looked_up.values())}
    schemas = {key: IndexSchema(indices, fields) for key, indices in resolved.items()}
    others = {name: schemas[id(indices)] for name, indices in looked_up.items()}
    pairs = [pair for indices in looked_up.values() for pair in indices.pairs("read")]
    doubts = [*parsed.doubts, *(doubt for part in parts for doubt in part.doubts)]
    doubts += [indices.doubt for indices in resolved.values() if indices.doubt]
    plan, layouts = RequestPlan(doubt=next(iter(doubts), None)), []
    for part, indices in zip(parts, own, strict=True):
        check = MaskCheck(part, schemas[id(indices)], others)
        pairs += [pair for verb in sorted(part.verbs) for pair in indices.pairs(verb)]
        if "read" in part.verbs and part.sources and form not in _NO_DOCUMENTS:
            plan.touches |= check.contained
        plan.touches |= check.touches
        if fields.masked:
            plan.touches |= writes.touched(part, schemas[id(indices)])
        plan.leak = plan.leak or next(iter(check.leaks), None)
        plan.filters |= check.filters
        plan.exposes |= check.exposes
        plan.blind |= check.blind
        plan.starred += check.starred
        plan.sought += tuple(check.sought)
        spared: tuple[Path, ...] = () if form == "source" else (*_ENVELOPE, *_OF_ERRORS, *(part.counts or ()))
        if form == "about":
            spared += tuple((*path_of(index), "mappings") for index in indices.concrete)
        layouts.append(JsonLayout(indices.scopes, _places(check, form), spared))
    plan.pairs = tuple(dict.fromkeys(pairs))
    plan.scopes = tuple(indices.scopes for indices in own)
    plan.concrete = own[0].concrete if own else ()
    plan.layouts = tuple(layouts) or plan.layouts
    if form != "searches":
        plan.layouts = (plan.layout,)
    if plan.doubt and fields.masked:
        _mask_whole(plan, parsed, fields)
    return plan


def _places(check: MaskCheck, form: str) -> tuple[JsonPlace, ...]:
    if check.blind:
        return tuple(places([("*",)], check.contained, STARS))
    errors = places(ERRORS, check.contained, WITHHELD) if form != "source" else []
    return tuple(dict.fromkeys((*check.places, *errors)))


def _mask_whole(plan: RequestPlan, parsed: ParsedRequest, fields: FieldMasks) -> None:
    """Masks the whole response, since a request that is not understood could reach any index."""
    kinds = frozenset(kind for _, kind in fields.masked)
    scopes = tuple(sorted({name.partition(".")[0] for name, _ in fields.masked}))
    plan.layouts = (JsonLayout(scopes, tuple(places([("*",)], kinds, STARS))),)
    plan.touches, plan.blind = kinds, True
    what = parsed.unbounded or (plan.doubt if parsed.endpoint.form != "unknown" else None)
    if what and (hidden := kinds - fields.revealed):
        plan.exposes |= hidden
        plan.leak = plan.leak or (
            f"{what} could read fields that are masked on this target ({', '.join(sorted(hidden))}); "
            "use `_search` with the query DSL, on indices that you name"
        )
