"""The write-back guard: no read, change and save may alter a value that the user was not shown.

A value for a masked field is judged by its looks, since the user cannot have read that field in clear. Anywhere else,
stars and NULLs are refused only if they match the fingerprint of a mask that was shown.
"""

import asyncio
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from bastion.gate.memory import Owner
from bastion.masking import fingerprints
from bastion.masking.fingerprints import ANY_FIELD, ANYWHERE, Fingerprint, Sent, Shown, context, null_shape
from bastion.masking.json_paths import Paths
from bastion.masking.json_stream import JsonStream
from bastion.masking.rows import is_document
from bastion.store.database import StoreError
from protocols.contract import Malformed, Refused, Write
from recordings.harmless import plain

if TYPE_CHECKING:
    from bastion.gate.session import Session

_HOUR, _DAY = 3600, 86400
# A dump may be loaded long after it was taken, and by someone else.
_FIELD_SECONDS = 30 * _DAY
# A DELETE that names more rows than this is taken to reach any row.
_MOST_DELETED = 1000
# A longer value is read in a thread.
_ON_THE_LOOP = 32 << 10
_WAYS_ON = "Write only what you changed, or ask for a grant with `reveal` and read it again"

Key = tuple[Owner, Fingerprint]


@dataclass(frozen=True, eq=False)
class _Value:
    """One cell, one leaf of a document, or a whole text."""

    write: Write
    place: str
    names: frozenset[str]
    # Of the masked fields that it is for.
    kinds: frozenset[str]
    data: bytes | None
    is_leaf: bool = False
    stand_in: bytes | None = None

    @property
    def contexts(self) -> list[bytes]:
        return [context(name) for name in self.names] or [ANY_FIELD]


