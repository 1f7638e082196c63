"""What a request stores in documents: its values, for the write-back guard, and the kinds that it touches."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from protocols.contract import Column, Write
from protocols.http import assignments
from protocols.http.kinds.elasticsearch.parts import DocumentChange, RequestPart
from protocols.http.kinds.elasticsearch.schema import IndexSchema, Kinds
from protocols.http.strict_json import dump
from protocols.http.writes import WriteBuilder

_ID = Column(origins=frozenset({"_id"}))


def touched(part: RequestPart, schema: IndexSchema) -> Kinds:
    """The kinds that a part writes. A script could set any field, and a replacement erases those that it omits."""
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
    return frozenset(schema.contained if whole else ()).union(*map(schema.overwritten, names - {""}))


def writes(parts: Sequence[tuple[RequestPart, WriteBuilder]]) -> Iterator[Write]:
    """Describes the writes, with their ids, since a document that is deleted and created again has been replaced."""
    every = [change for part, _ in parts for change in part.changes]
    deleted = [change for change in every if change.how == "delete"]
    gone = set(_ids(deleted))
    for part, builder in parts:
        place, new, replacing = f"a document for {part.indices[:80]}", list[DocumentChange](), list[DocumentChange]()
        for change in part.changes:
            if change.source is None:
                continue
            if change.how == "script" or _is_lenient(change.source):
                yield from builder.writes("the script" if change.how == "script" else place, _json(change.source))
            if change.how != "script":
                (new if change.how == "create" and gone.isdisjoint(_ids([change])) else replacing).append(change)
        if replacing:
            yield builder.write(place, (_json(change.source) for change in replacing))
        if new:
            yield replace(builder, how="insert").write(place, (_json(change.source) for change in new))
            yield Write("an id", _ids(new), _ID, how="insert")
    if deleted:
        ids = _ids(deleted)
        yield Write("an id", ids if len(ids) == len(deleted) else (), _ID, how="delete")


def _is_lenient(source: Any) -> bool:
    """Whether a document has comments, which the target accepts, but which would hide its keys from the gate."""
    commented = isinstance(source, bytes) and (b"/*" in source or b"//" in source)
    return commented and assignments.parsed(source.decode("utf-8-sig", "replace")) is None


def _ids(changes: Sequence[DocumentChange]) -> list[bytes]:
    return [str(change.id).encode(errors="replace") for change in changes if change.id is not None]


def _json(source: Any) -> bytes:
    return source.removeprefix(b"\xef\xbb\xbf") if isinstance(source, bytes) else dump(source, ensure_ascii=True)
