from collections.abc import Sequence
from functools import partial

from protocols.contract import Action, Code, Outcome, Refused, WrittenBack
from protocols.database.connection import DatabaseConnection
from protocols.mysql import errors, upstream, wire
from protocols.mysql.analysis.settings import CHARACTER_SETS
from protocols.mysql.catalogue_connection import CatalogueConnection
from protocols.mysql.describe import Describer, ParseContext, SessionSettings, Statement
from protocols.mysql.detecting import SessionDetector
from protocols.mysql.execution import CHANGED, Execution, ExecutionContext
from protocols.mysql.name_locks import NameLocks
from protocols.mysql.planning import Planner
from protocols.mysql.read_only import ReadOnlyGuard
from protocols.mysql.statement_analysis import StatementAnalysis
from protocols.transport.pacing import offload, offload_if_slow
from protocols.transport.streams import TunnelWaiter

# The cast keeps the name in UTF-8, whatever the connection's character set.
DATABASE = "CAST(DATABASE() AS BINARY)"
_FACTS = (
    f"SELECT @@version, @@sql_mode, {DATABASE}, @@lower_case_table_names, "
    "@@character_set_client, @@character_set_connection, @@character_set_results LIMIT 1"
)


class StatementRunner:
    """The steps that a session's statements share, prepared or not: each is described, judged by the gate, and run."""

    def __init__(
        self,
        connection: DatabaseConnection,
        client: wire.PacketStream,
        server: upstream.TargetConnection,
        catalogue: CatalogueConnection,
        detector: SessionDetector,
    ) -> None:
        self._session = connection.session
        self._client = client
        self._server = server
        self._catalogue = catalogue
        self._detector = detector
        self.read_only = ReadOnlyGuard(self._session, server)
        self.names = NameLocks(self._session, catalogue, lambda: bool(server.status & wire.IN_TRANSACTION))
        self._context = ExecutionContext(
            self._session, client, server, connection.cancel, self._undo_deletes, self.read_only, self.names
        )
        # The bastion's own warning on the last statement.
        self.warning: errors.OwnWarning | None = None
        # The open transaction has deleted rows.
        self._deleted = False
        self.describer: Describer
        self.planner: Planner

    async def start(self) -> None:
        """Learns how the server will read this connection's statements."""
        [[version, mode, database, lower, *charsets]] = await self._server.query(_FACTS)
        if self._session.view.inspected and not set(charsets) <= {*CHARACTER_SETS, None}:
            raise self._session.refuse(
                Code.SETTING, f"the character set must be one of {', '.join(CHARACTER_SETS)} here"
            )
        client, _, results = charsets
        settings = SessionSettings(version or "", mode or "", database or "", int(lower or 0), client or "", results)
        self.describer = Describer(self._catalogue.ask, settings, self._detector, self.names.share, self._catalogue)
        self.planner = Planner(self.describer, self._detector, self.names, self._catalogue)

    async def first(self, sql: str, at: int = 0) -> tuple[Statement | None, int]:
        return await offload_if_slow(partial(self.describer.first, sql, at))

    async def describe(self, statement: Statement, context: ParseContext | None = None) -> StatementAnalysis:
        await self.names.finish()
        return await self.planner.describe(statement, self._session.view, context)

    async def begin(
        self,
        analysis: StatementAnalysis,
        values: Sequence[bytes | None] = (),
        sent: Sequence[bytes] = (),
        *,
        may_repeat: bool = False,
    ) -> Execution:
        waiter, self.warning = _HoldWatcher(self._client.stream), None
        is_locked = may_repeat and analysis.plan is not None and self._catalogue.has_locked
        self._deleted &= bool(self._server.status & wire.IN_TRANSACTION)
        action = analysis.action
        if sent or analysis.provisos or analysis.stored or analysis.pending_edits:
            action = await offload(analysis.work(values), self._action, analysis, values, sent)
        try:
            permit = await self._session.begin(action, waiter)
        except Refused as refusal:
            if refusal.code == Code.ENDED:
                raise
            raise RefusedByGate(refusal.code, str(await self._undo_deletes(refusal))) from None
        self._deleted |= not action.read_only and any(pair.verb == "delete" for pair in action.pairs)
        if waiter.waited and not await self.planner.still_holds(analysis):
            permit.finish(Outcome("failed", reason=CHANGED))
            raise self._session.refuse(Code.CHANGING, CHANGED)
        if analysis.plan is None:
            # It may need its tables to itself, and may not be willing to wait.
            await self._catalogue.unlock()
        execution = Execution(self._context, analysis, permit, binary=bool(sent))
        # A change that waited for a burst's lock overtakes the next read, which is no fault of the client's.
        execution.may_repeat = is_locked and action.read_only and not analysis.catalogue.calls_routines
        return execution

    def _action(self, analysis: StatementAnalysis, values: Sequence[bytes | None], sent: Sequence[bytes]) -> Action:
        action = analysis.bound(values, sent)
        # Even a DELETE in a transaction is final before a dump, whose LOCK TABLES commits it.
        return analysis.with_writes(action, values, {}) if analysis.needs_write_check(self._session.view) else action

    async def _undo_deletes(self, refusal: Refused) -> Refused:
        """Rolls back deletions if the rows' rewrite is refused, or a client that commits anyway would lose them."""
        if not (isinstance(refusal, WrittenBack) and self._deleted):
            return refusal
        self._deleted = False
        if isinstance(ended := await self._server.run("ROLLBACK AND NO CHAIN NO RELEASE"), wire.OkPacket):
            self._server.status = ended.status
        return Refused(refusal.code, f"{refusal}. The transaction had deleted rows, so it was rolled back")

    async def run(self, statement: Statement, more: bool, *, may_repeat: bool = True) -> bool:
        execution = await self.begin(await self.describe(statement), may_repeat=may_repeat)
        command = b"\3" + statement.text.encode(errors="surrogateescape")
        succeeded = await execution.run([command], more=more, local_file=statement.local_file)
        self.describer.ran(execution.analysis, execution.ran)
        self.warning = execution.warning
        return await self.run(statement, more, may_repeat=False) if execution.is_unanswered else succeeded


class RefusedByGate(Refused):
    """The gate's refusal of a statement, with any code. Nothing was sent, so the connection can go on."""


class _HoldWatcher(TunnelWaiter):
    """A waiter that notes whether the statement was held. MySQL has no notice that a client would show."""

    waited = False

    async def tell(self, text: str) -> None:
        self.waited = True
        await super().tell(text)
