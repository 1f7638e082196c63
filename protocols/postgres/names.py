"""What a client's names for statements and portals stand for.

The gate judges what a name is believed to be, and the server runs what it really is, so the two must never differ.
A Parse or Bind that failed or was skipped leaves the name as it was. Within a batch that cannot matter, since
nothing after a failure runs. A later batch waits for the server's answer.
"""

from dataclasses import dataclass
from typing import Generic, TypeVar

from protocols.contract import Malformed
from protocols.postgres.analysis.parsing import Statement
from protocols.postgres.analysis.tree import unwrap
from protocols.postgres.describe import NameKind
from protocols.postgres.pending import PendingRequest, PendingRequests

T = TypeVar("T")
MAX_NAMES = 20_000
MAX_BYTES = 256 * 1024 * 1024
# The server ignores the rest of a longer name.
_SIGNIFICANT = 63


@dataclass
class _Meaning(Generic[T]):
    value: T | None
    size: int
    entry: PendingRequest
    before: "_Meaning[T] | None"


class NameTable(Generic[T]):
    """The meanings of a session's statement names or portal names, as the server has them."""

    def __init__(self, pending: PendingRequests) -> None:
        self._pending = pending
        self._meanings: dict[bytes, _Meaning[T]] = {}
        self._added = 0

    def set(self, name: bytes, value: T | None, entry: PendingRequest, size: int = 0) -> None:
        """Gives a name a meaning, which lasts only if `entry` succeeds. None closes the name."""
        self._meanings[name[:_SIGNIFICANT]] = _Meaning(value, size, entry, self._latest(name[:_SIGNIFICANT]))
        self._added += size + MAX_BYTES // MAX_NAMES
        if self._added > MAX_BYTES // 16:
            self._prune()

    def drop(self, name: bytes) -> None:
        self._meanings.pop(name[:_SIGNIFICANT], None)

    async def get(self, name: bytes) -> T | None:
        while meaning := self._latest(name[:_SIGNIFICANT]):
            if meaning.entry.succeeded or meaning.entry.batch == self._pending.batch:
                return meaning.value
            await self._pending.answer_to(meaning.entry)
        return None

    def latest(self, name: bytes) -> T | None:
        """Returns what a name stands for, supposing that no unanswered request fails."""
        meaning = self._latest(name[:_SIGNIFICANT])
        return meaning.value if meaning else None

    def _latest(self, name: bytes) -> _Meaning[T] | None:
        meaning = self._meanings.get(name)
        while meaning and meaning.entry.succeeded is False:
            meaning = meaning.before
        if meaning and meaning.entry.succeeded:
            meaning.before = None
        return meaning

    def _prune(self) -> None:
        standing = ((name, self._latest(name)) for name in self._meanings)
        self._meanings = {
            name: meaning
            for name, meaning in standing
            if meaning and not (meaning.entry.succeeded and getattr(meaning.value, "finished", meaning.value is None))
        }
        self._added = 0
        if len(self._meanings) > MAX_NAMES or sum(meaning.size for meaning in self._meanings.values()) > MAX_BYTES:
            raise Malformed(f"a session may keep {MAX_NAMES} statements or portals, of {MAX_BYTES >> 20} MB in all")


def controls_transaction(statement: Statement) -> bool:
    return "TransactionStmt" in statement.tree


def fixes_snapshot(statement: Statement) -> bool:
    """Whether it seems to ask for an isolation level above READ COMMITTED."""
    is_setting = controls_transaction(statement) or "VariableSetStmt" in statement.tree
    return is_setting and any(word in statement.text.lower() for word in ("repeatable", "serializable"))


def drops_prepared(statement: Statement) -> bool:
    return "DeallocateStmt" in statement.tree or "DiscardStmt" in statement.tree


def is_settled_when_bound(statement: Statement) -> bool:
    """Whether Bind resolves its names. COPY, FETCH, EXECUTE and DDL resolve theirs only when they are executed."""
    kind, node = unwrap(statement.tree)
    while "larg" in node:
        node = node["larg"]
    return kind in ("SelectStmt", "InsertStmt", "UpdateStmt", "DeleteStmt", "MergeStmt") and "intoClause" not in node


def taken_by(statement: Statement) -> tuple[NameKind, bytes] | None:
    """The name that a PREPARE or DECLARE gives a new meaning."""
    if node := statement.tree.get("PrepareStmt"):
        return "statement", node["name"].encode()
    if node := statement.tree.get("DeclareCursorStmt"):
        return "portal", node["portalname"].encode()
    return None
