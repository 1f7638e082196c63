import asyncio
import contextlib
from collections import Counter
from collections.abc import Callable
from functools import partial

from bastion.gate import attribution
from bastion.gate.exemptions import Exemptions
from bastion.gate.masked_output import MaskedOutput
from bastion.gate.recorder import terminal_size
from bastion.gate.result_checks import ResultChecks
from bastion.gate.script import ScriptRecorder
from bastion.masking.detectors.contract import Job
from protocols.contract import Action, Refused
from protocols.transport.pacing import in_thread
from recordings.cast import CastWriter

# Even the costliest text takes only a few milliseconds for so many bytes. Each piece counts as some more.
_FEW, _PIECE = 256, 64
# It does the costly part of recording some input, and returns the rest, which must run on the loop.
_Reading = Callable[[], Callable[[], None]]


class StreamResult:
    """A result that is a stream of bytes: `MaskedOutput`, and any script on standard input, under the action's checks.

    A file transfer feeds it nothing. It then has no output, and adds nothing to the event of its end.
    """

    def __init__(self, checks: ResultChecks, cast: CastWriter | None, began: float) -> None:
        self._checks = checks
        self._cast = cast
        self._began = began
        self._exemptions = Exemptions(checks.policy, checks.log, checks.step)
        self._output: MaskedOutput | None = None
        self._script: ScriptRecorder | None = None
        self._size = terminal_size(checks.step.action)
        self._counted: Counter[str] = Counter()
        self._since_turn = 0
        # What the latest jobs returned, which the step after them needs to be alive.
        self._prepared: list[object] = []
        # The reading of input that is under way in a thread. It goes on if the pump is cancelled.
        self._reading: asyncio.Task[None] | None = None

    def _open(self) -> MaskedOutput:
        self._output = self._output or MaskedOutput(self._checks, self._exemptions, self._cast, self._began)
        return self._output

    @property
    def found(self) -> Counter[str]:
        return self._open().found

    @property
    def needs(self) -> list[Action]:
        return self._exemptions.file_needs if self._output and self._output.exact else []

    @property
    def spoiled(self) -> str | None:
        return self._output.spoiled if self._output else None

    @property
    def flush_timeout(self) -> float | None:
        return self._output.flush_timeout if self._output else None

    async def feed(self, data: bytes, *, stderr: bool = False) -> bytes:
        checks = self._checks
        checks.touch()
        with checks.fail_closed():
            output = self._open()
            if paste := output.unshown_paste(data):
                await self._read(len(paste), lambda: partial(output.paste, checks.log.redact(paste)))
        shown, start, prepared = [], 0, -1
        while start < len(data):
            if self._since_turn > _FEW:
                self._since_turn = 0
                await asyncio.sleep(0)
            if prepared < start:
                prepared = start
                await self._prepare(partial(output.jobs_of_slice, data, start, stderr))
            with checks.fail_closed():
                if not (size := output.slice_size(data, start, stderr)):
                    self._since_turn = _FEW + 1
                    continue
                shown.append(output.feed(data[start : start + size], stderr))
                attribution.in_stream(checks.subjects, output.identifiers)
            start += size
            self._since_turn += size + _PIECE
            if checks.has_many_subjects:
                checks.log_subjects(self.found)
        if checks.step.tracker.watched:
            await self._count()
        await checks.save_fingerprints()
        return b"".join(shown)

    async def _prepare(self, find_jobs: Callable[[], list[Job]]) -> None:
        """Does in a thread what would make the next step of masking long."""
        with self._checks.fail_closed():
            jobs = find_jobs()
            self._prepared = await in_thread(lambda: [job() for job in jobs]) if jobs else []

    async def _read(self, size: int, reading: _Reading) -> None:
        async def apart() -> None:
            (await in_thread(reading))()

        if size <= _FEW:
            reading()()
        else:
            self._reading = asyncio.create_task(apart())
            await asyncio.shield(self._reading)
            self._reading = None

    async def _count(self) -> None:
        """A stream has no rows, so its rules count values, and can only alert."""
        new, self._counted = self.found - self._counted, self.found
        await self._checks.count(lambda kinds: sum(new[kind] for kind in kinds), self._counted)

    async def release(self, *, last: bool = False) -> tuple[bytes, bytes]:
        await self._prepare(lambda: self._open().jobs_of_release(last))
        with self._checks.fail_closed():
            buffered = self._open().release(last)
        await self._checks.save_fingerprints()
        return buffered

    def typed(self, data: bytes) -> None:
        with self._checks.fail_closed():
            self._open().typed(data)

    async def piped(self, data: bytes, *, last: bool = False) -> None:
        checks = self._checks
        if checks.step.action.script and (data or self._script):
            with checks.fail_closed():
                self._script = script = self._script or ScriptRecorder(
                    checks.policy, checks.log, checks.step, self._open().script
                )
                await self._read(len(data) + script.held, partial(script.read, data, last))

    def resize(self, width: int, height: int) -> None:
        if (width, height) != self._size:
            self._size = width, height
            # The caller cannot handle an error. A failure finishes the permit, which stops the next output.
            with contextlib.suppress(Refused), self._checks.fail_closed():
                self._open().resize(width, height)

    def remask(self) -> None:
        if self._output:
            with contextlib.suppress(Refused), self._checks.fail_closed():
                self._output.remask(self._checks.policy.masker)

    @property
    def is_behind(self) -> bool:
        """Whether input has yet to be recorded that `finish` leaves to `catch_up`, since it may take long."""
        return self._reading is not None or bool(self._script and self._script.held > _FEW)

    async def catch_up(self) -> dict[str, object]:
        """Records that input, unless masking or the disk has failed. Returns the facts of the end that it changes."""
        with contextlib.suppress(Exception):
            await (self._reading or asyncio.sleep(0))
        if self._script is None:
            return {}
        with contextlib.suppress(Exception):
            await self._read(self._script.held, partial(self._script.read, b"", True))
        return self._script.facts()

    def finish(self) -> dict[str, object]:
        """Records what was still buffered, unless masking or the disk has failed. Returns the facts of the end."""
        checks, output = self._checks, self._output
        if output is None:
            return {}
        if self._script and not self.is_behind:
            with contextlib.suppress(Exception):
                self._script.read(b"", True)()
        with contextlib.suppress(Exception):
            output.release(last=True)
        if checks.step.tracker.watched:
            checks.log.closing.start(self._count())
        attribution.in_stream(checks.subjects, output.identifiers)
        # A stream has no rows, so nothing says whose its other values are.
        if output.exact or attribution.is_nameless(output.found):
            checks.subjects.unattributed()
        return output.facts() | (self._script.facts() if self._script else {})
