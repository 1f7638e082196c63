"""Checks a bundle against a key, and against checkpoints that were kept elsewhere. It needs no store and no config."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import BinaryIO

from bastion.audit import bundle
from bastion.audit.bundle import BundleRecord, MalformedBundle, binary, number, text
from bastion.audit.checkpoint import Checkpoint, Verifier
from bastion.audit.log_checker import MAX_PROBLEMS, LogChecker, LoggedFile, VerificationReport, logged_file
from bastion.audit.merkle import body_digest, leaf, leaf_hash
from recordings.sanitise import printable

_MOST_POLICIES = 100_000


@dataclass
class BundleReport(VerificationReport):
    """A verification report, with what the bundle says of itself."""

    # How many events the whole log had, and how many of those are here only as a hash.
    size: int = 0
    omitted: int = 0
    partial: bool = False
    filters: dict[str, object] = field(default_factory=dict)
    created: str = ""


def verify(
    stream: BinaryIO, verifier: Verifier, older: Mapping[str, Checkpoint], max_line: int = bundle.MAX_LINE
) -> BundleReport:
    """`older` has earlier checkpoints, by the names that problems will call them. Reads the stream once."""
    report = BundleReport()
    _Check(bundle.BundleReader(stream, max_line), verifier, report).run(older)
    return report


class _Content:
    """A policy version or a file, while its `data` records go by."""

    def __init__(self, label: str, sha256: str) -> None:
        self.label = label
        self.sha256 = sha256
        self.hash = hashlib.sha256()


class _Check:
    def __init__(self, records: bundle.BundleReader, verifier: Verifier, report: BundleReport) -> None:
        self._records = records
        self._verifier = verifier
        self._report = report
        self._checker = LogChecker(report)
        self._policies: set[str] = set()
        self._content: _Content | None = None
        # The file that the last event named, which must come next.
        self._expected_file: tuple[int, int, LoggedFile] | None = None
        self._event_trusted = True
        self._ended = False

    def run(self, older: Mapping[str, Checkpoint]) -> None:
        records, checker = iter(self._records), self._checker
        try:
            head = self._header(next(records, {}))
        except MalformedBundle as error:
            checker.problem(f"this is not a bundle that can be checked: {error}")
            return
        for name, checkpoint in older.items():
            checker.witness(checkpoint, f"{name}, so the log was rewritten")
            if checkpoint.size > head.size:
                checker.problem(
                    f"{name} counts {checkpoint.size} events and the bundle only {head.size}: "
                    "the log was cut off, or the bundle is the older of the two"
                )
        try:
            for record in records:
                self._record(record, head)
        except MalformedBundle as error:
            checker.problem(f"line {self._records.number} cannot be read: {error}")
            return
        if self._ended:
            return
        checker.problem(f"the bundle was cut off: it ends with no manifest, after event {checker.last} of {head.size}")

    def _header(self, record: BundleRecord) -> Checkpoint:
        report = self._report
        if record.get("record") != "bundle":
            raise MalformedBundle("it does not begin as one; `audit export --format bundle` makes one")
        if (version := number(record, "version")) != bundle.VERSION:
            raise MalformedBundle(f"it is of version {version}, and this release reads version {bundle.VERSION}")
        note = text(record, "checkpoint")
        try:
            head = self._verifier.open(note)
        except ValueError as error:
            raise MalformedBundle(
                f"its checkpoint is not valid for the key of {self._verifier.origin}: {error}"
            ) from None
        if not isinstance(filters := record.get("filters"), dict):
            raise MalformedBundle("its `filters` is missing or is not an object")
        report.size, report.filters, report.created = head.size, filters, text(record, "created")[:40]
        report.partial = record.get("partial") is True
        report.checkpoints += 1
        return head

    def _record(self, record: BundleRecord, head: Checkpoint) -> None:
        kind = text(record, "record")
        if self._ended:
            raise MalformedBundle("it comes after the manifest")
        if self._content and kind != "data":
            if self._content.hash.hexdigest() != self._content.sha256:
                self._checker.problem(f"{self._content.label} was changed")
            self._content = None
        if self._expected_file and kind != "file":
            self._checker.file_absent(*self._expected_file)
            self._expected_file = None
        match kind:
            case "event":
                self._event(record)
            case "erased":
                self._checker.body_absent(*self._place(record)[:2])
            case "omitted":
                self._omitted(record)
            case "checkpoint":
                self._checker.signed_note(self._verifier, text(record, "note"), self._checker.last)
            case "policy":
                version = text(record, "version")[:64]
                self._add_policy(version)
                self._report.policies += 1
                self._content = _Content(f"policy version {version[:12]}", version)
            case "file":
                self._file(text(record, "name"))
            case "data":
                data = binary(record, "base64")
                if self._content:
                    self._content.hash.update(data)
                elif self._event_trusted:
                    self._checker.problem(f"line {self._records.number} has data that belongs to no file")
            case "manifest":
                self._manifest(text(record, "note"), head)
            case _:
                raise MalformedBundle("it is an unknown kind of record")

    def _place(self, record: BundleRecord) -> tuple[int, int, bytes]:
        seq, time, digest = number(record, "seq"), number(record, "time"), binary(record, "digest", 32)
        self._checker.place(seq, leaf_hash(leaf(seq, time, digest)))
        self._report.events += 1
        return seq, time, digest

    def _event(self, record: BundleRecord) -> None:
        (seq, time, digest), body = self._place(record), text(record, "body").encode()
        self._event_trusted = body_digest(binary(record, "salt", 16), body) == digest
        if not self._event_trusted:
            self._checker.problem(f"event {seq} was changed")
            return
        missing = None
        try:
            event = bundle.parse(body)
            if event["type"] in bundle.NEED_POLICY and (version := text(event, "policy")[:64]) not in self._policies:
                self._checker.problem(f"policy version {version[:12]} is missing")
                missing = version
            if event["type"] == "retention":
                self._checker.retention(seq, event)
            elif event["type"] == "alert" and event.get("code") == "node-lost" and event.get("ended"):
                self._note_lost_node(seq, event)
            if file := logged_file(event):
                self._expected_file = seq, time, file
        except (KeyError, OverflowError, TypeError, ValueError):
            self._checker.problem(f"event {seq} cannot be read")
        # This is outside the `try`, since MalformedBundle is a ValueError, and this one must end the check.
        if missing is not None:
            self._add_policy(missing)

    def _add_policy(self, version: str) -> None:
        if len(self._policies) >= _MOST_POLICIES:
            raise MalformedBundle(f"the bundle names more than {_MOST_POLICIES} policy versions")
        self._policies.add(version)

    def _note_lost_node(self, seq: int, event: BundleRecord) -> None:
        if len(self._report.notes) < MAX_PROBLEMS:
            lost = f"event {seq} says that the node {printable(text(event, 'node')[:64])} was lost with sessions open"
            self._report.notes.append(f"{lost}. Unless it came back, its last events are unaccounted for")

    def _omitted(self, record: BundleRecord) -> None:
        first, hashes = number(record, "seq"), binary(record, "hashes")
        if not hashes or len(hashes) % 32:
            raise MalformedBundle("its `hashes` are not of 32 bytes each")
        if not self._report.partial:
            self._checker.problem(f"event {first} was left out of a bundle that claims to be whole")
        for seq, start in enumerate(range(0, len(hashes), 32), first):
            self._checker.place(seq, hashes[start : start + 32])
        self._report.omitted += len(hashes) // 32

    def _file(self, name: str) -> None:
        if self._expected_file and (file := self._expected_file[2]).name == name:
            self._content, self._expected_file = _Content(file.label, file.sha256), None
            self._report.recordings += file.kind == "recording"
        elif self._event_trusted:
            self._checker.problem(f"line {self._records.number} begins a file that the event before it does not name")
            self._event_trusted = False

    def _manifest(self, note: str, head: Checkpoint) -> None:
        self._ended, checker = True, self._checker
        if checker.last >= head.size:
            checker.checkpoint(head)
        checker.finish(head.size)
        try:
            signed = self._verifier.text_of(note)
        except ValueError as error:
            checker.problem(f"the manifest is not valid: {error}")
            return
        if signed != bundle.manifest_text(self._verifier.origin, self._records.digest):
            checker.problem("the bundle does not match its signed manifest: it was changed after it was exported")