class WriteBackGuard:
    def __init__(self, session: "Session") -> None:
        self._session = session
        self._memory = session.parts.fingerprints
        vocabulary, user = session.access.vocabulary, session.proof.user.casefold()
        # A file goes from host to host, and rows are read from a replica and written to its primary.
        alike = vocabulary.tabular or not vocabulary.structured
        scope = f"protocol {session.target.protocol}" if alike else f"target {session.access.target}"
        self._own = Owner(f"{scope}\0{user}", _DAY)
        self._lately = Owner(f"{scope}\0{user}\0lately", _HOUR)
        self._everyone = Owner(f"target {session.access.target}", _FIELD_SECONDS)

    @property
    def active(self) -> bool:
        session = self._session
        if not session.access.vocabulary.structured:
            return bool(session.parts.in_force.files.policy.masks)
        return session.masked

    async def remember(self, shown: Shown) -> None:
        fields, others = shown.take()
        self._memory.add(self._own, (*fields, *others))
        self._memory.add(self._everyone, fields)
        await self._memory.saved()

    async def has_shown_masks(self) -> bool:
        return self.active and bool(await self._known([fingerprints.SOME_STARS]))

    def upload(self, place: str, step: int) -> "Upload":
        return Upload(self, place, step)

    async def check_later(self, writes: Sequence[Write], step: int) -> None:
        try:
            await self.check(writes)
        except Refused as refusal:
            raise self.logged(refusal, step) from None

    def logged(self, refusal: Refused, step: int) -> Refused:
        return self._session.refuse(refusal.code, str(refusal), step=step)

    async def check(self, writes: Sequence[Write]) -> None:
        """Raises Refused."""
        if not self.active and not any(write.layout and write.layout.places for write in writes):
            return
        stored = [write for write in writes if write.how != "delete"]
        large = sum(len(value) for write in stored for value in write.values if value) > _ON_THE_LOOP
        texts, nulls = await asyncio.to_thread(self._read, stored) if large else self._read(stored)
        if texts:
            await self._check_texts(texts, large)
        if nulls or any(write.sources for write in stored):
            await self._check_nulls(nulls, writes)
        if deletions := [write for write in writes if write.how == "delete"]:
            await self._note_deletions(deletions)

    def _read(self, writes: Sequence[Write]) -> tuple[list[tuple[_Value, Sent]], list[_Value]]:
        """The values that only memory can judge. It refuses those that are masks by their looks."""
        texts, nulls = [], []
        distinct = {(id(write), each.place, each.data): each for write in writes for each in self._values(write)}
        for value in distinct.values():
            self._check_looks(value)
            if value.data is None:
                nulls.append(value)
            elif fingerprints.may_hold_mask(value.data):
                texts.append((value, Sent(value.data)))
        return texts, nulls

    def _values(self, write: Write) -> Iterator[_Value]:
        whole = _whole(write)
        places = bool(write.layout and write.layout.places)
        present = b"\n".join(filter(None, write.values))
        worth = places or b"null" in present or fingerprints.may_hold_mask(present)
        for data in dict.fromkeys(write.values) if worth else [None] * (None in write.values):
            if data is None:
                yield whole
            elif places or b"null" in data or fingerprints.may_hold_mask(data):
                yield from self._leaves(replace(whole, data=data), data)

    def _leaves(self, whole: _Value, data: bytes) -> list[_Value]:
        session, column, layout = self._session, whole.write.column, whole.write.layout
        if layout is None and column.form != "json" and not is_document(data):
            return [whole]
        paths = Paths(session.access.fields, layout) if layout else Paths.in_column(column, session.masker.plan.keys)
        try:
            leaves = list(JsonStream(session.masker, session.masker, paths).leaves(data))
        except Malformed:
            return [replace(whole, kinds=whole.kinds.union(kind for _, kind in column.paths))]
        return [
            _Value(
                whole.write,
                f"{'.'.join(path.parts)} in {whole.place}" if path.parts else whole.place,
                frozenset([path.key.decode(errors="replace")]) if path.parts else whole.names,
                whole.kinds | path.kinds,
                text,
                is_leaf=True,
                stand_in=path.stand_in,
            )
            for path, text in leaves
            if text is None or path.stand_in or fingerprints.may_hold_mask(text)
        ]

    def _check_looks(self, value: _Value) -> None:
        plan, write, data = self._session.masker.plan, value.write, value.data
        hidden = value.kinds - plan.reveal
        if data is None:
            if hidden and write.how == "update" and not value.is_leaf and write.column.form not in ("text", "json"):
                raise _null_refused(value)
            return
        tokens = {kind for kind, style in plan.styles if style == "token" and write.how == "update"}
        partial = any(style == "partial" and kind in hidden for kind, style in plan.styles)
        if (
            (value.stand_in and b'"%b"' % data.replace(b'"', b'\\"') == value.stand_in)
            or (hidden and fingerprints.looks_masked(data, partial=partial))
            or fingerprints.token_kinds(data, tokens | value.kinds)
        ):
            raise _mask_refused(value.place)

    async def _check_texts(self, texts: Sequence[tuple[_Value, Sent]], large: bool) -> None:
        plan = self._session.masker.plan
        # Whoever sees everything in clear answers only for the masks that they were shown themselves.
        owners = (self._own, self._everyone) if {kind for kind, _ in plan.styles} - plan.reveal else (self._own,)
        by_name: dict[Key, str] = {}
        for value, sent in texts:
            shapes, write = sent.in_field(), value.write
            keys = [(owner, (context(name), shape)) for owner in owners for name in value.names for shape in shapes]
            # A view may have given the column another name, and a statement may not name it at all.
            if write.layout is None and not write.resolved and write.table and not value.is_leaf:
                whole = sent.is_one_mask(surely=bool(value.names)) or (not value.names and fingerprints.TOKEN in shapes)
                keys += [(self._own, (ANY_FIELD, shape)) for shape in shapes if whole]
            by_name.update(dict.fromkeys(keys, value.place))
        anywhere = {(self._own, (ANYWHERE, shape)) for _, sent in texts for shape in sent.shapes}
        found = await self._find([*by_name, *anywhere])
        for key in filter(found.__contains__, by_name):
            raise _mask_refused(by_name[key])
        known = {shape for _, (_, shape) in found}

        def by_words() -> dict[Fingerprint, str]:
            return {
                fingerprint: value.place if value.names else f"line {line + 1} of {value.place}"
                for value, sent in texts
                for fingerprint, line in reversed(list(sent.fingerprints(known)))
            }

        if known:
            places = await asyncio.to_thread(by_words) if large else by_words()
            for fingerprint in await self._known(reversed(places)):
                raise _mask_refused(places[fingerprint])

    async def _check_nulls(self, nulls: Sequence[_Value], writes: Sequence[Write]) -> None:
        """NULL is refused where it stood in for a value that it would now replace."""
        copying = [write for write in writes if write.sources and write.how == "update"]
        staged = set(await self._known(_staged(*source) for write in copying for source in write.sources))
        copied = [write for write in copying if not staged.isdisjoint(_staged(*source) for source in write.sources)]
        nulls = [value for value in (*nulls, *map(_whole, copied)) if not _is_meant(value)]
        shown = await self._nulled({each for value in nulls for each in value.contexts})
        for value in (value for value in nulls if not shown.isdisjoint(value.contexts)):
            write = value.write
            # A copy of masked rows has nothing else in that column.
            all_null = write.how == "load" and not any(write.values) and not value.is_leaf
            if write.how != "update" and not all_null and not await self._was_deleted(write.table, writes):
                self._memory.add(self._own, (_staged(write.table, name) for name in value.names))
                await self._memory.saved()
            elif await self._stood_in(value, any_kind=all_null or value.is_leaf):
                raise _null_refused(value)

    async def _nulled(self, contexts: Collection[bytes]) -> set[bytes]:
        """Those under which anyone on this target, or this user on another, was shown NULL for a value."""
        keys = [(owner, (each, null_shape())) for owner in (self._own, self._everyone) for each in contexts]
        return {each for _, (each, _) in await self._find(keys)}

    async def _stood_in(self, value: _Value, *, any_kind: bool) -> bool:
        """Whether it did so for a kind that is hidden from the user, or that they have not read since it was."""
        plan = self._session.masker.plan
        kinds = value.kinds | plan.kinds | {kind for kind, _ in plan.styles if any_kind}
        read = await self._known(map(fingerprints.reveal_of, kinds & plan.reveal))
        keys = [
            (owner, (each, null_shape(kind)))
            for kind in kinds
            if fingerprints.reveal_of(kind) not in read
            for owner in ((self._own,) if kind in plan.reveal else (self._own, self._everyone))
            for each in value.contexts
        ]
        return bool(await self._find(keys))

    async def _note_deletions(self, deletions: Sequence[Write]) -> None:
        for write in deletions if await self._nulled([ANY_FIELD]) else ():
            if 0 < len(write.values) <= _MOST_DELETED:
                # An INSERT may name the column or not.
                for columns in (_deleted(write.table, *write.column.origins), _deleted(write.table)):
                    self._memory.add(self._own, [columns, *_with_values(columns, write)])
            else:
                self._memory.add(self._lately, [_deleted(write.table)])
        await self._memory.saved()

    async def _was_deleted(self, table: str, writes: Sequence[Write]) -> bool:
        """Whether these may be rows that the user has deleted, and is now putting back."""
        ours = [write for write in writes if write.table == table and write.how != "delete"]
        columns = {(self._own, _deleted(table, *write.column.origins)): write for write in ours}
        found = await self._find([(self._lately, _deleted(table)), *columns])
        rows = (row for key in found & columns.keys() for row in _with_values(key[1], columns[key]))
        return not found <= columns.keys() or bool(await self._known(rows))

    async def _known(self, wanted: Iterable[Fingerprint]) -> list[Fingerprint]:
        """Those that are the user's own, in the order given."""
        keys = [(self._own, each) for each in wanted]
        found = await self._find(keys)
        return [key[1] for key in keys if key in found]

    async def _find(self, keys: Collection[Key]) -> set[Key]:
        try:
            return await self._memory.find(keys) if keys else set()
        except StoreError as error:
            raise Refused("unavailable", f"this write cannot be checked for masks just now: {error}") from None

    async def shapes_shown(self, shapes: Iterable[bytes]) -> set[bytes]:
        return {shape for _, shape in await self._known((ANYWHERE, shape) for shape in shapes)}

    async def check_lines(self, lines: Iterable[tuple[Fingerprint, int]], place: str) -> None:
        first = dict(reversed(list(lines)))
        for fingerprint in await self._known(sorted(first, key=first.__getitem__)):
            raise _mask_refused(f"line {first[fingerprint] + 1} of {place}")


