"""The rows of a COPY FROM STDIN, on their way from the client to the server."""

from collections.abc import Awaitable, Callable

from protocols.contract import Malformed, Outcome, Refused, Session
from protocols.postgres import copy, notices, wire
from protocols.postgres.analysis.parsing import CopyOptions
from protocols.postgres.execution import Execution
from protocols.postgres.pending import PendingRequest, PendingRequests
from protocols.sql.loading import LoadGuard


async def copy_in(
    session: Session,
    pending: PendingRequests,
    client: wire.MessageStream,
    next_message: Callable[[], Awaitable[bytes]],
    entry: PendingRequest,
    execution: Execution,
    options: CopyOptions,
) -> None:
    """The server keeps no row until it is told that the COPY is done, so rows are checked after they are sent."""
    limit = client.framer.limit
    load = LoadGuard(execution.analysis, execution.permit, copy.reader(options.options), limit)
    await pending.answer_to(entry, or_copy=True)
    while entry.copying:
        message = await next_message()
        # During a COPY the server ignores Sync and Flush. Clients send them early, not knowing what will come.
        if message[:1] in b"SH" and entry.succeeded is None:
            continue
        if message[:1] not in b"dcf":
            if entry.succeeded is None:
                raise Malformed("a COPY was interrupted by another message")
            if message[:1] in b"SH" and not entry.for_simple_query:
                continue
            client.ready.appendleft(message)
            return
        if session.view.guards_writes and message[:1] != b"f" and not execution.finished:
            try:
                await load.check(message[5:], last=message[:1] == b"c")
            except Refused as refusal:
                entry.refusal = notices.refused(refusal)
                pending.finish(execution, Outcome("failed", reason=str(refusal)))
                pending.send(wire.message(b"f", b"refused by the bastion\0"))
        if not entry.refusal:
            pending.send(message)
        if message[:1] != b"d":
            return
        execution.count(message)
