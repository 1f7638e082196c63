"""Faults that cannot be had for real: a disk that fails, clocks that jump, and one query that fails alone."""

import json
import sys
from contextlib import contextmanager

from tests.harness.forks import Script

_RIGGED = Script("""
import json, os, pathlib, runpy, sys, time
from bastion.approvals.service import ApprovalService
from bastion.base.clock import Clock
from bastion.identity import revocations
from bastion.store.database import StoreError

file = pathlib.Path(sys.argv.pop(1))
lever = lambda name: json.loads(file.read_text()).get(name, 0)

def failing(real):
    def call(descriptor, *rest):
        if "/journal/" in os.readlink(f"/proc/self/fd/{descriptor}") and (code := lever(real.__name__)):
            # A failing disk takes its time, and the server must not seem well meanwhile.
            time.sleep(lever("stall"))
            raise OSError(code, os.strerror(code))
        return real(descriptor, *rest)
    return call

os.write, os.fsync = failing(os.write), failing(os.fsync)
Clock.now = lambda self: time.time() + lever("wall")
Clock.monotonic = lambda self: time.monotonic() + lever("monotonic")

def polling(real):
    def since(db, seq):
        # A login's own check reads the same table, and must go on working.
        if sys._getframe(1).f_code.co_name != "check":
            while lever("poll") == "hangs":
                time.sleep(0.05)
            if fault := lever("poll"):
                raise {"fails": StoreError, "crashes": KeyError}[fault]("rigged")
        return real(db, seq)
    return since

def refusing(real):
    async def call(approvals):
        if lever("approvals") == real.__name__:
            raise StoreError("rigged")
        await real(approvals)
    return call

revocations.since = polling(revocations.since)
ApprovalService.refresh = refusing(ApprovalService.refresh)
ApprovalService.close_stale = refusing(ApprovalService.close_stale)
runpy.run_module("bastion", run_name="__main__")
""")


class Levers:
    """For a bastion that is yet to start. `write` and `fsync` are error numbers for the journal.

    `poll` is how the poll for revocations goes wrong: it "fails", "crashes" or "hangs". `approvals` names the
    method of `ApprovalService` that fails. The rest are seconds.
    """

    def __init__(self, bastion):
        self._file = bastion.folder / "levers.json"
        self._set = {"monotonic": 0}
        self.set()
        stock = bastion.command
        bastion.command = lambda *words: [sys.executable, "-c", _RIGGED, str(self._file), *stock(*words)[3:]]

    def set(self, **levers):
        self._set |= levers
        draft = self._file.with_suffix(".new")
        draft.write_text(json.dumps(self._set))
        draft.rename(self._file)

    @contextmanager
    def pulled(self, **levers):
        self.set(**levers)
        try:
            yield
        finally:
            self.set(**dict.fromkeys(levers, 0))

    def elapse(self, seconds):
        """Time passes while the wall clock stands, which is the same as setting that clock back afterwards."""
        self.set(monotonic=self._set["monotonic"] + seconds)


def echoed(process, word):
    """Whether a session that runs `cat` is still carried."""
    process.stdin.write(f"{word}\n".encode())
    return process.stdout.readline() == f"{word}\n".encode()
