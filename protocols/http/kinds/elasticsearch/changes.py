"""What a request stores in documents: its values, for the write-back guard, and the kinds that it touches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from protocols.contract import Column, Write
from protocols.http import assignments
from protocols.http.kinds.elasticsearch.parts import Change, Part
from protocols.http.kinds.elasticsearch.schema import Kinds, Schema
from protocols.http.strict_json import dump
from protocols.http.writes import Writer

_ID = Column(origins=frozenset({"_id"}))


def touched(part: Part, schema: Schema) -> Kinds:
    """A script could set any field, and a document that replaces another erases those that it leaves out."""
    names: set[str] = set()
    whole = False
    for change in part.changes:
        whole |= change.how == "replace" or (change.how == "script" and change.source is not None)
        if change.how in ("replace", "merge", "create"):
            source = change.source
            if isinstance(source, bytes):
                source = assignments.parsed(source.decode("utf-8-sig", "replace"))
                whole |= source is None
            # Objects are merged key by key, but an array is replaced whole.
            names.update(".".join(path) for path, value in assignments.walk(source) if not isinstance(value, dict))
    return frozenset(schema.held if whole else ()).union(*map(schema.overwritten, names - {""}))


def writes(parts: Sequence[tuple[Part, Writer]]) -> Iterator[Write]:
    """Ids are given too, since a document that is deleted and then created again has been replaced."""
    every = [change for part, _ in parts for change in part.changes]
    deleted = [change for change in every if change.how == "delete"]
    gone = set(_ids(deleted))
    for part, writer in parts:
        place, new, replacing = f"a document for {part.indices[:80]}", list[Change](), list[Change]()
        for change in part.changes:
            if change.source is None:
                continue
            if change.how == "script" or _is_lenient(change.source):
                yield from writer.writes("the script" if change.how == "script" else place, _json(change.source))
            if change.how != "script":
                (new if change.how == "create" and gone.isdisjoint(_ids([change])) else replacing).append(change)
        if replacing:
            yield writer.write(place, (_json(change.source) for change in replacing))
        if new:
            yield replace(writer, how="insert").write(place, (_json(change.source) for change in new))
            yield Write("an id", _ids(new), _ID, how="insert")
    if deleted:
        ids = _ids(deleted)
        yield Write("an id", ids if len(ids) == len(deleted) else (), _ID, how="delete")


def _is_lenient(source: Any) -> bool:
    """The target takes JSON with comments, in which the gate would find no keys."""
    commented = isinstance(source, bytes) and (b"/*" in source or b"//" in source)
    return commented and assignments.parsed(source.decode("utf-8-sig", "replace")) is None


def _ids(changes: Sequence[Change]) -> list[bytes]:
    return [str(change.id).encode(errors="replace") for change in changes if change.id is not None]


def _json(source: Any) -> bytes:
    return source.removeprefix(b"\xef\xbb\xbf") if isinstance(source, bytes) else dump(source, ensure_ascii=True)
