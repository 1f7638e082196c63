"""Takes a write apart into the values that the guard judges, and words its refusals."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

from bastion.masking import Masker, fingerprints
from bastion.masking.json_parts import is_document
from bastion.masking.json_paths import KeyPath, KeyPaths
from bastion.masking.json_stream import JsonStream
from protocols.contract import FieldMasks, Malformed, Write, WrittenBack
from protocols.transport import large
from protocols.transport.pacing import batches, checkpoint
from protocols.transport.scanning import finditer
from recordings.sanitise import printable

WAYS_ON = "Write only what you changed, or ask for a grant with `reveal` and read it again"
_JOINED_AT_ONCE = 1 << 20
_KEY_OF_NULL = re.compile(rb'"\s*:\s*(?:\[[^\[\]{}"]*?)?null')


@dataclass(frozen=True, eq=False)
class WrittenValue:
    """One cell, one leaf of a document, or a whole text."""

    write: Write
    place: str
    names: frozenset[str]
    # The kinds of the masked fields that it would be stored in.
    kinds: frozenset[str]
    data: bytes | None
    is_leaf: bool = False
    stand_in: bytes | None = None

    @classmethod
    def null(cls, write: Write) -> "WrittenValue":
        return cls(write, write.place, write.column.origins, write.column.kinds, None)

    @property
    def contexts(self) -> list[bytes]:
        return [fingerprints.context(name) for name in self.names] or [fingerprints.ANY_FIELD]


def values_of(write: Write, masker: Masker, fields: FieldMasks) -> Iterator[WrittenValue]:
    """The values of a write that could be masks, or NULLs that stood in for one. A value may come more than once."""
    whole = WrittenValue.null(write)
    if None in write.values:
        yield whole
    has_places = bool(write.layout and write.layout.places)
    column, paths = write.column, None
    outlines: set[frozenset[bytes]] = set()
    for data in (each for batch in batches(write.values) for each in _suspects(batch, every=has_places)):
        checkpoint()
        if paths is None:
            paths = KeyPaths(fields, write.layout) if write.layout else KeyPaths.in_column(column, masker.plan.keys)
        if not (has_places or fingerprints.may_contain_mask(data)):
            # Most documents have a null, so of those whose nulls are under the same keys, only one is judged.
            if not large.has(b"null", data) or (outline := _keys_of_nulls(data)) in outlines:
                continue
            outlines.update([outline] if outline else [])
        if write.layout or column.form == "json" or is_document(data) or (data == b"null" and not write.resolved):
            yield from _leaves(replace(whole, data=data), JsonStream(masker, masker, paths), data)
        else:
            yield replace(whole, data=data)


def _suspects(values: list[bytes | None], *, every: bool) -> Iterable[bytes]:
    present = list(filter(None, values))
    if not every and sum(map(len, present)) <= _JOINED_AT_ONCE:
        joined = b"\n".join(present)
        if not (b"null" in joined or fingerprints.may_contain_mask(joined)):
            return ()
    return dict.fromkeys(present)


def _keys_of_nulls(data: bytes) -> frozenset[bytes]:
    ends = (found.start() for found in finditer(_KEY_OF_NULL, data))
    return frozenset(data[data.rfind(b'"', max(end - 256, 0), end) + 1 : end] for end in ends)


def _leaves(whole: WrittenValue, stream: JsonStream, data: bytes) -> list[WrittenValue]:
    # A value that replaces a whole document also replaces each masked key in it.
    everything = whole.kinds.union(kind for _, kind in whole.write.column.paths)
    try:
        leaves = dict.fromkeys(stream.leaves(data))
    except Malformed:
        return [replace(whole, kinds=everything)]
    found = []
    for path, text in leaves:
        if text is None or path.stand_in or fingerprints.may_contain_mask(text):
            leaf = replace(whole, data=text, is_leaf=True, stand_in=path.stand_in)
            found.append(_under(leaf, path) if path.parts else replace(leaf, kinds=everything))
    # A row is taken out of such a document, and the nulls of its other keys go to other columns, or nowhere.
    others = whole.write.unpacked and not whole.kinds
    return [
        leaf for leaf in found if not (others and leaf.data is None and set(leaf.contexts).isdisjoint(whole.contexts))
    ]


def _under(leaf: WrittenValue, path: KeyPath) -> WrittenValue:
    # The keys inside a masked field of an SQL value are hidden with it, so a refusal does not name them.
    named = path.parts if leaf.write.layout else () if leaf.kinds else path.field or path.parts
    place = f"{'.'.join(named)} in {leaf.place}" if named else leaf.place
    return replace(
        leaf, place=place, names=frozenset([path.key.decode(errors="replace")]), kinds=leaf.kinds | path.kinds
    )


def mask_refused(place: str) -> WrittenBack:
    return WrittenBack(printable(f"{place} holds a mask, which would be stored in place of the real value. {WAYS_ON}"))


def null_refused(value: WrittenValue, because: str = "") -> WrittenBack:
    write = value.write
    erasure = write.erasure.replace("{}", min(value.names, default="*"))
    if write.layout is None and not write.unpacked and (value.is_leaf or write.column.form == "json"):
        erasure = "remove that key in place"
    why = f"{value.place} would become NULL, which is what you are shown in place of its masked value{because}"
    return WrittenBack(printable(f"{why}. {WAYS_ON}. To erase it on purpose, {erasure}"))
