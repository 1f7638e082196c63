"""An answer that is a stream of bytes: masked for the client, and recorded as it goes."""

import hashlib
import re
from collections import Counter
from collections.abc import Callable

from bastion.audit.subjects import IDENTIFYING
from bastion.clock import Clock
from bastion.masking import PIPE_PATIENCE, TERMINAL_PATIENCE, Masker, Stream
from bastion.masking.fingerprints import Shown
from protocols.contract import Action
from recordings.cast import CastWriter

# Control characters that text does not have, not even coloured text. A lone NUL only separates, as in `-print0`.
_NOT_TEXT = re.compile(rb"\x00\x00|^\x00|[\x01-\x06\x10-\x1a\x1c-\x1f]")
_SNIFF_BYTES = 512


class Answer:
    """Its methods raise OSError if the recording fails, and then nothing of that call may be passed on."""

    def __init__(
        self,
        masker: Masker,
        cast: CastWriter | None,
        clock: Clock,
        fingerprints: Shown,
        action: Action,
        *,
        limit: int | None,
        may_download: Callable[[], bool],
    ) -> None:
        self._masker = masker
        self._cast = cast
        self._clock = clock
        self._fingerprints = fingerprints
        self._terminal = terminal = action.terminal is not None
        # Why the output, which was a file, is not exact.
        self.spoiled: str | None = None
        self._room = None if terminal else limit
        self._may_download = may_download
        self._began = clock.monotonic()
        # By whether they are stderr.
        self._streams: dict[bool, Stream] = {}
        self._due: dict[bool, float] = {}
        self._carried = {False: b"", True: b""}
        self._masked: Counter[str] = Counter()
        self._revealed: Counter[str] = Counter()
        # The values that say whose data this is, until they are taken.
        self.identifiers: dict[str, list[bytes]] = {kind: [] for kind in IDENTIFYING}
        self._slips = self._size = 0
        self._hash = hashlib.sha256()
        self._altered = self._cut = False
        self._binary: bool | None = False if terminal or cast is None else None

    @property
    def patience(self) -> float | None:
        return max(min(self._due.values()) - self._clock.monotonic(), 0) if self._due else None

    def feed(self, data: bytes, stderr: bool) -> bytes:
        if not stderr and self._binary is None:
            self._binary = bool(_NOT_TEXT.search(data, 0, _SNIFF_BYTES)) and self._may_download()
            if self._binary:
                self._mark("binary output, passed as a download and kept as size and hash")
        if self._binary and not stderr:
            self._count(data)
            return data
        stream = self._stream(stderr)
        shown, stored = stream.feed(data)
        self._record(stored, stderr)
        if stream.holding:
            self._due[stderr] = self._clock.monotonic() + (TERMINAL_PATIENCE if self._terminal else PIPE_PATIENCE)
        else:
            self._due.pop(stderr, None)
        return self._take_carried(stderr) + shown

    def release(self, last: bool) -> tuple[bytes, bytes]:
        if last:
            self._end_streams()
        now = self._clock.monotonic()
        for stderr in [stderr for stderr, due in self._due.items() if due <= now + 0.002]:
            del self._due[stderr]
            if stderr in self._streams:
                self._carried[stderr] += self._streams[stderr].release()
        out, err = self._take_carried(False), self._take_carried(True)
        if last and self._altered and not self._terminal:
            self._altered = False
            counts = ", ".join(f"{count} {kind}" for kind, count in sorted(self._masked.items()))
            err += f"bastion: personal data was masked in this output ({counts})\n".encode()
        return out, err

    def typed(self, data: bytes) -> None:
        self._stream(False).typed(data)

    def resize(self, width: int, height: int) -> None:
        if self._cast:
            self._cast.resize(self._clock.monotonic() - self._began, width, height)

    def remask(self, masker: Masker) -> None:
        """A new policy applies to output that is already flowing."""
        self._end_streams()
        self._masker = masker
        self._due = {stderr: self._clock.monotonic() for stderr, data in self._carried.items() if data}

    @property
    def binary(self) -> bool:
        return bool(self._binary)

    @property
    def found(self) -> Counter[str]:
        """The values so far, masked or not."""
        return sum((Counter(stream.counts) for stream in self._streams.values()), self._masked + self._revealed)

    def facts(self) -> dict[str, object]:
        """For the event that ends the action."""
        facts: dict[str, object] = {"masked": dict(self._masked), "revealed": dict(self._revealed)}
        facts["slips"] = self._slips or None
        if self._cast and not self._terminal:
            facts.update(size=self._size, sha256=self._hash.hexdigest())
        return {**facts, "unmasked": self._binary or None, "truncated": self._cut or None}

    def _stream(self, stderr: bool) -> Stream:
        if stderr not in self._streams:
            self._streams[stderr] = self._masker.stream(self._terminal)
            self._streams[stderr].collect(self.identifiers)
            self._streams[stderr].fingerprint(self._fingerprints)
        return self._streams[stderr]

    def _take_carried(self, stderr: bool) -> bytes:
        data, self._carried[stderr] = self._carried[stderr], b""
        return data

    def _end_streams(self) -> None:
        self._due.clear()
        for stderr in list(self._streams):
            stream = self._streams.pop(stderr)
            shown, stored = stream.close()
            for kind, count in stream.counts.items():
                (self._revealed if kind in self._masker.plan.reveal else self._masked)[kind] += count
            self._slips += stream.slips
            self._altered |= stream.altered
            self._record(stored, stderr)
            self._carried[stderr] += shown

    def _count(self, data: bytes) -> None:
        self._size += len(data)
        self._hash.update(data)

    def _record(self, stored: bytes, stderr: bool) -> None:
        if not (stored and self._cast):
            return
        if not (stderr or self._terminal):
            self._count(stored)
        kept = stored if self._room is None else stored[: self._room]
        if kept:
            self._cast.output(self._clock.monotonic() - self._began, kept)
        if self._room is not None:
            self._room -= len(kept)
        if len(kept) < len(stored) and not self._cut:
            self._cut = True
            self._mark("the rest of the output is kept as size and hash")

    def _mark(self, label: str) -> None:
        if self._cast:
            self._cast.output(self._clock.monotonic() - self._began, f"\n[{label}]\n".encode())
