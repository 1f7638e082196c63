import hashlib
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from protocols.contract import Malformed, Outcome, Permit, Refused
from protocols.database.joined_rows import DataRows
from protocols.database.results import ResultFilter, RowCodec
from protocols.postgres import copy, wire
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.cells import DataRowCodec
from protocols.postgres.statement_analysis import StatementAnalysis
from protocols.sql.messages import for_the_log
from protocols.transport.large import LARGE
from protocols.transport.pacing import in_thread

UNDONE = "its transaction was aborted, and nothing that it wrote is kept"
# A longer description may have hundreds of columns.
_WIDE = 4096
_COMMITS_ITSELF = ("VACUUM", "ALTER SYSTEM", "CREATE DATABASE", "DROP DATABASE", "CREATE TABLESPACE", "DROP TABLESPACE")


class Execution(ResultFilter):
    """One run of one statement, from its permit to its outcome. Its rows pass through here."""

    def __init__(self, statement: Statement, analysis: StatementAnalysis, permit: Permit, batch: int) -> None:
        super().__init__(permit)
        self.statement = statement
        self.analysis = analysis
        self.batch = batch
        self.finished = self.sent = self.started = False
        self.tag: str | None = None
        # For a write that has run, this is the error that has since aborted its transaction.
        self.aborted: Outcome | None = None
        # Nothing that follows it is sent before its rows have left, so that its transaction can still be aborted.
        self.undoable = False
        # It cannot end well before the read-only guard has checked what its routines did.
        self.unchecked = self.is_over = False
        # It is set when the server describes the rows.
        self.codec: RowCodec | None = None
        self._copy: copy.CopyCodec | None = None
        # It makes the codec of a result with very many columns, once that has a row.
        self._wide: Callable[[], RowCodec] | None = None
        self._warned = False
        self._copied = 0
        self._hash: hashlib._Hash | None = None

    @property
    def refusal(self) -> Refused:
        """What the client is told in place of a result that was withheld."""
        assert self.withheld
        return Refused(self.withheld.code, f"{self.withheld}; {UNDONE}") if self.undoable else self.withheld

    @property
    def needs_commit(self) -> bool:
        """Whether it has run, and would be undone if its transaction failed."""
        action = self.analysis.action
        if not self.started or action.read_only or action.kept_read_only or "TransactionStmt" in self.statement.tree:
            return False
        is_concurrent = any(node.get("concurrent") for node in self.statement.tree.values())
        return not (is_concurrent or (self.tag or "").startswith(_COMMITS_ITSELF))

    def described(self, description: bytes) -> None:
        """Takes the server's RowDescription."""
        analysis = self.analysis
        make = partial(DataRowCodec, description, analysis, analysis.text_types)
        make_codec = partial(analysis.plan.codec, description, make) if analysis.plan else make
        self.codec, self._wide = (None, make_codec) if len(description) > _WIDE else (make_codec(), None)

    async def rows(self, messages: Sequence[bytes], cancel: Callable[[], Awaitable[None]] | None) -> list[bytes]:
        """Returns what the client gets for a run of DataRow or CopyData messages."""
        if type(messages) is DataRows or messages[0][:1] == b"D":
            if self._wide:
                self.codec, self._wide = await in_thread(self._wide), None
            if self.codec is None:
                raise Malformed("the target sent rows that it had not described")
            passed = await self.filter(self.codec, messages, cancel)
            return [passed.data] if type(passed) is DataRows else list(passed)
        if self._copy is None:
            for message in messages:
                await in_thread(self.count, message) if len(message) > LARGE else self.count(message)
        else:
            header, rows = (messages[:1], messages[1:]) if self._copy.has_header else ([], messages)
            self._copy.has_header = False
            messages = [*header, *await self.filter(self._copy, rows, cancel)] if rows else header
        return [] if self.withheld else list(messages)

    def begin_copy_out(self, message: bytes, *, masked: bool) -> None:
        count = wire.BodyReader(message, 6).number(2)
        options = self.statement.copy.options if self.statement.copy else None
        if options is not None and copy.is_readable(options) and not message[5]:
            self._copy = copy.CopyCodec(options, self.analysis.with_detected(self.analysis.masks_for(count)))
        elif masked:
            raise Malformed("the target began a COPY that cannot be masked")

    def warning(self) -> bytes:
        """The notice that some values are made up, or that NULLs stand for masked ones. It is given only once."""
        if self._warned or not (text := self.mask_warning):
            return b""
        self._warned = True
        return wire.error("01000", text, "NOTICE")

    def count(self, message: bytes) -> None:
        """Counts and hashes data that is copied in, or out in binary, since that is all that the log keeps of it."""
        self._copied += len(message) - 5
        self._hash = self._hash or hashlib.sha256()
        self._hash.update(memoryview(message)[5:])

    def finish(self, outcome: Outcome | None = None) -> None:
        """Finishes the permit. With no outcome, it ends as it stands: complete, fetched in part, or never run."""
        if self.finished:
            return
        self.finished = True
        if self.withheld:
            outcome = Outcome("failed", reason=str(self.refusal))
        elif outcome is None and self.tag == "ROLLBACK" and _commits(self.statement):
            outcome = Outcome("failed", tag=self.tag, reason="its transaction had failed, so it was rolled back")
        elif outcome is None:
            outcome = _ok(self.tag) if self.started else Outcome("failed", reason="it was never executed")
        elif outcome.message:
            outcome = replace(outcome, message=for_the_log(outcome.message, self.analysis.action.text))
        if self._copied and self._hash:
            outcome = replace(outcome, size=self._copied, sha256=self._hash.hexdigest())
        self.permit.finish(outcome)


@dataclass(frozen=True)
class Portal:
    """A statement that has been bound. An empty one has no execution."""

    execution: Execution | None
    # How many executions had begun when it was bound.
    after: int

    @property
    def finished(self) -> bool:
        return self.execution is None or self.execution.finished


@lru_cache(256)
def _ok(tag: str | None) -> Outcome:
    return Outcome("ok", tag=tag)


def _commits(statement: Statement) -> bool:
    return statement.tree.get("TransactionStmt", {}).get("kind") in ("TRANS_STMT_COMMIT", "TRANS_STMT_PREPARE")
