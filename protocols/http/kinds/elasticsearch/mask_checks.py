from collections.abc import Iterable, Mapping

from protocols.contract import JsonPlace
from protocols.http.kinds.elasticsearch.parts import DocumentLookup, FieldUse, Path, RequestPart, Slot, listed, path_of
from protocols.http.kinds.elasticsearch.schema import IndexSchema, Kinds, tails

STARS = b'"********"'
_ALLOWED = "a masked field may be fetched, counted, tested with `exists`, and sorted or grouped by as it stands"


class MaskCheck:
    """The check of a request's part against the field masks: what to refuse, what to star in the log, where to mask."""

    def __init__(self, part: RequestPart, schema: IndexSchema, others: Mapping[str, IndexSchema]) -> None:
        """`others` has the schema of each index in which the part looks a document up."""
        self._schema = schema
        self._fields = schema.fields
        self.leaks: list[str] = []
        # As `Action.filters` and `Action.exposes`.
        self.filters = self.exposes = frozenset[str]()
        self.places: list[JsonPlace] = []
        self.starred: list[Slot] = []
        self.sought: list[tuple[str, str]] = []
        # The kinds that the part's indices contain, and those that it uses.
        self.contained = schema.contained
        self.touches: Kinds = frozenset()
        # The response could have a masked value anywhere, even in a key.
        self.blind = False
        for use in part.uses:
            for name in schema.matching(use.field):
                self._use(use, name)
        for lookup in part.lookups:
            self._lookup(lookup, others[lookup.index])
        for name in part.from_source:
            self.touches |= (kinds := schema.in_source(name))
            self.blind |= bool(kinds)
            self._refuse(kinds, f"`source_fields` with {name[:80]} could spell out a masked value")
        for path in sorted(part.nested):
            for rest, kind in schema.inside(path):
                # The `*` leaves out the outermost hits, which have no key before theirs.
                self.places.append(JsonPlace(("**", "*", "hits", "hits", "_source", *rest), kind))
        if self.contained:
            self.starred += part.unreadable
        if self.contained and (blind := [*part.blind, *part.doubts]):
            self.blind, self.touches = True, self.contained
            self._refuse(self.contained, f"{blind[0]} could read fields that are masked here")
        for alias in part.unaliased:
            lost = set(tails(self._fields.masked, [alias])) - set(tails(self._fields.masked, []))
            kinds = schema.contained if "*" in alias or alias == "_all" else frozenset(kind for _, kind in lost)
            self._refuse(kinds, f"a mask may name the alias {alias[:80]}, and taking that away would lift it")

    def _refuse(self, kinds: Kinds, why: str) -> None:
        self.exposes |= kinds - self._fields.revealed
        self._add_leak(kinds, why)

    def _infer(self, kinds: Kinds, why: str) -> None:
        """Notes a use that `filter` allows."""
        self.filters |= kinds - self._fields.revealed
        self._add_leak(kinds - self._fields.filterable, why)

    def _add_leak(self, kinds: Kinds, why: str) -> None:
        if hidden := kinds - self._fields.revealed:
            more = ", or compared whole with `term` or `terms`" * (hidden <= self._fields.searchable)
            self.leaks.append(f"{why} ({', '.join(sorted(hidden))}); {_ALLOWED}{more}")

    def _use(self, use: FieldUse, name: str) -> None:
        schema = self._schema
        kinds = schema.kinds(name, equal=use.how == "equal")
        if use.how == "equal" and use.slot:
            labels = filter(None, (*sorted(kinds), schema.subject(name)))
            self.sought += [(label, value) for label in labels for value in _constants(use.slot)]
        if not kinds:
            return
        self.touches |= kinds
        self.starred += [use.slot] if use.slot else []
        if use.how in ("shown", "fetched"):
            stand_in = STARS if use.altered or not schema.is_whole(name) else None
            own = path_of(name) if use.how == "fetched" else ()
            self.places += places(((*path, *own) for path in use.paths), kinds, stand_in)
        elif use.how != "equal" or "*" in use.field or not kinds - self._fields.revealed <= self._fields.searchable:
            reached = f"{use.field[:80]} takes in {name[:80]}, so name the fields to search; it" * ("*" in use.field)
            note = self._refuse if use.how == "exposed" else self._infer
            note(kinds, f"{use.what} on {reached or name[:80]} could spell out a masked value")
        elif not schema.is_whole(name):
            instead = f"; use {other}" if (other := schema.whole_beside(name)) else ""
            self._infer(kinds, f"{use.what} on {name[:80]} would match parts of a masked value{instead}")

    def _lookup(self, lookup: DocumentLookup, other: IndexSchema) -> None:
        kinds, schema = other.in_source(lookup.path), self._schema
        self.touches |= kinds
        self.contained |= kinds
        joined = lookup.compared_with and schema.kinds(lookup.compared_with, equal=True) == kinds
        if not (joined and kinds <= self._fields.searchable and len(kinds) == 1):
            # The documents that a lookup finds show its value, unless the field that matched is masked too.
            note = self._infer if joined else self._refuse
            note(kinds, f"a lookup of {lookup.path[:80]} in {lookup.index[:80]} could spell out a masked value")


def places(paths: Iterable[Path], kinds: Kinds, stand_in: bytes | None) -> list[JsonPlace]:
    return [JsonPlace(path, kind, stand_in) for path in paths for kind in sorted(kinds)]


def _constants(slot: Slot) -> list[str]:
    value = slot[0][slot[1]]
    if isinstance(value, dict):
        value = value.get("value", value.get("query", value.get("values")))
    return [str(each) for each in listed(value) if isinstance(each, str)]