class Upload:
    """The guard for one stream of bytes. It keeps each piece's last line, so that they may be cut anywhere."""

    def __init__(self, guard: WriteBackGuard, place: str, step: int) -> None:
        self._guard = guard
        self._place = place
        self._step = step
        self._tail = b""
        self._lines = 0
        self._shown: set[bytes] = set()
        # Shapes that are in most files, and were not shown when this last looked. It looks again each second.
        self._common: set[bytes] = set()
        self._looked = 0.0

    async def check(self, data: bytes, *, last: bool = False) -> None:
        if not self._guard.active:
            return
        try:
            for at in range(0, len(data) or 1, _ON_THE_LOOP):
                await self._check(data[at : at + _ON_THE_LOOP], more=not last or at + _ON_THE_LOOP < len(data))
                if at:
                    await asyncio.sleep(0)
        except Refused as refusal:
            self._tail = b""
            raise self._guard.logged(refusal, self._step) from None

    async def _check(self, data: bytes, *, more: bool) -> None:
        text, before = self._tail + data, self._lines
        self._tail, self._lines = fingerprints.last_line(text), before + data.count(b"\n")
        if b"*" not in text:
            return
        if (now := asyncio.get_running_loop().time()) > self._looked + 1:
            self._looked = now
            shown = await self._guard.shapes_shown(fingerprints.COMMON_SHAPES)
            self._common, self._shown = set(fingerprints.COMMON_SHAPES - shown), self._shown | shown
        if self._common == fingerprints.COMMON_SHAPES and b"***" not in text:
            return
        sent = Sent(text)
        self._shown |= await self._guard.shapes_shown(sent.shapes - self._shown - self._common)
        if not self._shown.isdisjoint(sent.shapes):
            found = sent.fingerprints(self._shown, more=more)
            await self._guard.check_lines(((each, before + line) for each, line in found), self._place)


