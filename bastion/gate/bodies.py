"""Answers that are JSON or text, and what a client sends: masked, counted, and recorded up to the target's limit."""

import codecs
import hashlib
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace

from bastion.audit.subjects import IDENTIFYING, How, SubjectCollector
from bastion.gate import attribution
from bastion.masking import PIPE_FLUSH_TIMEOUT, Masker, MaskingStream
from bastion.masking.fingerprints import ShownMasks
from bastion.masking.json_paths import KeyPaths
from bastion.masking.json_piece import JsonPiece
from bastion.masking.json_stream import JsonStream
from bastion.masking.rows import PACKED
from bastion.policy.snapshot import ConfigSnapshot
from protocols.contract import FieldMasks, JsonLayout, Malformed

Counting = Callable[[frozenset[str]], int]


@dataclass
class Bodies:
    """What all the bodies of one action share."""

    seen: SubjectCollector
    fingerprints: ShownMasks
    guard: Callable[[], AbstractContextManager[None]]
    # Returns when so many more records may leave, and their fingerprints are saved. It is told of their values.
    admit: Callable[[Counting, Counter[str]], Awaitable[None]]
    write: Callable[..., None]
    room: int | None
    found: Counter[str] = field(default_factory=Counter)
    sent: Counter[str] = field(default_factory=Counter)
    size: int = 0
    cut: bool = False
    _hash: "hashlib._Hash" = field(default_factory=hashlib.sha256)

    def record(self, label: str, text: str) -> None:
        """Raises OSError."""
        data = text.encode(errors="replace")
        self.size += len(data)
        self._hash.update(data)
        if self.cut or not data:
            return
        self.write(body=data[: self.room].decode(errors="ignore"), **({"as": label} if label else {}))
        if self.room is not None:
            self.room, self.cut = self.room - len(data), len(data) > self.room
        if self.cut:
            self.write(cut=True)

    def facts(self) -> dict[str, object]:
        recorded = {"size": self.size, "sha256": self._hash.hexdigest()} if self.size else {}
        return {**recorded, "masked_outward": dict(self.sent), "truncated": self.cut or None}


class _Filter:
    def __init__(self, bodies: Bodies, label: str | None, outward: bool) -> None:
        self._bodies = bodies
        self._label = label
        self._outward = outward
        self._how: How = "asked" if outward else "returned"
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    def _keep(self, stored: bytes, found: Counter[str], last: bool) -> None:
        (self._bodies.sent if self._outward else self._bodies.found).update(found)
        if self._label is not None:
            self._bodies.record(self._label, self._decoder.decode(stored, last))


class TextFilter(_Filter):
    """A text has no records, so each value counts as one."""

    def __init__(self, bodies: Bodies, masker: Masker, label: str | None, outward: bool) -> None:
        super().__init__(bodies, label, outward)
        self._masker = masker
        self._stream: MaskingStream | None = None
        self._counted: Counter[str] = Counter()
        self._identifiers: dict[str, list[bytes]] = {kind: [] for kind in IDENTIFYING}

    async def feed(self, data: bytes, *, last: bool = False) -> bytes:
        with self._bodies.guard():
            if self._stream is None:
                self._stream, self._counted = self._masker.stream(False), Counter()
                self._stream.collect(self._identifiers)
                if not self._outward:
                    self._stream.fingerprint(self._bodies.fingerprints)
            shown, stored = self._stream.close(data) if last else self._stream.feed(data)
            new = Counter(self._stream.counts) - self._counted
            self._counted += new
            self._stream = None if last else self._stream
        if not self._outward:
            await self._bodies.admit(lambda kinds: sum(new[kind] for kind in kinds), new)
        with self._bodies.guard():
            self._keep(stored, new, last)
            attribution.in_stream(self._bodies.seen, self._identifiers, self._how)
            if not self._outward and attribution.is_nameless(new):
                self._bodies.seen.unattributed()
        return shown

    @property
    def flush_timeout(self) -> float | None:
        return PIPE_FLUSH_TIMEOUT if self._stream and self._stream.holding else None

    def release(self) -> bytes:
        with self._bodies.guard():
            return self._stream.release() if self._stream else b""


class JsonFilter(_Filter):
    flush_timeout = None

    def __init__(self, bodies: Bodies, stream: JsonStream, label: str | None, outward: bool) -> None:
        super().__init__(bodies, label, outward)
        self._stream = stream
        # For each rule's kinds, the last record that held any, which may go on in the next piece, and its values.
        self._latest: dict[frozenset[str], tuple[int, set[bytes]]] = {}
        self._named = self._nameless = 0

    async def feed(self, data: bytes, *, last: bool = False) -> bytes:
        with self._bodies.guard():
            piece = self._stream.feed(data, last=last)
            if not self._outward:
                self._bodies.fingerprints.document(piece)
        counts: dict[frozenset[str], int] = {}

        def records(kinds: frozenset[str]) -> int:
            return counts[kinds] if kinds in counts else counts.setdefault(kinds, self._records(piece, kinds))

        found = piece.counts
        if not self._outward:
            await self._bodies.admit(records, found)
        with self._bodies.guard():
            ending = b"\n" if last and not piece.stored.endswith(b"\n") and (data or piece.stored) else b""
            self._keep(piece.stored + ending, found, last)
            self._attribute(piece, last)
        return piece.shown

    def release(self) -> bytes:
        return b""

    def _records(self, piece: JsonPiece, kinds: frozenset[str]) -> int:
        """As with rows, one that packs many values counts once for each."""
        count, (current, values) = 0, self._latest.get(kinds, (0, set()))
        for record, _, value in (each for each in piece.found if each[1] in kinds):
            if record != current:
                current, values = record, set()
            if len(values) > PACKED:
                count += 1
            elif value not in values:
                values.add(value)
                count += (len(values) == 1) + PACKED * (len(values) > PACKED)
        self._latest[kinds] = current, values
        return count

    def _attribute(self, piece: JsonPiece, last: bool) -> None:
        named = [*piece.named, *(each for each in piece.found if each[1] in IDENTIFYING)]
        for name in {name for _, name, _ in named}:
            self._bodies.seen.add(self._how, name, (value for _, other, value in named if other == name))
        known = {self._named, *(record for record, _, _ in named)}
        personal = {self._nameless, *(record for record, kind, _ in piece.found if attribution.is_nameless([kind]))}
        # The latest record may still turn out to name someone.
        latest, nameless = max(known | personal), personal - known - {0}
        self._named, self._nameless = max(known), latest if latest in nameless and not last else 0
        if nameless - {self._nameless} and not self._outward:
            self._bodies.seen.unattributed()


def json_stream(files: ConfigSnapshot, masker: Masker, fields: FieldMasks, layout: JsonLayout) -> JsonStream:
    stored = files.engine.masker(replace(masker.plan, reveal=frozenset(), styles=frozenset()))
    return JsonStream(masker, stored, KeyPaths(fields, layout))


def examined(files: ConfigSnapshot, fields: FieldMasks, data: bytes, layout: JsonLayout) -> tuple[str, frozenset[str]]:
    """A client's JSON or text as it may be stored, and the kinds in it."""
    try:
        piece = json_stream(files, files.redactor, fields, layout).feed(data, last=True)
        return piece.stored.decode(errors="replace"), frozenset(kind for _, kind, _ in piece.found)
    except Malformed:
        return files.redact(data.decode(errors="replace")), frozenset(span[2] for span in files.redactor.find(data))
