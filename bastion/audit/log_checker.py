"""What checking the store and checking a bundle share: the order of events, the tree, and what may be absent.

A body or a file may be absent only if a later `retention` event lists it. So each absence is marked when it is met,
and is a problem if no such event has cleared the mark by the end.
"""

import itertools
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cachetools import FIFOCache

from bastion.audit.checkpoint import Checkpoint, Verifier
from bastion.audit.event import Event
from bastion.audit.merkle import Tree
from bastion.base.clock import format_duration, microseconds, stamp
from protocols.settings.durations import duration

MAX_PROBLEMS = 50
# The `type` column of an event whose body is gone.
ERASED = "erased"
_MAX_GAP = 1 << 20


@dataclass
class VerificationReport:
    """What a verification counted, and the problems that it found."""

    events: int = 0
    checkpoints: int = 0
    recordings: int = 0
    policies: int = 0
    # How many of `events` have had their bodies erased.
    erased: int = 0
    # What the log says that retention did to bodies and to files: the shortest period, and the latest time it reached.
    retention: dict[str, dict[str, str]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    # Events that may never have reached the log, although what is in it is intact. These fail the verification too.
    unaccounted: list[str] = field(default_factory=list)
    # What else the log lacks, or may lack.
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class LoggedFile:
    """A recording or transcript whose hash is in an event."""

    kind: str
    name: str
    sha256: str
    label: str


def logged_file(event: Event) -> LoggedFile | None:
    if "recording_sha256" in event:
        kind, sha256 = "recording", event["recording_sha256"]
    elif event["type"] == "transcript" and "sha256" in event:
        kind, sha256 = "transcript", event["sha256"]
    else:
        return None
    return LoggedFile(kind, event[kind], sha256, f"{kind} {event['session']}.{event['step']} ({event[kind]})"[:300])


def span(first: int, last: int, *, verb: bool = True) -> str:
    if first == last:
        return f"event {first}" + " is" * verb
    return f"events {first} to {last}" + " are" * verb


class _Absences:
    """The sequence numbers of the events whose body or file is absent, at one bit each."""

    def __init__(self) -> None:
        self._bits = bytearray()
        # The time and number of the youngest that was marked, and the latest time that retention has reached.
        self.youngest = (-1, 0)
        self.before = 0
        self.period = math.inf

    def add(self, seq: int) -> None:
        self._bits.extend(bytes(max(0, seq // 8 + 1 - len(self._bits))))
        self._bits[seq // 8] |= 1 << seq % 8

    def clear(self, first: int, last: int) -> None:
        end = min(last + 1, len(self._bits) * 8)
        while first < end:
            if first % 8 == 0 and (whole := (end - first) // 8):
                self._bits[first // 8 : first // 8 + whole] = bytes(whole)
                first += whole * 8
            else:
                self._bits[first // 8] &= ~(1 << first % 8)
                first += 1

    def __iter__(self) -> Iterator[int]:
        for found in re.finditer(rb"[^\0]", self._bits):
            yield from (found.start() * 8 + bit for bit in range(8) if found[0][0] >> bit & 1)


class LogChecker:
    """The checker of a log's order, tree and absences. It is given each event and checkpoint in turn."""

    def __init__(self, report: VerificationReport) -> None:
        self.last = 0
        self._report = report
        self._tree = Tree()
        self._covered = 0
        # After one mismatch every later root differs too, which would say nothing new.
        self._diverged = False
        self._witnesses: dict[int, list[tuple[bytes, str]]] = {}
        self._bodies, self._files = _Absences(), _Absences()
        # Only the latest absent files are named. Retention erases the oldest, so these are likeliest to be reported.
        self._labels: FIFOCache[int, str] = FIFOCache(1000)

    def problem(self, text: str) -> None:
        if len(self._report.problems) < MAX_PROBLEMS:
            self._report.problems.append(text)

    def witness(self, checkpoint: Checkpoint, name: str) -> None:
        """Adds a checkpoint that was kept elsewhere, to be compared when the tree reaches its size."""
        self._witnesses.setdefault(checkpoint.size, []).append((checkpoint.root, name))

    def place(self, seq: int, leaf_hash: bytes) -> None:
        if seq != self.last + 1:
            self._misplaced(seq)
        self.last = max(self.last, seq)
        self._tree.append_hash(leaf_hash)
        for root, name in self._witnesses.pop(seq, ()):
            if not self._diverged and root != self._tree.root():
                self.problem(f"the first {seq} events do not match {name}")

    def _misplaced(self, seq: int) -> None:
        self._diverged = True
        if seq > self.last:
            self.problem(f"{span(self.last + 1, seq - 1)} missing")
        elif (missed := f"{span(seq, seq)} missing") in self._report.problems:
            self._report.problems.remove(missed)
            self.problem(f"event {seq} was moved: it comes after event {self.last}")
        else:
            self.problem(f"event {seq} is repeated or was moved: it comes after event {self.last}")

    def checkpoint(self, signed: Checkpoint) -> None:
        """Checks that a checkpoint matches exactly the events so far."""
        if not self._diverged and signed != Checkpoint(self._tree.size, self._tree.root()):
            among = span(min(self._covered + 1, self.last), self.last, verb=False)
            self.problem(f"among {among}, one was changed or moved")
            self._diverged = True
        self._covered = self.last

    def signed_note(self, verifier: Verifier, note: str, size: int) -> None:
        """Checks the signature of a checkpoint that is met after `size` events, and then the checkpoint."""
        self._report.checkpoints += 1
        try:
            self.checkpoint(verifier.open(note))
        except ValueError as error:
            self.problem(f"the checkpoint at event {size} is not valid: {error}")

    def body_absent(self, seq: int, time: int) -> None:
        self._bodies.youngest = max(self._bodies.youngest, (time, seq))
        self._report.erased += 1
        self._mark(self._bodies, seq)

    def file_absent(self, seq: int, time: int, file: LoggedFile) -> None:
        # A transcript is erased with its recording, however much later it was made.
        if file.kind == "recording":
            self._files.youngest = max(self._files.youngest, (time, seq))
        self._mark(self._files, seq)
        self._labels[seq] = file.label

    def _mark(self, absences: _Absences, seq: int) -> None:
        # A forged number must not decide the size of the set. A gap wider than this has already been reported.
        if 0 < seq <= self._tree.size + _MAX_GAP:
            absences.add(seq)

    def retention(self, seq: int, event: Event) -> None:
        for key, absences in (("events", self._bodies), ("files", self._files)):
            done = 0
            if key in event:
                absences.before = max(absences.before, microseconds(event["before"]))
                absences.period = min(absences.period, duration(event["period"]))
                facts = {"period": format_duration(absences.period), "before": stamp(absences.before / 1e6)}
                self._report.retention["recordings" if key == "files" else key] = facts
            for first, last in event.get(key, ()):
                if not (type(first) is type(last) is int and done < first <= last < seq):
                    self.problem(f"retention event {seq} lists events that are not in order, or not before it")
                    return
                absences.clear(first, last)
                done = last

    def finish(self, signed: int) -> None:
        """`signed` is the most events that any of the log's own checkpoints counts."""
        if signed > self.last:
            self.problem(f"the log was cut off: {span(self.last + 1, signed)} missing, but a checkpoint counts them")
        elif self._covered < self.last:
            self.problem(f"{span(self._covered + 1, self.last)} not covered by a signed checkpoint")
        # Someone who could write the database might have made a row look old for as long as retention took.
        for what, absences in (("body", self._bodies), ("recording", self._files)):
            if absences.youngest[0] >= absences.before and absences.youngest[1] not in absences:
                self.problem(f"the {what} of event {absences.youngest[1]} was erased before its time")
        for seq in itertools.islice(self._bodies, MAX_PROBLEMS):
            self.problem(f"the body of event {seq} was erased, and no retention event covers that")
        for seq in itertools.islice(self._files, MAX_PROBLEMS):
            label = self._labels.get(seq, f"the file that event {seq} names")
            self.problem(f"{label} is missing, and no retention event covers that")
