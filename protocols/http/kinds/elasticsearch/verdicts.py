"""Holds one part of a request against the field masks: what to refuse, what to star, and where to mask its answer."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from protocols.contract import FieldMasks, JsonPlace
from protocols.http.kinds.elasticsearch.parts import Lookup, Part, Path, Slot, Use, listed, path_of
from protocols.http.kinds.elasticsearch.schema import Kinds, Schema, tails

STARS = b'"********"'
_ALLOWED = "a masked field may be fetched, counted, tested with `exists`, and sorted or grouped by as it stands"


@dataclass
class Verdict:
    leaks: list[str] = field(default_factory=list)
    places: list[JsonPlace] = field(default_factory=list)
    starred: list[Slot] = field(default_factory=list)
    sought: list[tuple[str, str]] = field(default_factory=list)
    # The kinds that its indices hold, and those that it uses.
    held: Kinds = frozenset()
    touches: Kinds = frozenset()
    # Its answer could have a masked value anywhere, even in a key.
    blind: bool = False


class Judge:
    def __init__(self, schema: Schema, fields: FieldMasks) -> None:
        self._schema = schema
        self._fields = fields
        self._verdict = Verdict(held=schema.held)

    def judge(self, part: Part, others: Mapping[str, Schema]) -> Verdict:
        """`others` has the index of each lookup."""
        schema, verdict = self._schema, self._verdict
        for use in part.uses:
            for name in schema.matching(use.field):
                self._use(use, name)
        for lookup in part.lookups:
            self._lookup(lookup, others[lookup.index])
        for name in part.from_source:
            verdict.touches |= (kinds := schema.in_source(name))
            verdict.blind |= bool(kinds)
            self._refuse(kinds, f"`source_fields` with {name[:80]} could spell out a masked value")
        for path in sorted(part.nested):
            for rest, kind in schema.inside(path):
                # The outermost hits have no keys before theirs.
                verdict.places.append(JsonPlace(("**", "*", "hits", "hits", "_source", *rest), kind))
        if verdict.held:
            verdict.starred += part.unreadable
        if verdict.held and (blind := [*part.blind, *part.doubts]):
            verdict.blind, verdict.touches = True, verdict.held
            self._refuse(verdict.held, f"{blind[0]} could read fields that are masked here")
        for alias in part.unaliased:
            lost = set(tails(self._fields.masked, [alias])) - set(tails(self._fields.masked, []))
            kinds = schema.held if "*" in alias or alias == "_all" else frozenset(kind for _, kind in lost)
            self._refuse(kinds, f"a mask may name the alias {alias[:80]}, and taking that away would lift it")
        return verdict

    def _refuse(self, kinds: Kinds, why: str) -> None:
        if hidden := kinds - self._fields.revealed:
            more = ", or compared whole with `term` or `terms`" * (hidden <= self._fields.searchable)
            self._verdict.leaks.append(f"{why} ({', '.join(sorted(hidden))}); {_ALLOWED}{more}")

    def _use(self, use: Use, name: str) -> None:
        schema, verdict = self._schema, self._verdict
        kinds = schema.kinds(name, equal=use.how == "equal")
        if use.how == "equal" and use.slot:
            labels = filter(None, (*sorted(kinds), schema.subject(name)))
            verdict.sought += [(label, value) for label in labels for value in _constants(use.slot)]
        if not kinds:
            return
        verdict.touches |= kinds
        verdict.starred += [use.slot] if use.slot else []
        if use.how in ("shown", "fetched"):
            stand_in = STARS if use.altered or not schema.is_whole(name) else None
            own = path_of(name) if use.how == "fetched" else ()
            verdict.places += places(((*path, *own) for path in use.paths), kinds, stand_in)
        elif use.how == "probed" or "*" in use.field or not kinds - self._fields.revealed <= self._fields.searchable:
            reached = f"{use.field[:80]} takes in {name[:80]}, so name the fields to search; it" * ("*" in use.field)
            self._refuse(kinds, f"{use.what} on {reached or name[:80]} could spell out a masked value")
        elif not schema.is_whole(name):
            instead = f"; use {other}" if (other := schema.whole_beside(name)) else ""
            self._refuse(kinds, f"{use.what} on {name[:80]} would match parts of a masked value{instead}")

    def _lookup(self, lookup: Lookup, other: Schema) -> None:
        kinds, schema = other.in_source(lookup.path), self._schema
        self._verdict.touches |= kinds
        self._verdict.held |= kinds
        joined = lookup.compared_with and schema.kinds(lookup.compared_with, equal=True) == kinds
        if not (joined and kinds <= self._fields.searchable and len(kinds) == 1):
            self._refuse(kinds, f"a lookup of {lookup.path[:80]} in {lookup.index[:80]} could spell out a masked value")


def places(paths: Iterable[Path], kinds: Kinds, stand_in: bytes | None) -> list[JsonPlace]:
    return [JsonPlace(path, kind, stand_in) for path in paths for kind in sorted(kinds)]


def _constants(slot: Slot) -> list[str]:
    value = slot[0][slot[1]]
    if isinstance(value, dict):
        value = value.get("value", value.get("query", value.get("values")))
    return [str(each) for each in listed(value) if isinstance(each, str)]
