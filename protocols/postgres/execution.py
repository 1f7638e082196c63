"""One run of one statement, from its permit to its outcome. Its rows pass through here."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from protocols.contract import Column, Malformed, Outcome, Permit, Refused, Withheld
from protocols.postgres import copy, wire
from protocols.postgres.cells import Shape
from protocols.postgres.describe import Statement
from protocols.sql.analysis import Analysis
from protocols.sql.running import for_the_log, masks_for, null_warning

UNDONE = "its transaction was aborted, and nothing that it wrote is kept"
_COMMITS_ITSELF = ("VACUUM", "ALTER SYSTEM", "CREATE DATABASE", "DROP DATABASE", "CREATE TABLESPACE", "DROP TABLESPACE")


class Execution:
    def __init__(self, statement: Statement, analysis: Analysis, permit: Permit, batch: int) -> None:
        self.statement = statement
        self.analysis = analysis
        self.permit = permit
        self.batch = batch
        self.finished = self.sent = self.started = False
        self.tag: str | None = None
        # Of a write that has run: the error that has since aborted its transaction.
        self.aborted: Outcome | None = None
        # Why the rest of its rows are being dropped.
        self.withheld: Withheld | None = None
        # Nothing that follows it is sent before its rows have left, so that its transaction can still be aborted.
        self.undoable = False
        self._warned = False
        self._shape: Shape | None = None
        self._layout: copy.Layout | None = None
        self._columns: Sequence[Column] = ()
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
        if not self.started or self.analysis.action.reads or "TransactionStmt" in self.statement.tree:
            return False
        is_concurrent = any(node.get("concurrent") for node in self.statement.tree.values())
        return not (is_concurrent or (self.tag or "").startswith(_COMMITS_ITSELF))

    def described(self, shape: Shape) -> None:
        self._shape = shape

    async def rows(self, messages: list[bytes]) -> list[bytes]:
        shape = self._shape
        if shape is None:
            raise Malformed("the target sent rows that it had not described")
        sent = wire.read_columns(messages, len(shape.columns))
        text = [shape.as_text(place, cells) for place, cells in enumerate(sent)]
        changed = await self.permit.table.feed(shape.columns, text, len(messages))
        for place, shown in changed.items():
            sent[place] = shape.as_sent(place, sent[place], text[place], shown)
        return wire.rows(sent) if changed else messages

    def copies_out(self, message: bytes, *, masked: bool) -> None:
        count, options = wire.Body(message, 6).number(2), self.statement.copy.options if self.statement.copy else None
        if options is not None and copy.is_readable(options) and not message[5]:
            self._layout = copy.Layout(options, count)
            self._columns = masks_for(self.analysis, count)
            # In the text format, a value that equals the chosen word for NULL would show as NULL.
            if "null" in options and options.get("format", "text").lower() == "text":
                self._columns = [replace(column, derived=bool(column.kinds)) for column in self._columns]
        elif masked:
            raise Malformed("the target began a COPY that cannot be masked")

    async def copied_out(self, messages: list[bytes]) -> list[bytes]:
        layout = self._layout
        if layout is None:
            for message in messages:
                self.count(message)
            return messages
        header: list[bytes] = []
        if layout.header:
            layout.header, header, messages = False, messages[:1], messages[1:]
        pieces = [list(column) for column in zip(*(layout.split(message[5:]) for message in messages), strict=True)]
        text = [[layout.value(piece) for piece in column] for column in pieces]
        changed = await self.permit.table.feed(self._columns, text, len(messages)) if messages else {}
        for place, shown in changed.items():
            cells = zip(pieces[place], text[place], shown, strict=True)
            # A masked cell is written afresh even if it is the same, since its quoting could tell something.
            fresh = bool(self._columns[place].kinds)
            pieces[place] = [piece if new == was and not fresh else layout.piece(new) for piece, was, new in cells]
        if changed:
            messages = [wire.message(b"d", layout.join(row)) for row in zip(*pieces, strict=True)]
        return header + messages

    def warning(self) -> bytes:
        """The notice that NULLs were not real, the first time that there is one."""
        if self._warned or not (nulled := self.permit.table.nulled):
            return b""
        self._warned = True
        return wire.error("01000", null_warning(nulled), "NOTICE")

    def count(self, message: bytes) -> None:
        """Data that is copied in, or out in binary, is kept as size and hash."""
        self._copied += len(message) - 5
        self._hash = self._hash or hashlib.sha256()
        self._hash.update(message[5:])

    def finish(self, outcome: Outcome | None = None) -> None:
        """With no outcome, it ends as it stands: complete, fetched in part, or never executed."""
        if self.finished:
            return
        self.finished = True
        if self.withheld:
            outcome = Outcome("failed", reason=str(self.refusal))
        elif outcome is None and self.tag == "ROLLBACK" and _commits(self.statement):
            outcome = Outcome("failed", tag=self.tag, reason="its transaction had failed, so it was rolled back")
        elif outcome is None:
            outcome = Outcome("ok", tag=self.tag) if self.started else Outcome("failed", reason="it was never executed")
        elif outcome.message:
            outcome = replace(outcome, message=for_the_log(outcome.message, self.analysis.action.text))
        if self._copied and self._hash:
            outcome = replace(outcome, size=self._copied, sha256=self._hash.hexdigest())
        self.permit.finish(outcome)


def _commits(statement: Statement) -> bool:
    return statement.tree.get("TransactionStmt", {}).get("kind") in ("TRANS_STMT_COMMIT", "TRANS_STMT_PREPARE")
