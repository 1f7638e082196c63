"""Describes what a request would store, for the gate's write-back guard."""

import asyncio
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Literal

from protocols.contract import Code, JsonLayout, Permit, Refused, Session, Write
from protocols.http import assignments, codings, describe, formats
from protocols.http.headers import ERASE
from protocols.http.model import Request
from protocols.http.pacing import offload

_ERASURE = "send the header `Bastion-Erase: {}`"
_BATCH = 2 << 20
TOKEN = re.compile(rb"_[a-z2-7]{16}")
# Any binary has single stars, so it is judged only where it has what little else than a mask leaves.
_IN_BINARY = re.compile(rb"\*(?:\*\*|@[\w-]+\.\w)")


def erased_by(request: Request) -> frozenset[str]:
    return frozenset(key.strip() for key in request.header(ERASE).split(",")) - {""}


@dataclass(frozen=True)
class Writer:
    """What all the writes of one request share."""

    layout: JsonLayout
    erased: frozenset[str]
    erasure: str = _ERASURE
    how: Literal["update", "insert"] = "update"

    def write(self, place: str, values: Iterable[bytes]) -> Write:
        return Write(place, list(values), layout=self.layout, how=self.how, erasure=self.erasure, erased=self.erased)

    def writes(self, place: str, data: bytes) -> list[Write]:
        """Of JSON or text in which fields may also be named by values. Its nulls are taken to replace something."""
        if not describe.is_text(data):
            return [self.write(place, [data])] if _IN_BINARY.search(data) or TOKEN.search(data) else []
        fields = assignments.fields_in(data)
        named = self.write(place, assignments.as_json(field for field in fields if field[1] is not None))
        nulls = self.write(place, assignments.as_json(field for field in fields if field[1] is None))
        return [write for write in (self.write(place, [data]), named, replace(nulls, how="update")) if write.values]

    async def check(self, permit: Permit, place: str, data: bytes) -> None:
        await permit.check(await offload(len(data), self.writes, place, data))


class BodyGuard:
    """Has the query and the body of one request to an unknown API judged, each piece before the target gets it."""

    def __init__(self, writer: Writer, request: Request, limit: int, *, opaque: bool) -> None:
        self._writer = writer
        name = "".join(request.segments[-1:]).removesuffix(".json")
        content = formats.Content(formats.About("the body", request.header("content-type"), limit, name))
        self._compressed = request.coding in codings.KNOWN
        self._reader = formats.Compressed(content, declared=not opaque) if self._compressed else content
        length = request.header("content-length")
        # A target acts once it has this many bytes, without waiting to hear that there are no more.
        self._left = int(length) if length else None
        query = formats.Form("the query").feed(request.query.encode(), True)
        self._due = self._described(chain(query, self._read(request.body, request.whole)))
        self._size = len(request.body)

    @classmethod
    async def of(
        cls, session: Session, request: Request, layout: JsonLayout, limit: int, *, opaque: bool
    ) -> "BodyGuard":
        """With `opaque`, a body that cannot be decoded is let through."""
        coding = request.coding
        if not opaque and coding not in ("", "identity", "aws-chunked", *codings.KNOWN):
            raise Refused(Code.UNSUPPORTED, f"a body in {coding[:40]!r} cannot be checked for masks; use gzip, or none")
        # A pipeline posts the tokens that it got from another target. They are no masks of this one's values.
        may_hold_token = coding or not request.whole or TOKEN.search(request.query.encode() + request.body)
        adds = request.method == "POST" and may_hold_token and not await session.masks.were_shown()
        writer = Writer(layout, erased_by(request), how="insert" if adds else "update")
        return cls(writer, request, limit, opaque=opaque)

    def _read(self, data: bytes, last: bool) -> Iterator[formats.Piece]:
        if self._left is not None:
            self._left -= len(data)
        return self._reader.feed(data, last or self._left == 0)

    def _described(self, pieces: Iterable[formats.Piece]) -> Iterator[Write]:
        return (write for piece in pieces for write in self._writer.writes(*piece))

    async def batch(self) -> tuple[Write, ...]:
        """The next writes of what has arrived. There may be many batches, if that was compressed."""

        def take() -> tuple[Write, ...]:
            taken, size = [], 0
            for write in self._due:
                taken.append(write)
                if (size := size + sum(len(value or b"") for value in write.values)) > _BATCH:
                    break
            return tuple(taken)

        return await (asyncio.to_thread(take) if self._compressed else offload(self._size, take))

    async def check(self, permit: Permit, data: bytes | None = None) -> None:
        """Judges what is left of the start, or more of the body, in which no bytes are the end."""
        if data is not None and self._left != 0:
            self._due, self._size = self._described(self._read(data, not data)), len(data)
        while writes := await self.batch():
            await permit.check(writes)