def _whole(write: Write) -> _Value:
    return _Value(write, write.place, write.column.origins, write.column.kinds, None)


def _is_meant(value: _Value) -> bool:
    erased = value.write.erased
    return "*" in erased or not {context(name) for name in erased}.isdisjoint(map(context, value.names))


def _staged(table: str, column: str) -> Fingerprint:
    """Says that the user has put NULL in this column, under whose name they had been shown it as a stand-in."""
    return b"staged %b %b" % (table.encode(errors="replace"), context(column)), b""


def _deleted(table: str, *columns: str) -> Fingerprint:
    return b"deleted %b %b" % (table.encode(errors="replace"), b" ".join(map(context, columns))), b""


def _with_values(deleted: Fingerprint, write: Write) -> Iterator[Fingerprint]:
    return ((deleted[0], b"=" + value) for value in write.values if value is not None)


def _mask_refused(place: str) -> Refused:
    return Refused(
        "denied", plain(f"{place} holds a mask, which would be stored in place of the real value. {_WAYS_ON}")
    )


def _null_refused(value: _Value) -> Refused:
    name = min(value.names, default="COLUMN")
    erasure = value.write.erasure.replace("{}", name)
    if value.write.layout is None and (value.is_leaf or value.write.column.form == "json"):
        erasure = "remove that key in place"
    why = f"{value.place} would become NULL, which is what you are shown in place of its masked value"
    return Refused("denied", plain(f"{why}. {_WAYS_ON}. To erase it on purpose, {erasure}"))
